//! The allocators that a replay can drive.

use std::fmt;

use serde::{Serialize, Serializer};

/// An allocator by its name on the command line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum AllocatorKind {
    /// This crate's heap allocator.
    #[default]
    Heap,
    /// This crate's BFC allocator for the CPU.
    Bfc,
    /// This crate's pool allocator for the CPU.
    Pool,
    /// A model of PyTorch's first MPS allocator.
    Pytorch2022,
    /// A model of the MPS allocator of PyTorch 2.14 to 2.16.
    Pytorch216,
    /// The heap allocator serving [range](crate::Request::range) requests.
    HeapRanges,
    /// The same with `mps.stitching`, on a serial queue.
    HeapStitched,
    /// A model of the MPS allocator of PyTorch 2.0 to 2.13.
    Pytorch213,
    /// A model of PyTorch's CUDA caching allocator. The device's working set is the GPU's memory.
    PytorchCuda,
}

impl AllocatorKind {
    /// Every allocator.
    pub const ALL: &[Self] = &[
        Self::Heap,
        Self::HeapRanges,
        Self::HeapStitched,
        Self::Bfc,
        Self::Pool,
        Self::Pytorch2022,
        Self::Pytorch213,
        Self::Pytorch216,
        Self::PytorchCuda,
    ];

    /// Its name on the command line and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Heap => "heap",
            Self::HeapRanges => "heap-ranges",
            Self::HeapStitched => "heap-stitched",
            Self::Bfc => "bfc",
            Self::Pool => "pool",
            Self::Pytorch2022 => "pytorch-2022",
            Self::Pytorch213 => "pytorch-2.13",
            Self::Pytorch216 => "pytorch-2.16",
            Self::PytorchCuda => "pytorch-cuda",
        }
    }

    /// Whether it is this crate's heap allocator, in any of its modes.
    pub(crate) fn is_heap(self) -> bool {
        matches!(self, Self::Heap | Self::HeapRanges | Self::HeapStitched)
    }

    /// Whether it only models another program's allocator.
    pub fn is_model(self) -> bool {
        matches!(
            self,
            Self::Pytorch2022 | Self::Pytorch213 | Self::Pytorch216 | Self::PytorchCuda
        )
    }
}

impl fmt::Display for AllocatorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for AllocatorKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
