//! The settings of a lazy-tensor backend, under the names that PyTorch gives them.

use crate::diagnostic::text::quoted;
use crate::diagnostic::{Code, Diagnostic};
use crate::settings::flag::Rules;

/// A backend in C++ holds each count in an `int`.
const MAX_COUNT: u32 = i32::MAX as u32;

crate::define_flags! {
    /// A lazy-tensor backend, which records operations as a graph and compiles the graph when a result
    /// is needed. This library resolves these settings; the backend that embeds it acts on them.
    pub static GROUP = group("lazy")
        .argument_prefix("torch_lazy_")
        .rules(rules)
        .explains_keys(explain_pytorch_key);

    /// Whether each graph node remembers the source lines that made it. This slows tracing.
    pub static IR_DEBUG: bool = flag("ir_debug", false);

    /// Whether a graph's outputs may reuse the memory of its inputs.
    pub static PARAM_ALIASING: bool = flag("param_aliasing", true);

    /// Whether the scalars 0 and 1 become constants of the graph, instead of inputs to it.
    pub static HANDLE_SPECIAL_SCALARS: bool = flag("handle_special_scalars", false);

    /// Whether every number counts as a special scalar, and not only 0 and 1.
    ///
    /// A graph is then compiled again whenever one of its numbers changes.
    pub static ALL_NUMBERS_SPECIAL_SCALARS: bool = flag("all_numbers_special_scalars", false);

    /// Whether tracing takes matching nodes from the previous step, instead of making them again.
    pub static REUSE_IR: bool = flag("reuse_ir", false);

    /// Whether graphs run on a thread pool, instead of on the thread that asked for the result.
    pub static USE_THREAD_POOL: bool = flag("use_thread_pool", false);

    /// How many compiled graphs are kept.
    pub static COMPILATION_CACHE_SIZE: u32 = flag("compilation_cache_size", 1024).max(MAX_COUNT);

    /// How many copies of host values are kept on each device.
    pub static DEVICE_DATA_CACHE_SIZE: u32 = flag("device_data_cache_size", 128).max(MAX_COUNT);

    /// How many threads the pool has for running graphs and moving data.
    pub static IO_THREAD_POOL_SIZE: u32 = flag("io_thread_pool_size", 1).min(1).max(MAX_COUNT);

    /// How many of its latest samples each metric keeps.
    pub static METRICS_SAMPLES: u32 = flag("metrics_samples", 1024).min(1).max(MAX_COUNT);

    /// How many operations pass between two checks of the pending graph's size.
    pub static TRIM_GRAPH_CHECK_FREQUENCY: u32 = flag("trim_graph_check_frequency", 5000).min(1).max(MAX_COUNT);

    /// The number of nodes above which a pending graph is run, although no result is needed yet.
    pub static TRIM_GRAPH_SIZE: u32 = flag("trim_graph_size", 100_000).max(MAX_COUNT);

    /// How many inferred shapes are kept.
    pub static SHAPE_CACHE_SIZE: u32 = flag("shape_cache_size", 4096).max(MAX_COUNT);

    /// The percentiles that the metrics report shows, as fractions.
    ///
    /// Write them as a list, or as `0.5:0.9:0.99`.
    pub static METRICS_PERCENTILES: Vec<f64> =
        flag("metrics_percentiles", vec![0.01, 0.05, 0.1, 0.2, 0.5, 0.8, 0.9, 0.95, 0.99]).min(0).max(1);

    /// One operator, such as `aten::add`, that runs eagerly instead of joining the graph.
    pub static FORCE_FALLBACK: String = flag("force_fallback", String::new()).variable("LTC_FORCE_FALLBACK");
}

fn rules(rules: &mut Rules<'_>) {
    let Some((operator, setting)) = rules.get(&FORCE_FALLBACK) else {
        return;
    };
    let is_name_part = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let is_name = |text: &str| !text.is_empty() && text.chars().all(is_name_part);
    let is_qualified = |text: &str| {
        text.split_once("::")
            .is_some_and(|(namespace, name)| is_name(namespace) && is_name(name))
    };
    if operator.is_empty() || is_qualified(&operator) {
        return;
    }
    let message = format!("{} names no operator, and has no effect", quoted(&operator));
    let warning = Diagnostic::warning(Code::NoEffect, message)
        .at(setting.location(), "expected one `namespace::name`");
    let mut words = operator.split(|c| !is_name_part(c) && c != ':');
    let meant = match words.find(|word| is_qualified(word)) {
        Some(first) => Some(first.to_owned()),
        None => is_name(&operator).then(|| format!("aten::{operator}")),
    };
    rules.report(match meant {
        Some(meant) => setting.suggest(warning, "write", meant),
        None => warning.with_help("name one operator, such as `aten::add`"),
    });
}

fn explain_pytorch_key(key: &str) -> Option<&'static str> {
    (key == "enable_device_data_cache").then_some(
        "newer releases of PyTorch have this flag; the nearest setting here is `device_data_cache_size`",
    )
}
