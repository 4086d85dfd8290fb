//! The shipped flags, the rules between them, and the validated config that allocators are built from.

pub mod cpu;
mod heap_limits;
pub mod lazy;
pub mod mps;

use once_cell::race::OnceBox;

pub use heap_limits::HeapLimits;
pub(crate) use heap_limits::stitching_unavailable;

use crate::diagnostic::Diagnostics;
use crate::settings::flag::{Flag, FlagValue, Group, Registry};
use crate::settings::resolve::Snapshot;
use crate::settings::source::{Environment, Sources};

pub(crate) static SHIPPED_GROUPS: &[&Group] = &[&mps::GROUP, &cpu::GROUP, &lazy::GROUP];

/// The registry of the shipped flags.
pub(crate) fn registry() -> &'static Registry {
    static REGISTRY: OnceBox<Registry> = OnceBox::new();
    REGISTRY.get_or_init(|| {
        Box::new(Registry::new(SHIPPED_GROUPS).expect("every test registers the shipped flags"))
    })
}

/// Valid values for all the shipped flags. Only a config can build an allocator.
///
/// ```
/// use allocconf::{Config, Environment, Sources, flags};
///
/// let sources = Sources::new()
///     .toml_text("allocconf.toml", "[mps]\nlow_watermark_ratio = 0.6")
///     .environment(Environment::from_iter([("PYTORCH_MPS_ALLOC_CONF", "high_watermark_ratio:0.9")]));
/// let config = Config::load(&sources)?;
/// assert_eq!(config.get(&flags::mps::HIGH_WATERMARK_RATIO), 0.9);
/// assert_eq!(config.get(&flags::mps::LOW_WATERMARK_RATIO), 0.6);
/// # Ok::<(), allocconf::Diagnostics>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) snapshot: Snapshot,
}

impl Config {
    /// Resolves the shipped flags from `sources`. It fails with every diagnostic if any is an error.
    pub fn load(sources: &Sources) -> Result<Self, Diagnostics> {
        Ok(Self {
            snapshot: registry().resolve(sources)?,
        })
    }

    /// As [`load`](Self::load), with a runtime's own groups beside the shipped ones.
    pub fn load_with(groups: &[&'static Group], sources: &Sources) -> Result<Self, Diagnostics> {
        Ok(Self {
            snapshot: Registry::new(&[SHIPPED_GROUPS, groups].concat())?.resolve(sources)?,
        })
    }

    /// Loads from the variables of `environment`, and the file that its `ALLOCCONF_CONFIG` names.
    pub fn from_environment(environment: Environment) -> Result<Self, Diagnostics> {
        Self::load(&Sources::from_environment(environment))
    }

    /// The value of `flag`.
    pub fn get<T: FlagValue>(&self, flag: &Flag<T>) -> T {
        self.snapshot.get(flag)
    }

    /// The warnings and notes that came with it.
    pub fn warnings(&self) -> &Diagnostics {
        self.snapshot.warnings()
    }

    /// Every value with its origin.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// A config with the `mps` keys that `conf_string` names changed, as [`Snapshot::updated`] describes.
    pub fn with_mps_settings(&self, conf_string: &str) -> Result<Self, Diagnostics> {
        Ok(Self {
            snapshot: self.snapshot.updated(&mps::GROUP, conf_string)?,
        })
    }

    /// The heap allocator's limits on a device with this recommended working set.
    ///
    /// Some bounds depend on the device, so this can fail although the config is valid.
    pub fn heap_limits(&self, working_set_bytes: u64) -> Result<HeapLimits, Diagnostics> {
        self.findings_on(working_set_bytes)
            .into_result(HeapLimits::new(&self.snapshot, working_set_bytes))
    }

    /// The warnings and notes that arise only on a device, such as a heap size raised to its floor.
    pub fn findings_on(&self, working_set_bytes: u64) -> Diagnostics {
        HeapLimits::device_diagnostics(&self.snapshot, working_set_bytes, None)
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            snapshot: registry().resolve_leniently(&Sources::new()),
        }
    }
}
