//! TensorFlow.

use super::framework::{Framework, Startup};
use super::reader::Reader::{Exact, TslBool, TslInteger, Unsigned, Words};
use super::reader::{MAX_MIB, Reader};
use super::release::Release;
use super::resolver::Resolver;
use super::row::{Need, Row};
use super::runtime::Runtime;
use crate::allocators::config::cpu as own;
use crate::diagnostic::{Code, Diagnostic, Fix};
use crate::settings::flag::{Setting, Value};

/// The most MiB that a signed 64-bit number can count in bytes.
pub(super) const MOST_SIGNED_MIB: u64 = MAX_MIB >> 1;

crate::define_choice! {
    /// The GPU allocators that can be named. Any other name means BFC.
    pub(super) enum GpuAllocator {
        CudaMalloc = "cuda_malloc",
        CudaMallocAsync = "cuda_malloc_async",
        MemoryGuard = "memory_guard",
    }
}

crate::define_flags! {
    /// What `[cpu]` sets.
    static SHARED = group("tensorflow");

    /// Whether CPU tensors come from a BFC allocator, which keeps statistics.
    static CPU_USE_BFC: bool = flag("cpu_use_bfc", false);
    /// The most memory that the CPU's BFC allocator may hold.
    static CPU_BFC_LIMIT: u64 = flag("cpu_bfc_mem_limit_mb", 65_536).min(1).max(MOST_SIGNED_MIB).unit("MiB");
}

crate::define_flags! {
    /// TensorFlow's allocators, for `export` and `run`. It takes `use_bfc` and `bfc_mem_limit_mb` from `[cpu]`.
    static GROUP = group("tensorflow");

    /// The GPU allocator, where it is not BFC.
    static GPU_ALLOCATOR: Option<GpuAllocator> = flag("gpu_allocator", None);
    /// Whether GPU memory is taken as it is needed, and not all at the start.
    static ALLOW_GROWTH: bool = flag("allow_growth", false);
    /// Whether free regions go back to the driver before a request fails.
    static GARBAGE_COLLECTION: bool = flag("garbage_collection", true);
    /// The most pinned host memory.
    static HOST_LIMIT: u64 = flag("gpu_host_mem_limit_mb", 131_072).min(1).max(MOST_SIGNED_MIB).unit("MiB");
    /// The GPU memory that is left for the system. It overrides the program's memory fraction.
    static SYSTEM_MEMORY: Option<u64> = flag("device_min_sys_memory_mb", None).max(MOST_SIGNED_MIB).unit("MiB");
    /// The most memory that the oneDNN allocator may hold, where it is not all of the RAM.
    static ONEDNN_LIMIT: Option<u64> = flag("mkl_alloc_max_bytes", None).min(1).unit("B");
    /// Whether oneDNN uses the system's allocator.
    static ONEDNN_SYSTEM: Option<bool> = flag("onednn_use_system_allocator", None);
    /// Whether GPU memory is unified memory, which can overflow into the host's.
    static UNIFIED_MEMORY: bool = flag("unified_memory", false);
    /// What the asynchronous allocator takes at the start. -1 is the whole pool.
    static ASYNC_PREALLOCATION: i64 = flag("async_prealloc_bytes", 0).min(-1).unit("B");
    /// Whether the asynchronous allocator reuses memory in a fixed order.
    static DETERMINISTIC: bool = flag("deterministic_allocator", false);
    /// The most memory on each GPU. 0 is no limit.
    static DEVICE_LIMIT: u64 = flag("per_device_memory_limit_mb", 0).max(MOST_SIGNED_MIB).unit("MiB");
    /// The file to which BFC writes its state when a request fails.
    static MEMORY_DUMP: Option<String> = flag("bfc_memory_dump", None);
}

const FORMER_HOST_LIMIT: &str = "TF_CUDA_HOST_MEM_LIMIT_IN_MB";
pub(super) const BYTES_OR_ALL: &str = "a number of bytes, or -1 for the whole pool";
const ABORTS: &str = "TensorFlow aborts";
const LOWER_CASE: Reader = Words(["false", "true"]);

const CPU_BFC: Need = Need {
    flag: &CPU_USE_BFC,
    is_met: |value| *value == Value::Bool(true),
    words: "unless `TF_CPU_ALLOCATOR_USE_BFC` is on",
};
const GPU_BFC: Need = Need {
    flag: &GPU_ALLOCATOR,
    is_met: |value| !value.to_string().starts_with("cuda_malloc"),
    words: "once `TF_GPU_ALLOCATOR` replaces the BFC allocator",
};
const ASYNC: Need = Need {
    flag: &GPU_ALLOCATOR,
    is_met: |value| value.to_string() == "cuda_malloc_async",
    words: "without `TF_GPU_ALLOCATOR=cuda_malloc_async`",
};

