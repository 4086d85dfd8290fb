//! The fields of the messages, as patterns over [compacted](super::normalize::compacted) text.

use once_cell::sync::Lazy;
use regex::Regex;

use super::normalize::pattern;

/// The allocator that wrote a message.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Family {
    Mps,
    Cuda,
    /// This library's heap allocator.
    Heap,
    /// This library's CPU allocators.
    Cpu,
    /// The allocator of TensorFlow and JAX.
    Bfc,
}

/// A figure, or a phrase whose presence says something.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Field {
    Heading,
    Requested,
    /// Live tensors.
    Allocated,
    /// All that the allocator holds.
    Reserved,
    /// Held, but not in use.
    Unused,
    /// The process's memory outside the allocator.
    Other,
    Limit,
    NoLimit,
    Capacity,
    Free,
    Gpu,
    /// A process id, and its memory. The one field that repeats.
    Process,
    ThisProcess,
    PrivatePools,
    BufferTooLarge,
    LargestBuffer,
    BadLowRatio,
    BadHighRatio,
    /// Not of a message: a command or a line of code that sets the high ratio.
    StatedRatio,
    Hip,
    OtherBackend,
    /// The wording of PyTorch 2.0 and older.
    OldWording,
    SplitHint,
    Expandable,
    PastExpandableReserve,
    Async,
    Rejected,
    Driver,
    UnknownKey,
    Refused,
    /// PyTorch's allocator of system memory.
    Host,
    FenceTimeout,
}

pub(super) struct Pattern {
    /// `None` where several allocators use the words.
    pub(super) family: Option<Family>,
    pub(super) field: Field,
    pub(super) is_start: bool,
    pub(super) regex: Regex,
}

