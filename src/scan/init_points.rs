//! The Python imports and calls that make a framework read its settings.

use crate::runtimes::ReadTime;

/// A point in a Python program after which some variables are no longer read.
#[derive(Eq, PartialEq)]
pub(super) struct InitPoint {
    pub(super) time: ReadTime,
    /// Completes "is set after ...".
    pub(super) event: &'static str,
    /// The label under the code that reaches this point.
    pub(super) label: &'static str,
    /// The module that has `names`. It is empty if they are packages to import.
    module: &'static str,
    names: &'static [&'static str],
    /// The device name that reaches this point, as in `.to("cuda")`.
    device: Option<&'static str>,
}

static INIT_POINTS: [InitPoint; 5] = [
    InitPoint {
        time: ReadTime::Import("torch"),
        event: "PyTorch is loaded",
        label: "loads PyTorch",
        module: "",
        names: &[
            "torch",
            "torchaudio",
            "torchvision",
            "accelerate",
            "deepspeed",
            "lightning",
            "pytorch_lightning",
            "timm",
        ],
        device: None,
    },
    InitPoint {
        time: ReadTime::Start("pytorch-cuda"),
        event: "CUDA is in use",
        label: "starts CUDA",
        module: "torch.cuda.",
        // `is_available` and `device_count` do not start the allocator.
        names: &[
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
        ],
        device: Some("cuda"),
    },
    InitPoint {
        time: ReadTime::Start("pytorch-mps"),
        event: "the MPS device is in use",
        label: "starts the MPS allocator",
        module: "torch.mps.",
        names: &[
            "current_allocated_memory",
            "driver_allocated_memory",
            "empty_cache",
            "recommended_max_memory",
            "set_per_process_memory_fraction",
        ],
        device: Some("mps"),
    },
    InitPoint {
        time: ReadTime::Start("jax"),
        event: "JAX has started its backend",
        label: "starts the backend",
        module: "jax.",
        names: &[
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
        ],
        device: None,
    },
    InitPoint {
        time: ReadTime::Start("tensorflow"),
        event: "TensorFlow has created its devices",
        label: "creates the devices",
        module: "tensorflow.",
        names: &[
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
        ],
        device: None,
    },
];

/// The ends of the names of functions that parse a conf string at run time, each with the variable that has the same syntax.
pub(super) const SETTERS: [(&str, &str); 2] = [
    ("set_allocator_settings", "PYTORCH_CUDA_ALLOC_CONF"),
    ("setAllocatorSettings", "PYTORCH_CUDA_ALLOC_CONF"),
];

impl InitPoint {
    pub(super) fn is_import(&self) -> bool {
        matches!(self.time, ReadTime::Import(_))
    }

    pub(super) fn of_import(module: &str) -> Option<&'static Self> {
        let package = module.split('.').next()?;
        (INIT_POINTS.iter()).find(|point| point.is_import() && point.names.contains(&package))
    }

    /// `path` is the full dotted name of the function.
    pub(super) fn of_call(path: &str) -> Option<&'static Self> {
        INIT_POINTS.iter().find(|point| {
            let name = path.strip_prefix(point.module);
            !point.is_import() && name.is_some_and(|name| point.names.contains(&name))
        })
    }

    pub(super) fn of_device(device: &str) -> Option<&'static Self> {
        (INIT_POINTS.iter()).find(|point| point.device == Some(device))
    }
}
