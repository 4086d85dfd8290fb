//! The lock that an allocator and its handles share, and the end of their life.
//!
//! Handles keep the state alive, but an `Arc` in each would double the atomic operations of every
//! request. They are counted under the lock instead. The last one cannot free that lock, which
//! another thread may still be leaving, so locks are never freed: the next allocator moves in.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::Duration;

use super::journal::{Topic, publish};
use super::lock;
use super::object::Object;
use super::request::Request;
use super::state::State;

/// Aligned so that two allocators' locks never share a cache line.
#[repr(align(128))]
pub(super) struct Home(Mutex<Option<Box<State>>>);

type Guard<'a> = MutexGuard<'a, Option<Box<State>>>;

static VACANT: Mutex<Vec<&'static Home>> = Mutex::new(Vec::new());

const OCCUPIED: &str = "the state outlives its allocator and all its handles";

/// The pauses between looks at fences double, since nobody may ever signal them.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

impl Home {
    pub(super) fn occupy(state: impl FnOnce(&'static Self) -> State) -> &'static Self {
        let vacant = lock(&VACANT).pop();
        let home = vacant.unwrap_or_else(|| Box::leak(Box::new(Self(Mutex::new(None)))));
        *lock(&home.0) = Some(Box::new(state(home)));
        home
    }

    #[inline(always)]
    fn lock(&self) -> Guard<'_> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[inline(always)]
    fn try_lock(&self) -> Option<Guard<'_>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// Backs off for some microseconds before sleeping. The holder then runs several operations in
    /// a row, where taking turns would move the whole state between cores for each.
    #[cold]
    fn lock_contended(&self) -> Guard<'_> {
        let retry = |round: u32| {
            (0..32 << round).for_each(|_| std::hint::spin_loop());
            self.try_lock()
        };
        (0..5).find_map(retry).unwrap_or_else(|| lock(&self.0))
    }

    /// Runs `action` under the lock, and then logs what it wrote in the journal.
    pub(super) fn with<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let mut guard = self.lock();
        let state = guard.as_mut().expect(OCCUPIED);
        let result = action(state);
        let lines = state.journal.take();
        drop(guard);
        publish(lines);
        result
    }

    #[inline]
    pub(super) fn allocate_quietly(&self, request: Request) -> Option<Box<Object>> {
        self.lock().as_mut()?.allocate_quietly(request)
    }

    pub(super) fn free(&'static self, object: Box<Object>) {
        let mut guard = self.lock();
        let state = guard.as_mut().expect(OCCUPIED);
        if state.journal.verbosity == 0 && !state.orphaned {
            return state.free(object);
        }
        drop(guard);
        self.free_with_care(object);
    }

    #[cold]
    fn free_with_care(&'static self, object: Box<Object>) {
        self.leave(|state| {
            state.note_buffer(Topic::Recycle, "freed", &object);
            state.free(object);
        });
    }

    /// Runs the last act of a handle or of the allocator, or a round of the reaper. Whoever leaves
    /// last ends the state.
    pub(super) fn leave(&'static self, action: impl FnOnce(&mut State)) {
        let mut guard = self.lock();
        let state = guard.as_mut().expect(OCCUPIED);
        action(state);
        let needs_reaper = state.orphaned && state.release_unused_heaps() && !state.has_reaper;
        state.has_reaper |= needs_reaper;
        let finished = state.orphaned && state.counters.handles == 0 && !state.has_reaper;
        let lines = state.journal.take();
        let remains = guard.take_if(|_| finished);
        drop(guard);
        if remains.is_some() {
            lock(&VACANT).push(self);
        }
        drop(remains);
        if needs_reaper {
            self.start_reaper();
        }
        publish(lines);
    }

    /// Leaves heaps that the GPU still uses to a thread, so that dropping never blocks.
    fn start_reaper(&'static self) {
        let reaper = std::thread::Builder::new().name("allocconf-release".into());
        let started = reaper.spawn(move || {
            let (mut pause, mut is_needed) = (FIRST_PAUSE, true);
            while is_needed {
                std::thread::sleep(pause);
                pause = LONGEST_PAUSE.min(pause * 2);
                let round = |state: &mut State| {
                    is_needed = state.release_unused_heaps();
                    state.has_reaper = is_needed;
                };
                // A logger's panic has been printed, and must not strand the other heaps.
                let _ = catch_unwind(AssertUnwindSafe(|| self.leave(round)));
            }
        });
        // The state then never ends: leaking those heaps is the only sound course.
        if let Err(error) = started {
            log::warn!("leaking heaps that the GPU still uses: {error}");
        }
    }
}
