//! Reads the Chrome trace that `torch.profiler` exports.

mod events;
mod memory_event;

use std::collections::HashMap;

use self::events::{Event, Events};
use self::memory_event::MemoryEvent;
use super::history::{Histories, History, Import};
use super::input::Content;
use super::{TraceDevice, TraceError, TraceFormat};
use crate::diagnostic::text::quoted;
use crate::settings::flag::human_bytes;

const MPS_NOT_PROFILED: &str =
    "the profiler sees no memory on MPS, so record such a run with `allocconf record`";

/// On the CPU there is about one allocation for each tensor created. At this many tensors for
/// each allocation, the tensors must be on another device.
const CREATIONS_PER_ALLOCATION_LIMIT: u64 = 16;
/// Python's numbers become host tensors of this size, wherever the model runs.
const SCALAR_BYTES: u64 = 8;

/// The parts of a profile that are kept.
#[derive(Default)]
struct Profile {
    memory: Vec<MemoryEvent>,
    /// The number of events named `[memory]` that hold no figures.
    empty_events: u64,
    /// The first operator for which PyTorch has only an MPS kernel.
    mps_operator: Option<String>,
    /// Calls that create a tensor, each of which allocates unless the tensor is empty.
    creations: u64,
}

pub(super) fn read(
    content: Content<'_>,
    wanted: Option<TraceDevice>,
) -> Result<Import, TraceError> {
    let mut profile = Profile::default();
    let mut events = Events::new(content);
    events.for_each(|event| profile.add(&event))?;
    if !events.found_list {
        let problem = "this JSON has no `traceEvents` list; \
                       write a profile with `export_chrome_trace`";
        return Err(TraceError::new(None, problem));
    }
    profile.check_has_wanted_memory(wanted)?;

    // The sort is stable, so each device keeps the file's order where times are equal.
    profile
        .memory
        .sort_by_key(|event| (event.device, event.time));
    let devices = profile.memory.chunk_by(|a, b| a.device == b.device);
    let histories: Histories = devices
        .map(|events| (events[0].device, history(events)))
        .collect();
    let mut import = Import::choose(TraceFormat::TorchProfiler, histories, wanted)?;
    if let count @ 1.. = profile.empty_events {
        let note = format!("events named `[memory]` that hold no figures, skipped: {count}");
        import.summary.notes.push(note);
    }
    Ok(import)
}

impl Profile {
    fn add(&mut self, event: &Event<'_>) -> Result<(), TraceError> {
        let fail = |problem: &str| {
            TraceError::new(Some(event.line), format!("this memory event {problem}"))
        };
        match event.name {
            b"[memory]" => match MemoryEvent::parse(event.json).map_err(|e| fail(&e))? {
                None => self.empty_events += 1,
                Some(MemoryEvent { bytes: 0, .. }) => {}
                Some(MemoryEvent { address: None, .. }) => {
                    return Err(fail(
                        "has no `Addr` to pair it by; profile with a newer PyTorch",
                    ));
                }
                Some(event) => self.memory.push(event),
            },
            b"[OutOfMemory]" => {
                let failure = MemoryEvent::parse(event.json).map_err(|e| fail(&e))?;
                self.memory.extend(failure.map(|event| MemoryEvent {
                    address: None,
                    ..event
                }));
            }
            b"aten::empty" | b"aten::empty_strided" => self.creations += 1,
            name if self.mps_operator.is_none() && is_mps_operator(name) => {
                self.mps_operator = Some(quoted(&String::from_utf8_lossy(name)));
            }
            _ => {}
        }
        Ok(())
    }

