//! Turns events with addresses into operations with ids, and chooses the device to read.

use std::collections::{BTreeMap, HashMap};

use super::recording::Recording;
use super::summary::Failures;
use super::{Operation, Site, TraceDevice, TraceError, TraceFormat, TraceSummary};
use crate::diagnostic::text::listed;
use crate::settings::flag::human_bytes;

/// A number of blocks, and their bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) count: u64,
    pub(super) bytes: u64,
}

impl Tally {
    pub(super) fn add(&mut self, bytes: u64) {
        self.count += 1;
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// A note such as "WHAT: 2 (8.00 MiB)", or `None` if the count is zero.
    pub(super) fn note(self, what: &str) -> Option<String> {
        (self.count > 0).then(|| format!("{what}: {} ({})", self.count, human_bytes(self.bytes)))
    }
}

/// The history of one device.
#[derive(Default)]
pub(super) struct History {
    /// The allocations that were made before the history began.
    initial: Vec<Operation>,
    operations: Vec<Operation>,
    /// The id and size of the block at each address.
    live: HashMap<u64, (u64, u64)>,
    /// The site of each id.
    sites: Vec<Option<Site>>,
    /// Wide enough that no sum overflows.
    live_bytes: u128,
    peak_bytes: u128,
    recovered: Tally,
    /// Blocks whose address was allocated again with no free between.
    pub(super) overwritten: Tally,
    /// Frees that are not replayed.
    pub(super) unmatched: Tally,
    failures: Failures,
    pub(super) notes: Vec<String>,
    /// Whether only the blocks at one moment are known.
    pub(super) lacks_peak: bool,
    pub(super) recording: Option<Recording>,
}

impl History {
    /// Returns the size of the block that was still at `address`, which must have been freed.
    pub(super) fn allocate(&mut self, address: u64, bytes: u64, site: Option<Site>) -> Option<u64> {
        let overwritten = self.free(address);
        let id = self.new_id(site);
        self.live.insert(address, (id, bytes));
        self.operations.push(Operation::Alloc { id, bytes });
        self.live_bytes += u128::from(bytes);
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        overwritten
    }

    /// Returns the block's size, if one was live at `address`.
    pub(super) fn free(&mut self, address: u64) -> Option<u64> {
        let (id, bytes) = self.live.remove(&address)?;
        self.operations.push(Operation::Free { id });
        self.live_bytes -= u128::from(bytes);
        Some(bytes)
    }

    /// Adds a block that has been live since before the first event.
    pub(super) fn recover(&mut self, address: u64, bytes: u64, site: Option<Site>) {
        let id = self.new_id(site);
        self.live.insert(address, (id, bytes));
        self.initial.push(Operation::Alloc { id, bytes });
        self.recovered.add(bytes);
        self.live_bytes += u128::from(bytes);
        self.peak_bytes += u128::from(bytes);
    }

    pub(super) fn live_size(&self, address: u64) -> Option<u64> {
        self.live.get(&address).map(|&(_, bytes)| bytes)
    }

    pub(super) fn live_bytes(&self) -> u64 {
        self.live_bytes.try_into().unwrap_or(u64::MAX)
    }

    /// Counts a request that the recorded allocator refused.
    pub(super) fn out_of_memory(&mut self, bytes: u64, site: Option<&str>) {
        self.failures.add(bytes, site);
    }

    pub(super) fn has_allocations(&self) -> bool {
        !self.sites.is_empty()
    }

    fn new_id(&mut self, site: Option<Site>) -> u64 {
        self.sites.push(site);
        self.sites.len() as u64 - 1
    }

    fn into_notes(self) -> Vec<String> {
        let counts = [
            (self.recovered).note("blocks recovered as live at the start"),
            (self.unmatched).note("frees skipped because their allocation was not recorded"),
            (self.overwritten)
                .note("blocks with no recorded free, freed when their address was used again"),
        ];
        counts.into_iter().flatten().chain(self.notes).collect()
    }
}

pub(super) type Histories = BTreeMap<TraceDevice, History>;

/// One device of a profile or a snapshot.
pub(super) struct Import {
    pub(super) operations: Vec<Operation>,
    /// The site of each id.
    pub(super) sites: Vec<Option<Site>>,
    pub(super) summary: TraceSummary,
    pub(super) recording: Option<Recording>,
}

impl Import {
    /// Takes the device with the highest peak among those `wanted`. Accelerators rank above the CPU.
    pub(super) fn choose(
        format: TraceFormat,
        mut histories: Histories,
        wanted: Option<TraceDevice>,
    ) -> Result<Self, TraceError> {
        histories.retain(|_, history| history.has_allocations());
        let names = |histories: &Histories| {
            histories
                .keys()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
        };
        // `max_by_key` returns the last maximum, and a tie should go to the lowest index.
        let chosen = (histories.iter().rev())
            .filter(|(device, _)| wanted.is_none_or(|wanted| wanted.matches(**device)))
            .max_by_key(|(device, history)| (**device != TraceDevice::CPU, history.peak_bytes))
            .map(|(device, _)| *device);
        let Some((device, mut history)) = chosen.and_then(|device| histories.remove_entry(&device))
        else {
            let problem = match wanted.filter(|_| !histories.is_empty()) {
                Some(wanted) => {
                    let found = listed(names(&histories), "and");
                    format!("this {format} has no allocations on `{wanted}`, only on {found}")
                }
                None => {
                    format!("this {format} has no allocations; record the steps that make them")
                }
            };
            return Err(TraceError::new(None, problem));
        };
        if history.peak_bytes > u64::MAX.into() {
            let problem =
                format!("the live bytes of `{device}` add up to more than fits in 64 bits");
            return Err(TraceError::new(None, problem));
        }
        let mut operations = std::mem::take(&mut history.operations);
        operations.splice(..0, history.initial.drain(..));
        let failures = std::mem::take(&mut history.failures);
        let sites = std::mem::take(&mut history.sites);
        let recording = history.recording.take();
        let mut summary = TraceSummary {
            shows_peak: !history.lacks_peak,
            device: Some(device.to_string()),
            other_devices: names(&histories),
            notes: history.into_notes(),
            ..TraceSummary::new(format)
        };
        summary.report_failures(failures);
        Ok(Self {
            operations,
            sites,
            summary,
            recording,
        })
    }
}