/// A leading `^` marks the start of a message. SIZE, COUNT and RATIO capture a figure.
type Row = (Field, &'static str);

const SHARED: &[Row] = &[
    (Field::Requested, "triedtoallocateSIZE"),
    (
        Field::Host,
        "^defaultcpuallocator(?:cantallocate|notenough)memory",
    ),
    (Field::Other, "otherallocations(?:SIZE|([0-9~]+b)limit)"),
    // PyTorch's own hint is matched so that it can be passed over.
    (
        Field::StatedRatio,
        "usepytorchmpshighwatermarkratio|pytorchmpshighwatermarkratio[0.]+todisable|pytorchmpshighwatermarkratioRATIO",
    ),
];

const MPS: &[Row] = &[
    (Field::Heading, "^mpsbackendoutofmemory"),
    (Field::Reserved, "mpsallocatedSIZE"),
    (
        Field::NoLimit,
        r"mpsallocated[0-9.,~]+[a-z]{1,5}(?:otherallocations[0-9.,~]+[a-z]{1,5})?\)",
    ),
    (Field::Limit, "maxallowedSIZE"),
    (Field::BufferTooLarge, "^invalidbuffersize(?:SIZE)?"),
    (Field::Driver, "^iogpucommandbuffercallbackerroroutofmemory"),
    (Field::BadLowRatio, "^invalidlowwatermarkratio(?:RATIO)?"),
    (Field::BadHighRatio, "^invalidhighwatermarkratio(?:RATIO)?"),
];

const CUDA: &[Row] = &[
    (Field::Heading, "^cudaoutofmemory"),
    (Field::Hip, "^hipoutofmemory"),
    (Field::OtherBackend, "^(?:xpu|npu|musa|mlu)outofmemory"),
    (Field::Gpu, "gpuCOUNT(?:;|hasatotal)"),
    (
        Field::Capacity,
        "SIZEtotalcapacity|totalcapaci?tyofSIZE|devicelimitSIZE",
    ),
    (Field::OldWording, "totalcapacity;|alreadyallocated;"),
    (
        Field::Allocated,
        "SIZEalreadyallocated|allocatedmemorySIZE|SIZEisallocatedbypytorch|currentlyallocatedSIZE",
    ),
    (
        Field::Free,
        r";SIZEfree|ofwhichSIZE|SIZEisfree|accordingto(?:cuda|hip)\)SIZE",
    ),
    (Field::Unused, ";SIZEcached|SIZEisreservedby"),
    (Field::Reserved, "SIZEreservedin"),
    (Field::Limit, r"SIZEallowed|memoryfraction\)SIZE"),
    (Field::Process, "processCOUNThasSIZE"),
    (Field::ThisProcess, "thisprocesshasSIZE"),
    (Field::PrivatePools, "SIZEallocatedinprivate"),
    (Field::SplitHint, "trysettingmaxsplitsize"),
    (
        Field::Expandable,
        r"unallocated\.expandablesegmentsisenabled",
    ),
    // "reserve value" belongs to a warning about the setting.
    (
        Field::PastExpandableReserve,
        "expandablesegmentreserve(?:[^v]|$)",
    ),
    (Field::Async, "^allocationondevice"),
    (Field::Requested, "[bs]requestedSIZE|requestedsizeSIZE"),
    (Field::Rejected, "preemptivelyrejectedbecauseit"),
    (Field::BufferTooLarge, "allocatemorethan1eb"),
    (
        Field::Driver,
        "^(?:cuda|hip)(?:driver)?erroroutofmemory|cudadrivererrorunknownerror|(?:cu|hip)(?:blas|dnn)statusallocfailed",
    ),
    (
        Field::UnknownKey,
        "^unrecognizedcachingallocatoroption|unrecognizedkey[a-z0-9]{0,60}allocatorconfig",
    ),
];

const HEAP: &[Row] = &[
    (
        Field::Requested,
        "^outofmemoryallocatingSIZE(?:anewheap|thedevicerefused|thegpustill)",
    ),
    (Field::Refused, "bthedevicerefused"),
    (Field::FenceTimeout, "stillusedfreedmemoryafterCOUNTms"),
    (Field::Allocated, "allocatedSIZEreserved[0-9]"),
    (Field::Reserved, "breservedSIZEother"),
    (Field::Limit, r"blimitSIZE\)"),
    (Field::NoLimit, r"blimitnone\)"),
    (
        Field::BufferTooLarge,
        r"^abufferof[0-9.~]+[a-z]{1,3}SIZE\)islargerthanthedevice",
    ),
    (
        Field::LargestBuffer,
        r"deviceslargest[0-9.~]+[a-z]{1,3}SIZE\)",
    ),
];

const CPU: &[Row] = &[
    (Field::Requested, "^outofcpumemoryforSIZE"),
    (Field::Allocated, "bwithSIZEinuseof"),
    (Field::Reserved, "binuseofSIZEheld"),
    (Field::Limit, "regionwouldpassthelimitofSIZE"),
    (Field::Refused, "heldthesystemrefused"),
];

const BFC: &[Row] = &[
    (
        Field::Requested,
        "^(?:ranoutofmemory|outofmemorywhile)tryingtoallocateSIZE",
    ),
    (Field::Heading, "^oomwhenallocatingtensor"),
    (Field::Limit, "limitCOUNTinuse[0-9]"),
    (Field::Allocated, "[0-9]inuseCOUNTmaxinuse"),
];

/// Compiled on first use, so that no other command pays for them.
pub(super) static PATTERNS: Lazy<Vec<Pattern>> = Lazy::new(|| {
    let tables = [
        (Some(Family::Mps), MPS),
        (Some(Family::Cuda), CUDA),
        (Some(Family::Heap), HEAP),
        (Some(Family::Cpu), CPU),
        (Some(Family::Bfc), BFC),
        (None, SHARED),
    ];
    // Only our own messages shorten "bytes", and elsewhere a b may start any word.
    let size = |family| {
        let bytes = if matches!(family, Some(Family::Heap | Family::Cpu)) {
            "bytes|b"
        } else {
            "bytes"
        };
        format!(r"([0-9][0-9,~]*(?:\.[0-9~]+)?(?:[kmgtpe]i?b|{bytes}))")
    };
    let compile = |family, &(field, source): &Row| Pattern {
        family,
        field,
        is_start: source.starts_with('^'),
        regex: pattern(
            &source
                .trim_start_matches('^')
                .replace("SIZE", &size(family))
                .replace("COUNT", "([0-9][0-9~]*)")
                .replace("RATIO", r"(-?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+))"),
        ),
    };
    let rows = tables
        .into_iter()
        .flat_map(|(family, rows)| rows.iter().map(move |row| compile(family, row)));
    rows.collect()
});
