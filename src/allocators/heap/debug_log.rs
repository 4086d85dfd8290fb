//! The messages of `mps.debug_verbosity`, written under the lock and logged after it.

use std::cell::Cell;

use super::pool::PoolId;

const LARGE_ONLY: u64 = 16;

/// The bits of the verbosity mask.
#[derive(Clone, Copy)]
pub(super) enum LogCategory {
    Profile = 1,
    Allocate = 2,
    Recycle = 4,
    Release = 8,
}

#[derive(Default)]
pub(super) struct DebugLog {
    pub(super) verbosity: u64,
    lines: Vec<String>,
}

impl DebugLog {
    pub(super) fn push(
        &mut self,
        category: LogCategory,
        pool: Option<PoolId>,
        line: impl Fn() -> String,
    ) {
        let hidden = self.verbosity & LARGE_ONLY != 0 && pool.is_some_and(PoolId::is_small);
        if self.verbosity & category as u64 != 0 && !hidden {
            self.lines.push(line());
        }
    }

    pub(super) fn take(&mut self) -> Vec<String> {
        std::mem::take(&mut self.lines)
    }
}

/// Logs `lines`. The caller holds no lock, since a logger may itself allocate.
pub(super) fn write_to_log(lines: Vec<String>) {
    thread_local!(static LOGGING: Cell<bool> = const { Cell::new(false) });
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            LOGGING.set(false);
        }
    }
    // A logger that panics while buffers are being unwound would abort the process, and one that
    // was told about its own buffers would recurse without end.
    if !lines.is_empty() && !std::thread::panicking() && !LOGGING.replace(true) {
        let _reset = Reset;
        for line in lines {
            log::info!(target: "allocconf::heap", "{line}");
        }
    }
}
