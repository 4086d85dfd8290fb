//! Loading a config.

use std::mem::MaybeUninit;
use std::sync::Arc;

use allocconf::{Config, Environment, Sources};

use crate::argument::output;
use crate::diagnostics::{DiagnosticsHandle, DiagnosticsOutput};
use crate::setting::Setting;
use crate::sources::SourcesHandle;
use crate::status::{Result, Status, boundary};
use crate::strings::StringPool;
use crate::table::{Kind, Table};

/// A valid value for every setting, each with its origin. It never changes.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ConfigHandle {
    pub id: u64,
}

pub(crate) struct LoadedConfig {
    pub(crate) config: Config,
    /// In the same order as the settings of `config`.
    pub(crate) settings: Vec<Setting>,
    _strings: StringPool,
}

static CONFIGS: Table<LoadedConfig> = Table::new(Kind::Config);

impl ConfigHandle {
    pub(crate) fn new(config: Config) -> Result<Self> {
        let mut strings = StringPool::default();
        let settings = (config.snapshot().settings().iter())
            .map(|setting| Setting::new(setting, &mut strings))
            .collect();
        let id = CONFIGS.insert(LoadedConfig {
            config,
            settings,
            _strings: strings,
        })?;
        Ok(Self { id })
    }

    pub(crate) fn get(self) -> Result<Arc<LoadedConfig>> {
        CONFIGS.get(self.id)
    }
}

fn load(
    sources: impl FnOnce() -> Result<Sources>,
    config: Option<&mut MaybeUninit<ConfigHandle>>,
    diagnostics: Option<&mut MaybeUninit<DiagnosticsHandle>>,
) -> Status {
    boundary(|| {
        let report = DiagnosticsOutput::new(diagnostics);
        let config = output(config, "config")?;
        let loaded = report.fill(Config::load(&sources()?), |loaded| {
            loaded.warnings().clone()
        })?;
        *config = ConfigHandle::new(loaded)?;
        Ok(())
    })
}

/// Works out every setting from `sources`.
///
/// `diagnostics` may be NULL. It gets the warnings and notes of a load that works, and every
/// diagnostic of one that ends in ALLOCCONF_STATUS_INVALID_SETTINGS. Destroy it in both cases.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_config_load(
    sources: SourcesHandle,
    config: Option<&mut MaybeUninit<ConfigHandle>>,
    diagnostics: Option<&mut MaybeUninit<DiagnosticsHandle>>,
) -> Status {
    load(|| sources.read(), config, diagnostics)
}

/// As allocconf_config_load, from this process's variables and the file that ALLOCCONF_CONFIG names.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_config_load_from_process(
    config: Option<&mut MaybeUninit<ConfigHandle>>,
    diagnostics: Option<&mut MaybeUninit<DiagnosticsHandle>>,
) -> Status {
    let sources = || Ok(Sources::from_environment(Environment::from_process()));
    load(sources, config, diagnostics)
}

/// Destroys a config and the settings that it owns. Allocators that were built from it stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_config_destroy(config: ConfigHandle) -> Status {
    boundary(|| CONFIGS.destroy(config.id))
}
