//! A runtime that declares flags of its own, beside the allocator's.
//!
//! ```text
//! cargo run --example own_flags
//! ENGINE_CONF=workers:8,precision:fp16 cargo run --example own_flags
//! ENGINE_CONF=wokers=8,cache:lots cargo run --example own_flags
//! cargo run --example own_flags -- --print-declarations > engine.flags.toml
//! ```

use std::process::ExitCode;

use allocconf::{
    ByteSize, Code, Config, Diagnostic, Diagnostics, Environment, Rules, Sources, define_choice,
    define_flags,
};

define_choice! {
    /// How weights are stored.
    enum Precision {
        Half = "fp16",
        Single = "fp32",
    }
}

define_flags! {
    /// The inference engine.
    static ENGINE = group("runtime.engine").conf_variable("ENGINE_CONF").rules(rules);

    /// How many threads decode at once.
    static WORKERS: u32 = flag("workers", 4).min(1).max(64).legacy("ENGINE_THREADS");

    /// How many requests may be in flight.
    static QUEUE_DEPTH: u32 = flag("queue_depth", 16).min(1).live();

    /// The memory that the prompt cache may take.
    static CACHE: ByteSize = flag("cache", ByteSize(1 << 30)).live();

    /// How weights are stored.
    static PRECISION: Precision = flag("precision", Precision::Single).variable("ENGINE_PRECISION");
}

/// A rule between flags sees their final values, and where each was written.
fn rules(rules: &mut Rules<'_>) {
    let Some(((workers, workers_at), (depth, depth_at))) =
        rules.get(&WORKERS).zip(rules.get(&QUEUE_DEPTH))
    else {
        return;
    };
    if depth < workers {
        let warning = Diagnostic::warning(
            Code::NoEffect,
            format!("only {depth} of the {workers} workers will have work"),
        )
        .at(workers_at.location(), "more workers than requests")
        .with_related(depth_at.location(), "the queue's depth is set here");
        rules.report(depth_at.suggest(warning, "deepen the queue:", workers));
    }
}

fn start() -> Result<(), Diagnostics> {
    let config = Config::load_with(
        &[&ENGINE],
        &Sources::from_environment(Environment::from_process()),
    )?;
    if std::env::args_os().any(|word| word == "--print-declarations") {
        print!("{}", config.snapshot().registry().to_declarations());
        return Ok(());
    }
    for warning in config.warnings() {
        eprintln!("{warning}\n");
    }
    config.snapshot().install()?;

    // From here on, any code on any thread can read a flag.
    println!(
        "{} workers, {:?} precision, {} of cache",
        WORKERS.get(),
        PRECISION.get(),
        CACHE.get()
    );

    config
        .snapshot()
        .updated(&ENGINE, "cache:256MiB")?
        .install()?;
    println!("after an update: {} of cache", CACHE.get());
    Ok(())
}

fn main() -> ExitCode {
    match start() {
        Ok(()) => ExitCode::SUCCESS,
        Err(errors) => {
            eprintln!("{errors}");
            ExitCode::FAILURE
        }
    }
}
