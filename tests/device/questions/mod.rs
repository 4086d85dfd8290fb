//! The questions about Metal that only a Mac can answer. `docs/metal.md` lists them.
//!
//! Each answer is printed, even if the test passes. A test fails where allocconf relies on a yes.
//! Each question runs in a child process, because Metal may answer by aborting.

pub(crate) mod gpu;
mod probes;

use std::io::{Write, stderr};
use std::process::{Command, Output};

use allocconf::device::{Device, MetalDevice, Storage};
use objc2::Message;
use objc2::rc::autoreleasepool;

use crate::metal::{has_gpu, lock_device};
use gpu::Gpu;

const IN_CHILD: &str = "ALLOCCONF_TEST_QUESTION";
/// It starts the line on which a child gives its answer.
const MARKER: &str = "answer: ";

/// A yes or a no, and what was seen.
struct Answer(bool, String);

#[derive(Clone, Copy)]
enum Needs {
    Heaps,
    ResidencySets,
    SparseBuffers,
}

impl Needs {
    /// The name of the feature, if the device lacks it.
    fn missing_on(self, device: &MetalDevice) -> Option<&'static str> {
        let (is_present, name) = match self {
            Self::Heaps => (device.info().placement_heaps, "placement heaps"),
            Self::ResidencySets => (
                device.info().placement_heaps && device.set_wired_limit(1).is_ok(),
                "heaps in residency sets",
            ),
            Self::SparseBuffers => (
                device.sparse_page_bytes(Storage::Private).is_some(),
                "sparse buffers",
            ),
        };
        (!is_present).then_some(name)
    }
}

/// Writes past the test harness, which hides the output of a test that passes.
fn announce(text: &str) {
    stderr()
        .write_all(format!("\n{text}\n").as_bytes())
        .unwrap();
}

fn run_in_child(test: &str) -> Output {
    Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "--nocapture", &format!("questions::{test}")])
        .env(IN_CHILD, "1")
        .output()
        .unwrap()
}

fn read_answer(child: &Output) -> String {
    let output = String::from_utf8_lossy(&child.stdout);
    match output.lines().find_map(|line| line.split_once(MARKER)) {
        Some((_, answer)) => answer.to_owned(),
        None => {
            let errors = String::from_utf8_lossy(&child.stderr);
            format!(
                "NO. The process ended ({}): {}",
                child.status,
                errors.trim()
            )
        }
    }
}

/// `if_not` says what to do about a no, where allocconf relies on a yes.
fn ask(
    test: &str,
    question: &str,
    needs: Needs,
    if_not: Option<&str>,
    probe: fn(&mut Gpu) -> Answer,
) {
    if !has_gpu() {
        return;
    }
    if std::env::var_os(IN_CHILD).is_some() {
        let device = MetalDevice::system().unwrap();
        if let Some(feature) = needs.missing_on(&device) {
            return println!("{MARKER}NOT ASKED. This Mac has no {feature}.");
        }
        #[cfg(metal_stand_in)]
        crate::stand_in::stand_in_be_lenient(device.raw());
        let Answer(is_yes, seen) = autoreleasepool(|_| probe(&mut Gpu::new(device.raw().retain())));
        return println!("{MARKER}{}. {seen}", if is_yes { "YES" } else { "NO" });
    }
    let _lock = lock_device();
    let child = run_in_child(test);
    let answer = read_answer(&child);
    // The stand-ins only check the probes' calls, so their answers are not shown.
    if cfg!(not(metal_stand_in)) {
        announce(&format!("{question}\n    {answer}"));
    }
    if let Some(advice) = if_not {
        assert!(!answer.starts_with("NO."), "{question}\n{answer}\n{advice}");
    }
    // They abort on what nothing documents. Any other early end is a fault in the probe.
    if cfg!(metal_stand_in) && !child.status.success() {
        let undocumented = ["only private sparse buffers", "a buffer cannot be"];
        assert!(
            undocumented.iter().any(|words| answer.contains(words)),
            "{child:?}"
        );
    }
}

