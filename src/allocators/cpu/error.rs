//! Why a CPU allocator refused a request.

use std::fmt;

use crate::settings::flag::human_bytes;

/// A refused request. The allocator is intact after it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct CpuAllocError {
    /// What stopped it.
    pub kind: CpuAllocErrorKind,
    /// The size asked for.
    pub requested_bytes: u64,
    /// The alignment asked for.
    pub alignment: u64,
    /// The bytes in live allocations.
    pub allocated_bytes: u64,
    /// The bytes held from the system.
    pub reserved_bytes: u64,
}

/// What stopped a request.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum CpuAllocErrorKind {
    /// No free chunk fits, and a new region would pass `cpu.bfc_mem_limit_mb`.
    Limit {
        /// The limit.
        limit_bytes: u64,
    },
    /// The system, or the backing allocator, has no such block.
    Refused,
}

impl fmt::Display for CpuAllocError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// The commonest page size. An alignment up to it is never why a request failed.
        const PAGE_ALIGNMENT: u64 = 4096;
        let [requested, allocated, reserved] = [
            self.requested_bytes,
            self.allocated_bytes,
            self.reserved_bytes,
        ]
        .map(human_bytes);
        write!(f, "out of CPU memory for {requested}")?;
        if self.alignment > PAGE_ALIGNMENT {
            write!(f, " aligned to {}", human_bytes(self.alignment))?;
        }
        write!(f, ", with {allocated} in use of {reserved} held: ")?;
        match self.kind {
            CpuAllocErrorKind::Limit { limit_bytes } => write!(
                f,
                "no free chunk fits, and a new region would pass the limit of {}; raise \
                 `cpu.bfc_mem_limit_mb` or `TF_CPU_BFC_MEM_LIMIT_IN_MB`",
                human_bytes(limit_bytes)
            ),
            CpuAllocErrorKind::Refused => f.write_str("the system refused more"),
        }
    }
}

impl std::error::Error for CpuAllocError {}

impl From<CpuAllocError> for allocator_api2::alloc::AllocError {
    fn from(_: CpuAllocError) -> Self {
        Self
    }
}