    /// Fails if the memory that the user wants is not in the profile.
    fn check_has_wanted_memory(&self, wanted: Option<TraceDevice>) -> Result<(), TraceError> {
        let has =
            |device: TraceDevice| self.memory.iter().any(|event| device.matches(event.device));
        let fail = |problem| Err(TraceError::new(None, problem));
        if wanted.is_some_and(|wanted| TraceDevice::MPS.matches(wanted)) && !has(TraceDevice::MPS) {
            return fail(format!(
                "this profile has no memory events for `mps`: {MPS_NOT_PROFILED}"
            ));
        }
        if self.memory.is_empty() {
            let advice = match self.mps_operator {
                Some(_) => format!("`profile_memory=True` will not help: {MPS_NOT_PROFILED}"),
                None => format!(
                    "pass `profile_memory=True` to `torch.profiler.profile` \
                     ({MPS_NOT_PROFILED})"
                ),
            };
            return fail(format!("this profile has no memory events; {advice}"));
        }
        let is_on_cpu = |event: &MemoryEvent| event.device == TraceDevice::CPU;
        if wanted.is_some() || !self.memory.iter().all(is_on_cpu) {
            return Ok(());
        }
        let is_tensor = |event: &&MemoryEvent| !event.is_free && event.bytes > SCALAR_BYTES;
        let allocations = self.memory.iter().filter(is_tensor).count() as u64;
        let evidence = match &self.mps_operator {
            Some(operator) => format!("the model ran on MPS (it calls {operator})"),
            None if self.creations >= CREATIONS_PER_ALLOCATION_LIMIT * allocations.max(1) => {
                format!(
                    "the model seems to have run elsewhere (tensors created: {}, allocations larger \
                 than a scalar: {allocations})",
                    self.creations
                )
            }
            None => return Ok(()),
        };
        let problem =
            format!("this profile holds only host allocations, and {evidence}; {MPS_NOT_PROFILED}");
        Err(TraceError::new(None, problem).with_readable_device(TraceDevice::CPU))
    }
}

/// Such as `aten::_mps_convolution` and `aten::_lstm_mps`, but not `aten::clamps` or a user's label.
fn is_mps_operator(name: &[u8]) -> bool {
    match name.strip_prefix(b"aten::") {
        Some(b"_copy_from" | b"_copy_from_and_resize" | b"max_pool2d_backward") => true,
        Some(name) => name.split(|&byte| byte == b'_').any(|word| word == b"mps"),
        None => false,
    }
}

/// The history of one device, from its events in order of time.
fn history(events: &[MemoryEvent]) -> History {
    let mut history = History::default();
    for instant in events.chunk_by(|a, b| a.time == b.time) {
        // Within one tick of the clock, a thread's free may be listed after another's reuse.
        let mut awaited_frees = HashMap::new();
        for event in instant {
            match event.address {
                None => history.out_of_memory(event.bytes, None),
                Some(address) if !event.is_free => {
                    let overwritten = history.allocate(address, event.bytes, None);
                    if let Some(lost) =
                        overwritten.and_then(|old| awaited_frees.insert(address, old))
                    {
                        history.overwritten.add(lost);
                    }
                }
                Some(address) if awaited_frees.get(&address) == Some(&event.bytes) => {
                    awaited_frees.remove(&address);
                }
                Some(address) if history.free(address).is_some() => {}
                Some(_) => history.unmatched.add(event.bytes),
            }
        }
        awaited_frees
            .into_values()
            .for_each(|bytes| history.overwritten.add(bytes));
    }
    let first = events.iter().find(|event| event.address.is_some());
    history.notes.extend(first.and_then(missing_memory_note));
    history
}

/// A note about the memory that was allocated before a device's first event.
fn missing_memory_note(first: &MemoryEvent) -> Option<String> {
    if first.device == TraceDevice::CPU {
        let note = "a profile leaves out what was allocated before it began, and all memory on MPS";
        return Some(note.into());
    }
    let before = match first.is_free {
        true => first.total_bytes.saturating_add(first.bytes),
        false => first.total_bytes.saturating_sub(first.bytes),
    };
    (before > 0).then(|| {
        format!(
            "{} was allocated before the profile began and is not replayed, so the job needs up \
             to that much more",
            human_bytes(before)
        )
    })
}
