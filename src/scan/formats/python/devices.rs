//! The Python that surely makes a framework read its settings.

use tree_sitter::Node;

use super::super::children;
use super::Walk;
use crate::scan::script::Stage;

/// Packages whose import loads PyTorch's library.
const LOADS_TORCH: &[&str] = &[
    "torch",
    "torchaudio",
    "torchvision",
    "accelerate",
    "deepspeed",
    "lightning",
    "pytorch_lightning",
    "timm",
];
/// `torch.cuda.is_available` and `device_count` are not among these: they leave the allocator alone.
const CUDA_CALLS: &[&str] = &[
    "init",
    "current_device",
    "set_device",
    "synchronize",
    "get_device_name",
    "get_device_properties",
    "get_device_capability",
    "set_per_process_memory_fraction",
    "FloatTensor",
    "Stream",
];
const MPS_CALLS: &[&str] = &[
    "current_allocated_memory",
    "driver_allocated_memory",
    "empty_cache",
    "recommended_max_memory",
    "set_per_process_memory_fraction",
];
const JAX_CALLS: &[&str] = &[
    "devices",
    "local_devices",
    "device_count",
    "local_device_count",
    "default_backend",
    "device_put",
    "process_index",
    "random.PRNGKey",
    "random.key",
    "numpy.array",
    "numpy.asarray",
    "numpy.arange",
    "numpy.eye",
    "numpy.full",
    "numpy.linspace",
    "numpy.ones",
    "numpy.zeros",
];
const TENSORFLOW_CALLS: &[&str] = &[
    "constant",
    "convert_to_tensor",
    "Variable",
    "ones",
    "zeros",
    "matmul",
    "random.normal",
    "random.uniform",
    "Session",
    "compat.v1.Session",
    "config.list_logical_devices",
];
/// How many constants and conditions a device's name is followed through.
const DEEPEST_DEVICE: usize = 4;

pub(super) fn stage_of_import(module: &str) -> Option<Stage> {
    LOADS_TORCH
        .contains(&module.split('.').next()?)
        .then_some(Stage::TorchImport)
}

impl Walk<'_> {
    /// `path` is the full name of what is called, or only `.method`.
    pub(super) fn stage_of_call(&self, path: &str, arguments: &[Node<'_>]) -> Option<Stage> {
        let is_among = |module: &str, calls: &[&str]| {
            path.strip_prefix(module)
                .is_some_and(|call| calls.contains(&call))
        };
        if is_among("torch.cuda.", CUDA_CALLS) || path.ends_with(".cuda") && path != "torch.cuda" {
            return Some(Stage::Cuda);
        }
        if is_among("torch.mps.", MPS_CALLS) {
            return Some(Stage::Mps);
        }
        if is_among("jax.", JAX_CALLS) {
            return Some(Stage::Jax);
        }
        if is_among("tensorflow.", TENSORFLOW_CALLS) {
            return Some(Stage::TensorFlow);
        }
        let makes_tensor = path
            .strip_prefix("torch.")
            .is_some_and(|call| !call.contains('.') && call.starts_with(char::is_lowercase))
            || path.starts_with("torch.nn.");
        let is_move = path.ends_with(".to");
        let device = arguments.iter().enumerate().find_map(|(index, &argument)| {
            match argument
                .child_by_field_name("name")
                .filter(|_| argument.kind() == "keyword_argument")
            {
                Some(name) if self.written(name) == "device" && (makes_tensor || is_move) => {
                    argument.child_by_field_name("value")
                }
                None if is_move && index == 0 => Some(argument),
                _ => None,
            }
        });
        self.device(device?, DEEPEST_DEVICE)
    }

    /// The device that an expression names. In `"cuda" if ... else "cpu"` it is the one that has settings.
    fn device(&self, node: Node<'_>, depth: usize) -> Option<Stage> {
        let inner = match node.kind() {
            "string" => {
                return match self.value(node, 0).head().split(':').next()? {
                    "cuda" => Some(Stage::Cuda),
                    "mps" => Some(Stage::Mps),
                    _ => None,
                };
            }
            "identifier" => self.names.constant(self.written(node))?,
            "conditional_expression" | "parenthesized_expression" => *children(node).first()?,
            "call" if self.written(node.child_by_field_name("function")?) == "torch.device" => {
                node.child_by_field_name("arguments")?.named_child(0)?
            }
            _ => return None,
        };
        self.device(inner, depth.checked_sub(1)?)
    }
}
