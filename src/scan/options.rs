//! What the files are checked for.

use crate::allocators::device::DeviceInfo;
use crate::diagnostic::Code;
use crate::runtimes::{Projects, Readers};

#[derive(Clone, Copy)]
pub(crate) struct ScanOptions<'a> {
    pub(crate) projects: &'a Projects,
    /// The readers of the file that is being checked.
    pub(crate) readers: &'a Readers,
    pub(crate) device: &'a DeviceInfo,
    /// Codes that are not reported.
    pub(crate) allowed: &'a [Code],
}
