//! The process's own allocator.

use std::sync::Arc;

use once_cell::race::OnceBox;

use super::{HeapAllocator, InitError};
use crate::allocators::config::Config;
use crate::allocators::device::{Device, DeviceSpec};
use crate::settings::source::Environment;

/// An allocator is built outside this cell, because building logs, and a logger may ask for it.
static GLOBAL: OnceBox<HeapAllocator> = OnceBox::new();

impl HeapAllocator {
    /// The process's own allocator. Without [`init_global`](Self::init_global) it is built on first
    /// use, from the environment and on [`DeviceSpec::Auto`]. After a failure, the next call tries again.
    pub fn global() -> Result<&'static Self, InitError> {
        if let Some(allocator) = GLOBAL.get() {
            return Ok(allocator);
        }
        let device = DeviceSpec::Auto.open().map_err(InitError::Device)?;
        let built = Self::from_environment(Environment::from_process(), device);
        let (allocator, _) = built.map_err(InitError::Settings)?;
        Ok(GLOBAL.get_or_init(|| Box::new(allocator)))
    }

    /// Builds the [global](Self::global) allocator from a config that the runtime loaded.
    ///
    /// It fails, and changes nothing, if the global allocator is already built.
    pub fn init_global(
        config: &Config,
        device: Arc<dyn Device>,
    ) -> Result<&'static Self, InitError> {
        let allocator = Self::new(config, device).map_err(InitError::Settings)?;
        let stored = GLOBAL.set(Box::new(allocator));
        stored.map_err(|_| InitError::AlreadyBuilt)?;
        Self::global()
    }
}
