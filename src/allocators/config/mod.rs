//! The shipped flags, the rules between them, and the validated config that allocators are built from.

pub mod cpu;
mod declarations;
mod heap_limits;
pub mod lazy;
pub mod mps;

use once_cell::race::OnceBox;

pub use declarations::Declarations;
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

/// Valid values for the flags that a program loads. Only a config can build an allocator.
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
        Self::load_from(registry(), sources)
    }

    /// As [`load`](Self::load), with a runtime's own groups beside the shipped ones. A
    /// [renamed](Group::renamed) group takes the place of its original.
    pub fn load_with(groups: &[&'static Group], sources: &Sources) -> Result<Self, Diagnostics> {
        let mut all = SHIPPED_GROUPS.to_vec();
        for original in groups.iter().filter_map(|group| group.spec.original) {
            all.retain(|&group| !std::ptr::eq(group, original));
        }
        all.extend(groups);
        Self::load_from(&Registry::new(&all)?, sources)
    }

    /// Loads only the groups of `registry`. The variables of other shipped groups are not read, and
    /// their tables are skipped.
    ///
    /// ```
    /// use allocconf::{Config, Environment, Registry, Sources, flags::mps};
    ///
    /// let heap = mps::GROUP.renamed("runtime.engine.heap", Some("ENGINE_ALLOC_CONF"));
    /// let environment = Environment::from_iter([
    ///     ("ENGINE_ALLOC_CONF", "high_watermark_ratio:0.9"),
    ///     ("TF_CPU_BFC_MEM_LIMIT_IN_MB", "4G"),
    /// ]);
    /// let config = Config::load_from(&Registry::new(&[heap])?, &Sources::from_environment(environment))?;
    /// assert_eq!(config.get(&mps::HIGH_WATERMARK_RATIO), 0.9);
    /// # Ok::<(), allocconf::Diagnostics>(())
    /// ```
    pub fn load_from(registry: &Registry, sources: &Sources) -> Result<Self, Diagnostics> {
        let snapshot = registry.resolve(sources)?;
        Ok(Self { snapshot })
    }

    /// Loads from the variables of `environment`, and the file that its `ALLOCCONF_CONFIG` names.
    pub fn from_environment(environment: Environment) -> Result<Self, Diagnostics> {
        Self::load(&Sources::from_environment(environment))
    }

    /// The value of `flag`. If its group was not loaded, this logs a warning once and gives the default.
    pub fn get<T: FlagValue>(&self, flag: &Flag<T>) -> T {
        self.snapshot.get(flag)
    }

    /// As [`get`](Self::get), but it fails if the flag's group was not loaded.
    pub fn try_get<T: FlagValue>(&self, flag: &Flag<T>) -> Result<T, Diagnostics> {
        self.snapshot.try_get(flag)
    }

    /// The warnings and notes that came with it.
    pub fn warnings(&self) -> &Diagnostics {
        self.snapshot.warnings()
    }

    /// Every value with its origin.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// A config with the keys of `group` that `conf_string` names changed, as [`Snapshot::updated`] describes.
    pub fn updated(&self, group: &Group, conf_string: &str) -> Result<Self, Diagnostics> {
        let snapshot = self.snapshot.updated(group, conf_string)?;
        Ok(Self { snapshot })
    }

    /// [`updated`](Self::updated) for the heap allocator's group, under whatever name it was loaded.
    pub fn with_mps_settings(&self, conf_string: &str) -> Result<Self, Diagnostics> {
        self.updated(&mps::GROUP, conf_string)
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
