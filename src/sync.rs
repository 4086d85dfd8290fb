//! A mutex that survives `fork`.
//!
//! A child has only the thread that forked, so a lock that another thread held would stay locked
//! for ever, over data that is half changed. Every [`Mutex`] is therefore registered on first use,
//! and a `pthread_atfork` handler holds them all while the process forks. Values that are built on
//! first use go in a `once_cell::race` cell, which never blocks.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{self, Condvar, PoisonError, TryLockError};
use std::time::Duration;

use once_cell::race::OnceRef;

/// Like the standard mutex, but it survives `fork` and is never poisoned. Its users keep their data
/// consistent wherever code under the lock can panic.
#[derive(Default)]
pub struct Mutex<T> {
    registration: Registration,
    data: UnsafeCell<T>,
}

// SAFETY: the data is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Mutex<T> {}
impl<T> UnwindSafe for Mutex<T> {}
impl<T> RefUnwindSafe for Mutex<T> {}

/// The data of a locked [`Mutex`].
pub struct MutexGuard<'a, T> {
    raw: RawGuard,
    data: &'a UnsafeCell<T>,
    borrow: PhantomData<&'a mut T>,
}

/// Locks `mutex`, and waits for it if need be.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let raw = mutex.registration.raw();
    mutex.guard(raw.try_lock().unwrap_or_else(|| raw.wait()))
}

impl<T> Mutex<T> {
    /// An unlocked mutex. It allocates nothing until it is first locked.
    pub const fn new(data: T) -> Self {
        Self {
            registration: Registration(OnceRef::new()),
            data: UnsafeCell::new(data),
        }
    }

    /// Locks the mutex, unless it is held.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        Some(self.guard(self.registration.raw().try_lock()?))
    }

    /// The data, which needs no lock since the caller has the only reference.
    #[inline]
    pub fn get_mut(&mut self) -> &mut T {
        self.data.get_mut()
    }

    #[inline]
    fn guard(&self, raw: RawGuard) -> MutexGuard<'_, T> {
        MutexGuard {
            raw,
            data: &self.data,
            borrow: PhantomData,
        }
    }
}

impl<T> MutexGuard<'_, T> {
    /// Waits on `condvar` while `condition` holds, for at most `timeout`. Hold no other lock meanwhile.
    pub fn wait_while(
        self,
        condvar: &Condvar,
        timeout: Duration,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> Self {
        let Self { raw, data, borrow } = self;
        // SAFETY: the condition variable calls this only while it holds the lock.
        let condition = |_: &mut ()| condition(unsafe { &mut *data.get() });
        let woken = condvar.wait_timeout_while(raw, timeout, condition);
        let (raw, _) = woken.unwrap_or_else(PoisonError::into_inner);
        Self { raw, data, borrow }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.data.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held, and this is the only borrow of its guard.
        unsafe { &mut *self.data.get() }
    }
}

impl<T: fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_tuple("Mutex").field(&self.try_lock().as_deref())).finish()
    }
}

/// The lock of a [`Mutex`]. It is leaked and reused, so that the fork handler can hold it while its
/// mutex moves or is dropped, and aligned so that two locks never share a cache line.
#[derive(Default)]
#[repr(align(128))]
struct RawLock {
    mutex: sync::Mutex<()>,
    waiters: AtomicU32,
}

type RawGuard = sync::MutexGuard<'static, ()>;