macro_rules! questions {
    ($($name:ident: $question:literal, $needs:ident, $if_not:expr, $probe:ident;)*) => {$(
        #[test]
        fn $name() {
            ask(stringify!($name), $question, Needs::$needs, $if_not, probes::$probe);
        }
    )*};
}

const NO_EARLY_REUSE: Option<&str> =
    Some("Early reuse corrupts data on this Mac. Give every queue `QueueOrdering::Unordered`.");
const NO_STITCHING: Option<&str> = Some("Leave `mps.stitching` off on this Mac.");

questions! {
    q01: "1. Does a tracked heap order work on overlapping buffers?",
        Heaps, NO_EARLY_REUSE, overlapping_buffers_are_ordered;
    q02: "2. Does that hold when the heap is also in a residency set?",
        ResidencySets, Some("Leave `mps.wired_limit_mb` at 0, or give every queue `QueueOrdering::Unordered`."),
        tracking_survives_a_residency_set;
    q03: "3. Does a released heap leave currentAllocatedSize within a second?",
        Heaps, Some("A request near the high watermark may fail although memory was released."),
        a_released_heap_leaves_the_total;
    q04: "4. Can 65,536 buffer objects be alive at once?",
        Heaps, Some("Lower `mps.max_cached_buffers`."), many_objects_fit;
    q05: "5. Can one page be mapped in two sparse buffers, beside another heap's?",
        SparseBuffers, NO_STITCHING, a_page_is_shared_by_two_views;
    q06: "6. Is a sparse buffer's address space left out of currentAllocatedSize?",
        SparseBuffers, NO_STITCHING, address_space_is_not_counted;
    q07: "7. Can a sparse buffer be as long as maxBufferLength?",
        SparseBuffers, NO_STITCHING, a_sparse_buffer_reaches_the_largest_length;
    q08: "8. Can a sparse buffer be longer than that?",
        SparseBuffers, None, a_sparse_buffer_passes_the_largest_length;
    q09: "9. Can pages be mapped while work on the same buffer is pending, and how fast?",
        SparseBuffers, NO_STITCHING, mapping_leaves_busy_pages_alone;
    q10: "10. Does hazard tracking order work on one sparse buffer?",
        SparseBuffers, None,
        one_sparse_buffer_is_tracked;
    q11: "11. Does an event order work on two sparse buffers that share a page?",
        SparseBuffers, Some("With `mps.stitching`, no queue may be `Serial` on this Mac."), an_event_orders_two_views;
    q12: "12. Does hazard tracking alone order it?",
        SparseBuffers, None, tracking_orders_two_views;
    q13: "13. Does a sparse buffer work when its heap is in no residency set?",
        SparseBuffers, None, binding_makes_a_mapped_heap_resident;
    q14: "14. Can the CPU reach a shared sparse buffer?",
        SparseBuffers, None, the_cpu_reaches_a_sparse_buffer;
}

/// What a reader must know before trusting a green run.
fn describe_gpu() -> String {
    let banner = |text: &str| format!("{0}\n{text}\n{0}", "!".repeat(100));
    if !has_gpu() {
        return banner(
            "METAL FOUND NO GPU. Every test of Metal was skipped, so this run says nothing about it.",
        );
    }
    let device = MetalDevice::system().unwrap();
    let name = &device.info().name;
    match Needs::Heaps.missing_on(&device) {
        Some(_) => banner(&format!(
            "NO APPLE GPU. {name} gets plain buffers, so no question about heaps was asked."
        )),
        None => format!("The GPU is {name}."),
    }
}

#[test]
fn q00_which_gpu() {
    announce(&describe_gpu());
}

#[cfg(metal_stand_in)]
#[test]
fn a_missing_or_virtual_gpu_is_announced() {
    use crate::stand_in::{Model, list_gpus};
    list_gpus(&[]);
    assert!(describe_gpu().contains("METAL FOUND NO GPU"));
    list_gpus(&[Model::Paravirtual]);
    assert!(describe_gpu().contains("NO APPLE GPU"));
}
