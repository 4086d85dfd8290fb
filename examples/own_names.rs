//! A runtime whose users tune the allocator under the runtime's own names, with clap for its arguments.
//!
//! ```sh
//! ENGINE_ALLOC_CONF=high_watermark_ratio:0.5 cargo run --example own_names -- --verbose --kv-cache 64MiB
//! ```

use std::error::Error;
use std::process::ExitCode;

use allocconf::device::DeviceSpec;
use allocconf::flags::mps;
use allocconf::{
    ByteSize, Config, Environment, HeapAllocator, Registry, Request, Sources, define_flags,
};

define_flags! {
    /// The inference engine.
    static ENGINE = group("runtime.engine").conf_variable("ENGINE_CONF").argument_prefix("");

    /// The memory that the attention cache takes.
    static KV_CACHE: ByteSize = flag("kv_cache", ByteSize(16 << 20)).min(4096);

    /// Whether the engine says where the allocator's cap came from.
    static VERBOSE: bool = flag("verbose", false);
}

fn run() -> Result<(), Box<dyn Error>> {
    // No shipped group is loaded under its own name, so PyTorch's and TensorFlow's variables are not read.
    let heap = mps::GROUP.renamed("runtime.engine.heap", Some("ENGINE_ALLOC_CONF"));
    let registry = Registry::new(&[&ENGINE, heap])?;
    let matches = registry
        .augment_command(clap::Command::new("engine"))?
        .get_matches();
    let sources = Sources::from_environment(Environment::from_process());
    let config = Config::load_from(
        &registry,
        &sources.arguments(registry.arguments_in(&matches)),
    )?;
    for warning in config.warnings() {
        eprintln!("{warning}\n");
    }
    config.snapshot().install()?;
    HeapAllocator::init_global(&config, DeviceSpec::Host.open()?)?;

    // From here on, any code can read the flags and use the allocator.
    let cache = HeapAllocator::global()?.allocate(Request::for_cpu(KV_CACHE.try_get()?.0))?;
    cache.write(0, b"keys and values")?;
    println!("a cache of {}", ByteSize(cache.len()));
    if let Some(cap) = config.snapshot().setting(&mps::HIGH_WATERMARK_RATIO)
        && VERBOSE.get()
    {
        let source = cap.location().map_or("its default", |at| at.source());
        println!("{} is {}, from {source}", cap.flag().key(), cap.value());
    }
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
