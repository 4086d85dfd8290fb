//! Finds the Python calls that make a framework read its settings.

use tree_sitter::Node;

use super::PythonWalker;
use crate::scan::formats::tree::children;
use crate::scan::init_points::InitPoint;

/// The ends of the names of calls that put a model on the device that they are given.
const MODEL_LOADERS: [&str; 6] = [
    ".from_pretrained",
    ".from_single_file",
    "transformers.pipeline",
    ".SentenceTransformer",
    ".CrossEncoder",
    "whisper.load_model",
];
const DEVICE_KEYWORDS: [&str; 3] = ["device", "device_map", "map_location"];
/// How many constants and conditions a device's name is followed through.
const MAX_DEVICE_DEPTH: usize = 4;

impl PythonWalker<'_> {
    /// `path` is the full name of what is called, or only `.method`.
    pub(super) fn init_point_of_call(
        &self,
        path: &str,
        arguments: &[Node<'_>],
    ) -> Option<&'static InitPoint> {
        if path.ends_with(".cuda") && path != "torch.cuda" {
            return InitPoint::of_device("cuda");
        }
        if let Some(point) = InitPoint::of_call(path) {
            return Some(point);
        }
        let makes_tensor = path
            .strip_prefix("torch.")
            .is_some_and(|call| !call.contains('.') && call.starts_with(char::is_lowercase))
            || path.starts_with("torch.nn.");
        let is_move = path.ends_with(".to");
        let loads_model = MODEL_LOADERS.iter().any(|name| path.ends_with(name));
        let device = arguments.iter().enumerate().find_map(|(index, &argument)| {
            match argument
                .child_by_field_name("name")
                .filter(|_| argument.kind() == "keyword_argument")
            {
                Some(name)
                    if DEVICE_KEYWORDS.contains(&self.written(name))
                        && (makes_tensor || is_move || loads_model) =>
                {
                    argument.child_by_field_name("value")
                }
                None if is_move && index == 0 => Some(argument),
                _ => None,
            }
        });
        self.device(device?, MAX_DEVICE_DEPTH)
    }

    /// The device that an expression names. In `"cuda" if ... else "cpu"` it is the one that has settings.
    fn device(&self, node: Node<'_>, depth: usize) -> Option<&'static InitPoint> {
        let inner = match node.kind() {
            "string" => {
                return match self.value(node, 0).head().split(':').next()? {
                    // These device maps use a GPU wherever there is one.
                    "auto" | "balanced" | "sequential" => InitPoint::of_device("cuda"),
                    name => InitPoint::of_device(name),
                };
            }
            // A device map such as `{"": 0}`.
            "dictionary" => node.named_child(0)?.child_by_field_name("value")?,
            "integer" => return InitPoint::of_device("cuda"),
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
