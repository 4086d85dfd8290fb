//! The runtime's functions that the library calls.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use allocconf::sync::{Mutex, lock};

use crate::allocator::AllocatorHandle;
use crate::diagnostics::Severity;
use crate::queue::Fence;
use crate::status::{Status, boundary};
use crate::strings::c_string;

/// A request that cannot be served from the available memory. It lasts for the callback. Later releases may
/// add fields at the end.
#[repr(C)]
pub struct Pressure {
    pub allocator: AllocatorHandle,
    /// The size asked for.
    pub requested_bytes: u64,
    /// The last fence of each queue that the allocator is about to wait for. Commit the work that
    /// signals them. If there is none, only freeing buffers can help, and this is NULL.
    pub fences: *const Fence,
    pub fence_count: usize,
}

/// See allocconf_allocator_set_pressure_callback.
pub type PressureCallback =
    Option<unsafe extern "C" fn(pressure: *const Pressure, user_data: *mut c_void)>;

/// See allocconf_set_log_callback. `message` lasts for the callback.
pub type LogCallback = Option<
    unsafe extern "C" fn(severity: Severity, message: *const c_char, user_data: *mut c_void),
>;

/// Called once, on any thread, when the library will use `user_data` no more: after its callback is
/// replaced or its allocator destroyed, and every call of it has returned. If the function that was
/// given it fails, or its callback is NULL, that is at once.
pub type ReleaseCallback = Option<unsafe extern "C" fn(user_data: *mut c_void)>;

struct UserData {
    pointer: *mut c_void,
    release: ReleaseCallback,
}

// SAFETY: the header says that callbacks run on any thread, and only they read the pointer.
unsafe impl Send for UserData {}
// SAFETY: as above, and it says that several may run at once.
unsafe impl Sync for UserData {}

impl UserData {
    /// A closure that calls this captures the whole, and not the bare pointer.
    fn pointer(&self) -> *mut c_void {
        self.pointer
    }
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the caller gave the function for this pointer, and this is its one call.
            unsafe { release(self.pointer) }
        }
    }
}

/// Sets the function to call when a request cannot be served, before it waits or fails. NULL removes
/// it. `user_data` and `release` may be NULL.
///
/// It runs on the requesting thread, so several may run at once. No lock is held: it may call any
/// function here, even to replace itself or to destroy the allocator. It is not called for a request
/// that it makes of this allocator. As long as it frees memory, it is called again before the request
/// fails, so it may free one buffer at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allocconf_allocator_set_pressure_callback(
    allocator: AllocatorHandle,
    callback: PressureCallback,
    user_data: *mut c_void,
    release: ReleaseCallback,
) -> Status {
    boundary(|| {
        let user_data = UserData {
            pointer: user_data,
            release,
        };
        let sink = callback.map(|callback| (callback, user_data));
        allocator
            .get()?
            .heap
            .set_pressure_callback(move |shortage| {
                let Some((callback, user_data)) = &sink else {
                    return;
                };
                let fences: Vec<_> = shortage.fences.iter().map(Fence::from_rust).collect();
                let pressure = Pressure {
                    allocator,
                    requested_bytes: shortage.requested_bytes,
                    fences: if fences.is_empty() {
                        std::ptr::null()
                    } else {
                        fences.as_ptr()
                    },
                    fence_count: fences.len(),
                };
                // SAFETY: the caller gave the function for this data, which is not yet released.
                unsafe { callback(&pressure, user_data.pointer()) }
            });
        Ok(())
    })
}

struct Logger(Mutex<Option<Arc<(LogCallback, UserData)>>>);

static LOGGER: Logger = Logger(Mutex::new(None));

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        let is_set = || lock(&self.0).is_some();
        metadata.target().starts_with("allocconf") && is_set()
    }

    fn log(&self, record: &log::Record) {
        let sink = lock(&self.0).clone();
        let Some((Some(callback), user_data)) = sink.as_deref() else {
            return;
        };
        let severity = match record.level() {
            log::Level::Error => Severity::Error,
            log::Level::Warn => Severity::Warning,
            _ => Severity::Note,
        };
        let message = c_string(&record.args().to_string());
        // SAFETY: the caller gave the function for this data, which is not yet released.
        unsafe { callback(severity, message.as_ptr(), user_data.pointer()) }
    }

    fn flush(&self) {}
}

/// Sets the process's function for the library's messages: those of mps.debug_verbosity, as notes,
/// and each warning about a change of settings, once. NULL removes it, and without one nothing is
/// shown. `user_data` and `release` may be NULL.
///
/// It runs on any thread, and several may run at once. No lock is held, so it may call any function
/// here. If a Rust program shares the library and has its own logger, the messages go there, and
/// this is ALLOCCONF_STATUS_UNSUPPORTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allocconf_set_log_callback(
    callback: LogCallback,
    user_data: *mut c_void,
    release: ReleaseCallback,
) -> Status {
    static IS_INSTALLED: Mutex<Option<bool>> = Mutex::new(None);
    boundary(|| {
        let user_data = UserData {
            pointer: user_data,
            release,
        };
        if !*lock(&IS_INSTALLED).get_or_insert_with(|| log::set_logger(&LOGGER).is_ok()) {
            return Err(Status::Unsupported.error("the process has a Rust logger already"));
        }
        log::set_max_level(log::LevelFilter::Info);
        let sink = callback.is_some().then(|| Arc::new((callback, user_data)));
        let previous = std::mem::replace(&mut *lock(&LOGGER.0), sink);
        // Its release may call the library, so it is dropped after the lock.
        drop(previous);
        Ok(())
    })
}
