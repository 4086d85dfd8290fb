//! The CPU allocators in a replay. They take nothing from the device.

use super::{AllocatorKind, Replay, ReplayError, Report, Subject};
use crate::allocators::config::Config;
use crate::allocators::cpu::{CpuAllocError, SimulatedCpuAllocator, SimulatedCpuBlock, Strategy};
use crate::allocators::stats::MemoryStats;
use crate::diagnostic::{Code, Diagnostic, Diagnostics};
use crate::tuning::trace::{Operation, TraceError};

impl AllocatorKind {
    /// The config's warnings that hold for a replay on this allocator. A replay names its CPU
    /// allocator, so that one's settings have an effect whatever `cpu.use_bfc` says. Other
    /// runtimes' tables do not apply.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub(crate) fn warnings_in(self, config: &Config) -> Diagnostics {
        let own_keys = format!("cpu.{}_", self.name());
        let is_false_alarm = |warning: &Diagnostic| {
            let mut settings = config.snapshot().settings().iter();
            warning.code() == Code::NoEffect
                && settings.any(|setting| {
                    setting.flag().key().starts_with(&own_keys)
                        && setting.location() == warning.location()
                })
        };
        let warnings = config.warnings().iter();
        warnings
            .filter(|warning| warning.code() != Code::SkippedTable && !is_false_alarm(warning))
            .cloned()
            .collect()
    }
}

impl Replay<'_> {
    pub(super) fn drive_cpu(
        &mut self,
        strategy: Strategy,
        operations: &mut dyn Iterator<Item = Result<Operation, TraceError>>,
    ) -> Result<Report, ReplayError> {
        let allocator = SimulatedCpuAllocator::new(self.config, strategy);
        Ok(Report {
            device: "simulated CPU memory".to_owned(),
            ..self.drive(allocator, operations, None)?
        })
    }
}

impl Subject for SimulatedCpuAllocator {
    type Handle = SimulatedCpuBlock;
    type Error = CpuAllocError;

    fn allocate(&self, bytes: u64) -> Result<SimulatedCpuBlock, CpuAllocError> {
        self.try_allocate(bytes)
    }

    fn free(&self, block: SimulatedCpuBlock) {
        self.deallocate(block);
    }

    fn stats(&self) -> MemoryStats {
        self.memory_stats()
    }
}
