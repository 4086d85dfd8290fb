//! The devices that PyTorch records.

use std::fmt;
use std::str::FromStr;

use super::TraceError;
use crate::diagnostic::text::quoted;

/// PyTorch's device types, in the order of their numbers.
const KINDS: [&str; 21] = [
    "cpu",
    "cuda",
    "mkldnn",
    "opengl",
    "opencl",
    "ideep",
    "hip",
    "fpga",
    "maia",
    "xla",
    "vulkan",
    "metal",
    "xpu",
    "mps",
    "meta",
    "hpu",
    "ve",
    "lazy",
    "ipu",
    "mtia",
    "privateuseone",
];

/// A device in a profile or a snapshot, spelt as in PyTorch: `cpu`, `cuda:1`, or `cuda` for the
/// CUDA device that holds the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TraceDevice {
    kind: u8,
    index: Option<u8>,
}

impl TraceDevice {
    pub(super) const CPU: Self = Self::new(0, None);
    pub(super) const MPS: Self = Self::new(13, None);

    pub(super) const fn new(kind: u8, index: Option<u8>) -> Self {
        let index = if kind == 0 { None } else { index };
        Self { kind, index }
    }

    pub(super) fn cuda(index: u8) -> Self {
        Self::new(1, Some(index))
    }

    /// Whether this name selects `other`. A name without an index selects every index.
    pub(super) fn matches(self, other: Self) -> bool {
        self.kind == other.kind && self.index.is_none_or(|i| i == other.index.unwrap_or(0))
    }
}

impl FromStr for TraceDevice {
    type Err = TraceError;

    fn from_str(text: &str) -> Result<Self, TraceError> {
        let parse = || {
            let (name, index) = match text.trim().split_once(':') {
                Some((name, index)) => (name, Some(index.parse().ok()?)),
                None => (text.trim(), None),
            };
            let known = KINDS.iter().position(|k| k.eq_ignore_ascii_case(name));
            let numbered = || name.strip_prefix("type")?.parse().ok();
            let kind = known.map(|kind| kind as u8).or_else(numbered)?;
            Some(Self::new(kind, index))
        };
        parse().ok_or_else(|| {
            let text = quoted(text);
            let problem =
                format!("{text} is no device; write `cpu`, `cuda` or `cuda:1`, as in PyTorch");
            TraceError::new(None, problem)
        })
    }
}

impl fmt::Display for TraceDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match KINDS.get(usize::from(self.kind)) {
            Some(name) => f.write_str(name)?,
            None => write!(f, "type{}", self.kind)?,
        }
        self.index.map_or(Ok(()), |index| write!(f, ":{index}"))
    }
}