impl RawLock {
    #[inline]
    fn try_lock(&'static self) -> Option<RawGuard> {
        match self.mutex.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[cold]
    fn wait(&'static self) -> RawGuard {
        self.waiters.fetch_add(1, Relaxed);
        let guard = lock_std(&self.mutex);
        self.waiters.fetch_sub(1, Relaxed);
        guard
    }
}

/// Every raw lock, and those that no mutex is using. No lock of ours is taken under this one.
struct Registry {
    all: Vec<&'static RawLock>,
    unused: Vec<&'static RawLock>,
}

static REGISTRY: sync::Mutex<Registry> = sync::Mutex::new(Registry {
    all: Vec::new(),
    unused: Vec::new(),
});

fn lock_std<T>(mutex: &sync::Mutex<T>) -> sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Registration(OnceRef<'static, RawLock>);

impl Registration {
    #[inline]
    fn raw(&self) -> &'static RawLock {
        self.0.get().unwrap_or_else(|| self.register())
    }

    #[cold]
    fn register(&self) -> &'static RawLock {
        #[cfg(unix)]
        fork::install_handlers();
        let Registry { all, unused } = &mut *lock_std(&REGISTRY);
        self.0.get_or_init(|| {
            unused.pop().unwrap_or_else(|| {
                all.push(Box::leak(Box::default()));
                all[all.len() - 1]
            })
        })
    }
}

impl Drop for Registration {
    #[inline]
    fn drop(&mut self) {
        if let Some(raw) = self.0.get() {
            lock_std(&REGISTRY).unused.push(raw);
        }
    }
}

#[cfg(unix)]
mod fork {
    use std::cell::Cell;
    use std::collections::VecDeque;
    use std::mem::ManuallyDrop;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
    use std::sync::{Mutex, MutexGuard};
    use std::time::{Duration, Instant};

    use super::{REGISTRY, RawGuard, RawLock, Registry, lock_std};

    /// How long to try for a lock before suspecting that its holder waits for one that we hold.
    const PATIENCE: Duration = Duration::from_millis(2);

    struct AllLocks {
        _held: Vec<(&'static RawLock, RawGuard)>,
        _registry: MutexGuard<'static, Registry>,
        _only_fork: MutexGuard<'static, ()>,
    }

    // It has no destructor, so a thread can still fork while it ends.
    thread_local!(static HELD: Cell<Option<ManuallyDrop<AllLocks>>> = const { Cell::new(None) });

    /// Threads that race here each install the handlers, which is harmless. A `Once` would be one
    /// more lock that a child can inherit.
    pub(super) fn install_handlers() {
        static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
        if !IS_INSTALLED.load(Acquire) {
            // SAFETY: the handlers take no arguments and do not unwind.
            let status = unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
            IS_INSTALLED.fetch_or(status == 0, Release);
        }
    }

    extern "C" fn before() {
        let all = HELD.take().unwrap_or_else(|| ManuallyDrop::new(lock_all()));
        HELD.set(Some(all));
    }

    extern "C" fn after() {
        drop(HELD.take().map(ManuallyDrop::into_inner));
    }

    /// Locks nest in an order that is not known here, since a runtime may stack its allocators. So
    /// when one stays busy, we release those that others wait for, and take them again after it.
    fn lock_all() -> AllLocks {
        static FORKING: Mutex<()> = Mutex::new(());
        let only_fork = lock_std(&FORKING);
        let mut held: Vec<(&'static RawLock, RawGuard)> = Vec::new();
        let mut patience = PATIENCE;
        loop {
            let registry = lock_std(&REGISTRY);
            let mut missing: VecDeque<_> = registry.all[held.len()..].iter().copied().collect();
            if missing.is_empty() {
                return AllLocks {
                    _held: held,
                    _registry: registry,
                    _only_fork: only_fork,
                };
            }
            drop(registry);
            while let Some(&raw) = missing.front() {
                if let Some(guard) = raw.try_lock().or_else(|| try_lock_for(raw, patience)) {
                    held.push((raw, guard));
                    missing.pop_front();
                } else {
                    let wanted = held.extract_if(.., |(raw, _)| raw.waiters.load(Relaxed) > 0);
                    missing.extend(wanted.map(|(raw, _guard)| raw));
                    patience += PATIENCE;
                }
            }
        }
    }

    fn try_lock_for(raw: &'static RawLock, patience: Duration) -> Option<RawGuard> {
        let start = Instant::now();
        while start.elapsed() < patience {
            if let Some(guard) = (0..256).find_map(|_| raw.try_lock()) {
                return Some(guard);
            }
            std::thread::sleep(Duration::from_micros(20));
        }
        None
    }
}
