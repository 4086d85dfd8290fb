//! A runtime's own flags, one of every type, and short ways to resolve them.

use allocconf::{
    ByteSize, Code, Config, Diagnostics, Environment, Mask, Snapshot, Sources, define_choice,
    define_flags,
};

define_choice! {
    pub(crate) enum Precision {
        Half = "half",
        Single = "single",
        Brain = "bfloat16",
    }
}

define_flags! {
    /// An engine.
    pub(crate) static ENGINE = group("runtime.engine").conf_variable("ENGINE_CONF");

    /// Threads.
    pub(crate) static WORKERS: u32 = flag("workers", 4).min(1).max(64).variable("ENGINE_WORKERS").legacy("ENGINE_THREADS");
    /// An offset.
    pub(crate) static SHIFT: i8 = flag("shift", 0).live();
    /// A switch.
    pub(crate) static FUSE: bool = flag("fuse", false).variable("ENGINE_FUSE");
    /// A size.
    pub(crate) static CACHE: ByteSize = flag("cache", ByteSize(1 << 30)).max(ByteSize(1 << 40));
    /// A size with a fixed unit.
    pub(crate) static LIMIT_MB: u64 = flag("limit_mb", 100).min(1).unit("MiB").variable("ENGINE_LIMIT_MB");
    /// A choice.
    pub(crate) static PRECISION: Precision = flag("precision", Precision::Single);
    /// Bits.
    pub(crate) static TRACE: Mask = flag("trace", Mask(0)).bits(&["kernels", "copies"]);
    /// Numbers.
    pub(crate) static QUANTILES: Vec<f64> = flag("quantiles", vec![0.5]).min(0).max(1);
    /// Words.
    pub(crate) static PLUGINS: Vec<String> = flag("plugins", Vec::new());
    /// Text.
    pub(crate) static LABEL: String = flag("label", String::new()).legacy("ENGINE_OLD_LABEL");
    /// Perhaps a number.
    pub(crate) static SEED: Option<u64> = flag("seed", None);
}

pub(crate) const MPS_CONF: &str = "PYTORCH_MPS_ALLOC_CONF";

pub(crate) fn resolve(sources: &Sources) -> Result<Snapshot, Diagnostics> {
    Config::load_with(&[&ENGINE], sources).map(|config| config.snapshot().clone())
}

pub(crate) fn variables(pairs: &[(&str, &str)]) -> Sources {
    Sources::new().environment(Environment::from_iter(pairs.iter().copied()))
}

pub(crate) fn toml(text: &str) -> Sources {
    Sources::new().toml_text("allocconf.toml", text)
}

pub(crate) fn diagnostics(sources: &Sources) -> Diagnostics {
    resolve(sources).map_or_else(|errors| errors, |snapshot| snapshot.warnings().clone())
}

pub(crate) fn codes(diagnostics: &Diagnostics) -> Vec<Code> {
    diagnostics
        .iter()
        .map(|diagnostic| diagnostic.code())
        .collect()
}