#[rustfmt::skip]
static ROWS: &[Row] = &[
    Row::variable("TF_CPU_ALLOCATOR_USE_BFC", &CPU_USE_BFC, TslBool).config_key(&own::USE_BFC),
    Row::variable("TF_CPU_BFC_MEM_LIMIT_IN_MB", &CPU_BFC_LIMIT, TslInteger).config_key(&own::BFC_MEM_LIMIT_MB).effect_of_zero("fails every request").needs(CPU_BFC),
    Row::variable("TF_GPU_ALLOCATOR", &GPU_ALLOCATOR, Exact).blanks(&["", "bfc", "BFC"]),
    Row::variable("TF_FORCE_GPU_ALLOW_GROWTH", &ALLOW_GROWTH, LOWER_CASE).needs(GPU_BFC),
    Row::variable("TF_ENABLE_GPU_GARBAGE_COLLECTION", &GARBAGE_COLLECTION, LOWER_CASE).needs(GPU_BFC),
    Row::variable("TF_GPU_HOST_MEM_LIMIT_IN_MB", &HOST_LIMIT, TslInteger).effect_of_zero("fails every request"),
    Row::variable("TF_DEVICE_MIN_SYS_MEMORY_IN_MB", &SYSTEM_MEMORY, Unsigned).checked().blanks(&[""]),
    Row::variable("TF_MKL_ALLOC_MAX_BYTES", &ONEDNN_LIMIT, Unsigned).fails("the oneDNN allocator fails to start").expects("a number of bytes, 1 or more"),
    Row::variable("TF_ONEDNN_USE_SYSTEM_ALLOCATOR", &ONEDNN_SYSTEM, TslBool).fails(ABORTS),
    Row::variable("TF_FORCE_UNIFIED_MEMORY", &UNIFIED_MEMORY, TslBool),
    Row::variable("TF_CUDA_MALLOC_ASYNC_SUPPORTED_PREALLOC", &ASYNC_PREALLOCATION, TslInteger).fails(ABORTS).needs(ASYNC).expects(BYTES_OR_ALL),
    Row::variable("TF_DETERMINISTIC_ALLOCATOR", &DETERMINISTIC, TslBool).fails(ABORTS).needs(ASYNC),
    Row::variable("TF_PER_DEVICE_MEMORY_LIMIT_MB", &DEVICE_LIMIT, TslInteger).fails(ABORTS),
    Row::variable("TF_BFC_MEMORY_DUMP", &MEMORY_DUMP, Exact),
];

const FRACTION: &str = "`TF_PER_DEVICE_MEMORY_LIMIT_MB` limits TensorFlow's GPU memory";

static FRAMEWORK: Framework = Framework {
    name: "TensorFlow",
    module: "tensorflow",
    packages: &[
        "tensorflow",
        "tensorflow-gpu",
        "tensorflow-cpu",
        "tensorflow-macos",
        "tf-nightly",
    ],
    prefixes: &["TF"],
    markers: &["TF_"],
    // NVTabular reads the first. The last three are Terraform's, which has the same prefix.
    unrelated_variables: &[
        "TF_MEMORY_ALLOCATION",
        "TF_MKL_OPTIMIZE_PRIMITIVE_MEMUSE",
        "TF_PROFILER_*",
        "TF_TRT_*",
        "TF_CLI_*",
        "TF_TOKEN_*",
        "TF_VAR_*",
    ],
};

pub(super) static RUNTIME: Runtime = Runtime {
    startup: Some(Startup {
        event: "TensorFlow creates its devices",
        probe: Some(("tensorflow.python.eager.context", "_context._initialized")),
    }),
    permissive_values: &[
        ("TF_CPU_ALLOCATOR_USE_BFC", "1"),
        ("TF_FORCE_UNIFIED_MEMORY", "1"),
        ("TF_GPU_ALLOCATOR", "cuda_malloc_async"),
    ],
    newest: Release::new(2, 22),
    tables: &[&GROUP],
    shared: Some(&SHARED),
    rows: ROWS,
    other_variables: &[FORMER_HOST_LIMIT],
    #[rustfmt::skip]
    foreign_variables: &[
        ("XLA_PYTHON_CLIENT_PREALLOCATE", ("TensorFlow's way to turn preallocation off is", Some(("TF_FORCE_GPU_ALLOW_GROWTH", "true")))),
        ("XLA_PYTHON_CLIENT_ALLOCATOR", ("`TF_GPU_ALLOCATOR` chooses TensorFlow's allocator", None)),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION", (FRACTION, None)),
        ("XLA_CLIENT_MEM_FRACTION", (FRACTION, None)),
    ],
    hint: "`TF_FORCE_GPU_ALLOW_GROWTH` and `TF_PER_DEVICE_MEMORY_LIMIT_MB` set how much GPU memory TensorFlow takes",
    rules,
    ..Runtime::new("tensorflow", &FRAMEWORK)
};

fn rules(resolver: &mut Resolver<'_>) {
    let place = resolver
        .settings
        .iter()
        .find_map(Setting::location)
        .cloned();
    if place.is_some() && resolver.target.release < RUNTIME.newest {
        let product = resolver.target.product();
        let message = format!(
            "{product} was not examined, and may lack these settings or read them otherwise"
        );
        let note = Diagnostic::note(Code::UnexaminedRelease, message);
        resolver.report(note.at(&place, "checked as the nearest known release"));
    }
    let current = resolver.row(&HOST_LIMIT).name();
    let former = resolver.variable(FORMER_HOST_LIMIT);
    let is_set = resolver.environment.get(current).is_some()
        || resolver.setting(&HOST_LIMIT).origin.is_some();
    // Setting both is the way to cover old and new releases.
    if let Some(former) = former.filter(|_| !is_set) {
        let message =
            format!("`{FORMER_HOST_LIMIT}` is a former name, which only old releases read");
        let warning =
            Diagnostic::warning(Code::DeprecatedVariable, message).at(&former.head(), "renamed");
        resolver.report(warning.with_fix(
            format!("use `{current}`"),
            Fix::replace(&former.head(), current),
        ));
    }
}
