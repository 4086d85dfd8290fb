//! Choosing and renaming the shipped groups, and reading a flag that was not loaded.

use std::sync::{Arc, Mutex};

use allocconf::device::HostDevice;
use allocconf::flags::{cpu, mps};
use allocconf::{Code, Config, Diagnostics, Environment, Group, HeapAllocator, InitError};
use allocconf::{Registry, Sources, define_flags};

fn heap() -> &'static Group {
    mps::GROUP.renamed("runtime.engine.heap", Some("ENGINE_ALLOC_CONF"))
}

fn load(
    group: &'static Group,
    variables: &[(&str, &str)],
    file: &str,
) -> Result<Config, Diagnostics> {
    let sources = Sources::new().environment(Environment::from_iter(variables.iter().copied()));
    Config::load_from(
        &Registry::new(&[group])?,
        &sources.toml_text("a.toml", file),
    )
}

#[test]
fn only_the_runtimes_own_names_are_read() {
    let variables = [
        ("ENGINE_ALLOC_CONF", "high_watermark_ratio:0.5"),
        ("PYTORCH_MPS_ALLOC_CONF", "nonsense"),
        ("PYTORCH_MPS_LOW_WATERMARK_RATIO", "0.1"),
        ("TF_CPU_BFC_MEM_LIMIT_IN_MB", "4G"),
    ];
    let file = "[runtime.engine.heap]\ngrowth_heap_size_mb = 8\n[mps]\ngrowth_heap_size_mb = 9";
    let config = load(heap(), &variables, file).unwrap();
    assert!(
        config
            .warnings()
            .iter()
            .map(|it| it.code())
            .eq([Code::SkippedTable])
    );
    let limits = config.heap_limits(1000 << 20).unwrap();
    assert_eq!(limits.growth_heap_bytes, 8 << 20);
    assert_eq!(limits.high_watermark_limit_bytes, Some(500 << 20));
    // The group's rule makes the low watermark follow the high one down.
    assert_eq!(limits.low_watermark_limit_bytes, Some(500 << 20));

    config.snapshot().install().unwrap();
    assert_eq!(mps::GROWTH_HEAP_SIZE_MB.try_get(), Ok(8));
}

#[test]
fn advice_uses_the_new_names() {
    let conflict = [("ENGINE_ALLOC_CONF", "low_watermark_ratio:1.9")];
    assert_eq!(
        load(heap(), &conflict, "").unwrap_err()[0].code(),
        Code::Conflict
    );
    let config = load(
        cpu::GROUP.renamed("host", None),
        &[],
        "host.bfc_mem_limit_mb = 5",
    )
    .unwrap();
    assert!(
        config.warnings()[0]
            .help()
            .unwrap()
            .ends_with("`host.use_bfc = true`")
    );
}

#[test]
fn a_renamed_group_replaces_its_original() {
    let sources = Sources::new().set("runtime.engine.heap.max_split_size_mb=64");
    let config = Config::load_with(&[heap()], &sources).unwrap();
    assert_eq!(config.get(&mps::MAX_SPLIT_SIZE_MB), Some(64));
    assert_eq!(config.try_get(&cpu::NUMA), Ok(false));
    assert!(Registry::new(&[&mps::GROUP, heap()]).is_err());
    assert!(Registry::new(&[mps::GROUP.renamed("a b", None)]).is_err());
}

#[test]
fn the_global_allocator_is_built_once_from_a_loaded_config() {
    let config = load(
        heap(),
        &[("ENGINE_ALLOC_CONF", "high_watermark_ratio:0.5")],
        "",
    )
    .unwrap();
    let init =
        || HeapAllocator::init_global(&config, Arc::new(HostDevice::with_working_set(1 << 30)));
    init().unwrap();
    let global = HeapAllocator::global().unwrap();
    assert_eq!(global.stats().limit_bytes, Some(1 << 29));
    global
        .set_allocator_settings("high_watermark_ratio:0.25")
        .unwrap();
    assert!(matches!(init(), Err(InitError::AlreadyBuilt)));
    assert_eq!(global.stats().limit_bytes, Some(1 << 28));
}

define_flags! {
    /// Never loaded at first.
    static FORGOTTEN = group("runtime.forgotten");
    /// A count.
    static COUNT: u32 = flag("count", 4);
    /// Text.
    static LABEL: String = flag("label", String::new());
}

struct Logger(Mutex<Vec<String>>);

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        // A logger may itself read the flag.
        let line = format!("{} {}", record.args(), COUNT.get());
        self.0.lock().unwrap().push(line);
    }

    fn flush(&self) {}
}

#[test]
fn a_flag_that_was_not_loaded_is_logged_once_or_refused() {
    static LOGGER: Logger = Logger(Mutex::new(Vec::new()));
    log::set_logger(&LOGGER).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let config = Config::default();
    assert!(COUNT.try_get().is_err() && config.try_get(&COUNT).is_err());
    for _ in 0..2 {
        assert_eq!((COUNT.get(), config.get(&COUNT)), (4, 4));
        assert_eq!(LABEL.get(), "");
    }
    let lines = LOGGER.0.lock().unwrap().clone();
    assert_eq!(
        lines
            .iter()
            .filter(|line| line.contains("`runtime.forgotten`"))
            .count(),
        1
    );

    let scope = COUNT.scoped(5).unwrap();
    assert_eq!(COUNT.try_get(), Ok(5));
    drop(scope);
    load(&FORGOTTEN, &[], "runtime.forgotten.count = 6")
        .unwrap()
        .snapshot()
        .install()
        .unwrap();
    assert_eq!((COUNT.get(), COUNT.try_get()), (6, Ok(6)));
}
