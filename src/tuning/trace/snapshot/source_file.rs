//! Decides from its path whether a file in a stack trace is the user's own code.

/// The names that Python gives to code that was typed in.
const INTERACTIVE: [&str; 4] = ["<stdin>", "<string>", "<ipython-input-", "<python-input-"];
/// What follows `torch/` in a checkout of PyTorch. A user's folder may also be called `torch`.
const TORCH_PARTS: [&str; 9] = [
    "_",
    "amp/",
    "autograd/",
    "cuda/",
    "distributed/",
    "functional.py",
    "nn/",
    "optim/",
    "utils/",
];

/// A Python file whose lines can be call sites.
pub(super) struct SourceFile {
    pub(super) path: Box<str>,
    /// An installed package's line is used only where the stack has none of the user's.
    pub(super) is_installed: bool,
}

impl SourceFile {
    /// `None` for PyTorch, Python's own library, generated code, C++, and any other text.
    pub(super) fn new(text: &[u8]) -> Option<Self> {
        let is_interactive = INTERACTIVE.iter().any(|it| text.starts_with(it.as_bytes()));
        if !text.ends_with(b".py") && !is_interactive {
            return None;
        }
        let path = String::from_utf8_lossy(text);
        let folded = format!("/{}", path.replace('\\', "/"));
        let after = |folder| folded.rsplit_once(folder).map(|(_, rest)| rest);
        let package = after("/site-packages/").or(after("/dist-packages/"));
        let is_torch = |rest: &str| TORCH_PARTS.iter().any(|part| rest.starts_with(part));
        let is_skipped = match package {
            Some(package) => package.starts_with("torch/"),
            None => {
                ["/lib/python3", "/lib64/python3", "/torchinductor_"]
                    .iter()
                    .any(|it| folded.contains(it))
                    || path.contains("\\Lib\\")
                    || after("/torch/").is_some_and(is_torch)
            }
        };
        (!is_skipped).then(|| Self {
            // `dataclasses` and other generators of code also use the name `<string>`.
            is_installed: package.is_some() || path == "<string>",
            path: path.into(),
        })
    }
}
