//! What the files are checked for.

use crate::allocators::device::DeviceInfo;
use crate::diagnostic::Code;
use crate::runtimes::Target;

#[derive(Clone, Copy)]
pub(crate) struct ScanOptions<'a> {
    pub(crate) target: Option<&'a Target>,
    pub(crate) device: &'a DeviceInfo,
    /// Codes that are not reported.
    pub(crate) allowed: &'a [Code],
}
