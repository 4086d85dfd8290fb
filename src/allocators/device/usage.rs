//! A heap's share of its device's total.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::DeviceError;

/// Bytes that count in a total until this is dropped.
pub(super) struct Usage {
    pub(super) bytes: u64,
    total: Arc<AtomicU64>,
}

impl Usage {
    pub(super) fn add(total: &Arc<AtomicU64>, bytes: u64) -> Result<Self, DeviceError> {
        (total.fetch_update(Relaxed, Relaxed, |held| held.checked_add(bytes)))
            .map_err(|_| DeviceError::new("the heaps would not fit in 64 bits"))?;
        let total = Arc::clone(total);
        Ok(Self { bytes, total })
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}
