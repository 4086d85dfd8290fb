//! A flag as code reads it: the process-wide value, and overrides for tests.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};

use once_cell::race::OnceBox;

use super::{FlagInfo, FlagSpec, FlagValue, Value, ValueError};
use crate::diagnostic::Diagnostics;
use crate::sync::{Mutex, lock};

/// This value of the atomic word makes readers take the lock. A value that happens to have the
/// same bits is still read correctly, only more slowly.
const USE_SLOW_PATH: u64 = 0xFFFF_FFFF_A110_CC0F;

thread_local! {
    /// This thread's overrides, oldest first.
    static OVERRIDES: RefCell<Vec<ActiveOverride>> = const { RefCell::new(Vec::new()) };
}

struct ActiveOverride {
    id: u64,
    flag: &'static FlagInfo,
    value: Value,
}

/// A typed setting, declared by [`define_flags!`](crate::define_flags).
pub struct Flag<T: 'static> {
    word: AtomicU64,
    state: Mutex<State<T>>,
    declare: fn() -> FlagSpec<T>,
    spec: OnceBox<FlagSpec<T>>,
}

struct State<T> {
    installed: Option<T>,
    /// How many overrides are in force, on all threads.
    overrides: usize,
    /// Whether the default has been read for lack of an installed value.
    was_read_unloaded: bool,
}

impl<T: FlagValue> Flag<T> {
    #[doc(hidden)]
    pub const fn new(declare: fn() -> FlagSpec<T>) -> Self {
        Self {
            word: AtomicU64::new(USE_SLOW_PATH),
            state: Mutex::new(State {
                installed: None,
                overrides: 0,
                was_read_unloaded: false,
            }),
            declare,
            spec: OnceBox::new(),
        }
    }

    /// The value of the [installed](crate::Snapshot::install) snapshot. If there is none, this
    /// logs a warning once and gives the default.
    ///
    /// For a boolean, number, size, mask or choice this is one relaxed atomic load. Two calls may
    /// see different snapshots, so read values that must agree from one [`Snapshot`](crate::Snapshot).
    #[inline]
    pub fn get(&self) -> T {
        let word = self.word.load(Ordering::Relaxed);
        match T::from_word(word) {
            Some(value) if word != USE_SLOW_PATH => value,
            _ => self.get_slow(),
        }
    }

    /// As [`get`](Self::get), but it fails if no snapshot with this flag's group has been installed.
    pub fn try_get(&self) -> Result<T, Diagnostics> {
        let overridden = self.override_on_this_thread();
        let value = overridden.or_else(|| lock(&self.state).installed.clone());
        value.ok_or_else(|| self.info().not_loaded().into())
    }

    /// Its key, type, bounds and documentation.
    pub fn info(&self) -> &FlagInfo {
        &self.spec().info
    }

    /// Makes [`get`](Self::get) return `value` on this thread alone, until the guard is dropped.
    ///
    /// Tests that run side by side do not see each other's overrides. It fails if `value` is out of bounds.
    pub fn scoped(&'static self, value: T) -> Result<ScopedOverride, ValueError> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let value = self.info().admit(&value.to_value())?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        OVERRIDES.with_borrow_mut(|active| {
            active.push(ActiveOverride {
                id,
                flag: self.info(),
                value,
            })
        });
        self.change(|state| state.overrides += 1);
        Ok(ScopedOverride {
            flag: self,
            id,
            not_send: PhantomData,
        })
    }

    /// `value` as the flag's own type. Values are checked when they are read, so this does not check again.
    pub(crate) fn typed(&self, value: Option<&Value>) -> T {
        value
            .and_then(T::from_value)
            .unwrap_or_else(|| self.spec().default.clone())
    }

    fn spec(&self) -> &FlagSpec<T> {
        self.spec.get_or_init(|| Box::new((self.declare)()))
    }

    #[cold]
    fn get_slow(&self) -> T {
        if let Some(value) = self.override_on_this_thread() {
            return value;
        }
        let mut state = lock(&self.state);
        let is_first_unloaded = state.installed.is_none() && !state.was_read_unloaded;
        state.was_read_unloaded |= is_first_unloaded;
        self.publish(&state);
        let value = self.current(&state).clone();
        // A logger may read flags, so it runs without the lock.
        drop(state);
        if is_first_unloaded {
            self.info().log_not_loaded();
        }
        value
    }

    fn override_on_this_thread(&self) -> Option<T> {
        let find = |active: &RefCell<Vec<ActiveOverride>>| {
            let active = active.borrow();
            active
                .iter()
                .rev()
                .find(|other| std::ptr::eq(other.flag, self.info()))
                .map(|newest| newest.value.clone())
        };
        T::from_value(&OVERRIDES.try_with(find).ok()??)
    }

    fn current<'a>(&'a self, state: &'a State<T>) -> &'a T {
        state
            .installed
            .as_ref()
            .unwrap_or_else(|| &self.spec().default)
    }

    fn change(&self, change: impl FnOnce(&mut State<T>)) {
        let mut state = lock(&self.state);
        change(&mut state);
        self.publish(&state);
    }

    /// Updates the atomic word from the state. The caller holds the state's lock.
    fn publish(&self, state: &State<T>) {
        let must_warn = state.installed.is_none() && !state.was_read_unloaded;
        let word = self
            .current(state)
            .to_word()
            .filter(|_| state.overrides == 0 && !must_warn);
        self.word
            .store(word.unwrap_or(USE_SLOW_PATH), Ordering::Relaxed);
    }
}

impl<T: FlagValue> fmt::Debug for Flag<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Flag").field(&self.info().key()).finish()
    }
}

/// A flag of any type.
pub(crate) trait AnyFlag: fmt::Debug + Sync {
    fn info(&self) -> &FlagInfo;
    fn installed(&self) -> Option<Value>;
    fn install(&self, value: &Value);
    fn end_override(&self);
}

impl<T: FlagValue> AnyFlag for Flag<T> {
    fn info(&self) -> &FlagInfo {
        Self::info(self)
    }

    fn installed(&self) -> Option<Value> {
        lock(&self.state).installed.as_ref().map(T::to_value)
    }

    fn install(&self, value: &Value) {
        let value = self.typed(Some(value));
        self.change(|state| state.installed = Some(value));
    }

    fn end_override(&self) {
        self.change(|state| state.overrides -= 1);
    }
}

/// A member of a group's list.
#[derive(Clone, Copy, Debug)]
pub struct ErasedFlag(pub(crate) &'static dyn AnyFlag);

impl ErasedFlag {
    /// Erases the type of `flag`.
    pub const fn new<T: FlagValue>(flag: &'static Flag<T>) -> Self {
        Self(flag)
    }
}

/// Ends an override made by [`Flag::scoped`] when it is dropped.
#[derive(Debug)]
#[must_use = "the override ends when this guard is dropped"]
pub struct ScopedOverride {
    flag: &'static dyn AnyFlag,
    id: u64,
    not_send: PhantomData<*const ()>,
}

impl Drop for ScopedOverride {
    fn drop(&mut self) {
        // While a thread ends, its list may be gone already.
        let _ =
            OVERRIDES.try_with(|active| active.borrow_mut().retain(|other| other.id != self.id));
        self.flag.end_override();
    }
}
