//! Autorelease pools. A Rust thread has none that drains, and a runtime's may drain too late.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::Deref;

use objc2::ffi::{objc_autoreleasePoolPop, objc_autoreleasePoolPush};

/// Runs `action`, and then releases whatever it autoreleased.
///
/// In a debug build objc2's own function keeps a thread-local, and so panics when a handle is
/// dropped while its thread ends.
pub(super) fn with_pool<T>(action: impl FnOnce() -> T) -> T {
    struct Pool(*mut c_void);
    impl Drop for Pool {
        fn drop(&mut self) {
            // SAFETY: the pool is a local of `with_pool`, so it is this thread's innermost.
            unsafe { objc_autoreleasePoolPop(self.0) }
        }
    }
    // SAFETY: any thread may open a pool, and this one is closed on every way out.
    let _pool = Pool(unsafe { objc_autoreleasePoolPush() });
    action()
}

/// Metal objects that are released inside a pool, since releasing one may autorelease others.
#[derive(Clone)]
pub(super) struct Pooled<T>(ManuallyDrop<T>);

impl<T> Pooled<T> {
    pub(super) fn new(objects: T) -> Self {
        Self(ManuallyDrop::new(objects))
    }
}

impl<T> Deref for Pooled<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for Pooled<T> {
    fn drop(&mut self) {
        // SAFETY: the value is dropped once, here, and not used again.
        with_pool(|| unsafe { ManuallyDrop::drop(&mut self.0) });
    }
}
