//! Residency sets, which keep heaps wired up to a limit.
//!
//! When macOS evicts part of a set, it wires the whole set again. So, as in MLX, the heaps are
//! spread over many small sets.

use std::collections::BTreeSet;
use std::sync::Arc;

use objc2::rc::Retained;
use objc2::runtime::{NSObjectProtocol, ProtocolObject};
use objc2::{Message, sel};
use objc2_metal::{
    MTLAllocation, MTLDevice, MTLGPUFamily, MTLResidencySet, MTLResidencySetDescriptor,
};
use slab::Slab;

use super::autorelease::{Pooled, with_pool};
use crate::allocators::device::DeviceError;
use crate::sync::{Mutex, lock};

type RawSet = Retained<ProtocolObject<dyn MTLResidencySet>>;

/// A queue or a command buffer takes 32 sets, and one of those is kept for the mappable heaps.
const MAX_WIRED_SETS: usize = 31;
/// A set holds 5% of the working set, but no less than this.
const MIN_SET_BYTES: u64 = 64 << 20;

/// The sets of one device.
pub(super) struct Residency(Mutex<State>);

struct State {
    device: Pooled<Retained<ProtocolObject<dyn MTLDevice>>>,
    set_bytes: u64,
    limit: u64,
    /// Sets are never removed, since a runtime may have added them to its queues.
    sets: Vec<WiredSet>,
    /// Every mappable heap. Binding a sparse buffer is not documented to make its heaps resident,
    /// so command buffers use this set. It wires nothing, since its residency is never requested.
    mappable_set: Option<Pooled<RawSet>>,
    members: Slab<Member>,
    /// The size and key of each member that is in no wired set.
    unwired: BTreeSet<(u64, usize)>,
}

// SAFETY: these Metal objects belong to no thread, and the lock orders the messages to them.
unsafe impl Send for State {}

struct WiredSet {
    raw: Pooled<RawSet>,
    bytes: u64,
    needs_commit: bool,
}

struct Member {
    raw: Retained<ProtocolObject<dyn MTLAllocation>>,
    bytes: u64,
    set: Option<usize>,
    is_mappable: bool,
}

/// A heap's place in the sets. It must be dropped before the heap is released.
pub(super) struct Membership {
    residency: Arc<Residency>,
    key: usize,
}

impl Residency {
    /// `None` before macOS 15. Asking for the family Metal 3 also rules out virtual Macs.
    pub(super) fn new(device: &ProtocolObject<dyn MTLDevice>) -> Option<Self> {
        let is_supported = device.respondsToSelector(sel!(newResidencySetWithDescriptor:error:))
            && device.supportsFamily(MTLGPUFamily::Metal3);
        is_supported.then(|| {
            Self(Mutex::new(State {
                device: Pooled::new(device.retain()),
                set_bytes: (device.recommendedMaxWorkingSetSize() / 20).max(MIN_SET_BYTES),
                limit: 0,
                sets: Vec::new(),
                mappable_set: None,
                members: Slab::new(),
                unwired: BTreeSet::new(),
            }))
        })
    }

    /// Tracks a heap or a plain buffer, and wires it if it fits under the limit.
    pub(super) fn add(
        self: &Arc<Self>,
        raw: &ProtocolObject<dyn MTLAllocation>,
        bytes: u64,
        is_mappable: bool,
    ) -> Result<Membership, DeviceError> {
        let mut state = lock(&self.0);
        if is_mappable {
            let set = match state.mappable_set.take() {
                Some(set) => set,
                None => state.new_set()?,
            };
            set.addAllocation(raw);
            set.commit();
            state.mappable_set = Some(set);
        }
        let key = state.members.insert(Member {
            raw: raw.retain(),
            bytes,
            set: None,
            is_mappable,
        });
        state.unwired.insert((bytes, key));
        state.fill_and_commit();
        let residency = Arc::clone(self);
        Ok(Membership { residency, key })
    }

    /// Wires and unwires the existing heaps to suit a new limit.
    pub(super) fn set_limit(&self, limit: u64) -> Result<(), DeviceError> {
        with_pool(|| {
            let mut state = lock(&self.0);
            // The first set takes whatever a later refusal leaves without one.
            if limit > 0 && state.sets.is_empty() {
                state.add_set()?;
            }
            state.limit = limit;
            let keys: Vec<_> = state.members.iter().map(|(key, _)| key).collect();
            for key in keys.into_iter().rev() {
                if state.wired_bytes() > limit {
                    state.unwire(key);
                }
            }
            state.fill_and_commit();
            Ok(())
        })
    }

    pub(super) fn wired_bytes(&self) -> u64 {
        lock(&self.0).wired_bytes()
    }

    /// Calls `visit` on each set, while no other thread changes it.
    pub(super) fn for_each_set(&self, visit: impl FnMut(&RawSet)) {
        let state = lock(&self.0);
        let wired = state.sets.iter().map(|set| &*set.raw);
        wired.chain(state.mappable_set.as_deref()).for_each(visit);
    }
}

impl State {
    fn wired_bytes(&self) -> u64 {
        self.sets.iter().map(|set| set.bytes).sum()
    }

    fn new_set(&self) -> Result<Pooled<RawSet>, DeviceError> {
        let descriptor = MTLResidencySetDescriptor::new();
        let set = self.device.newResidencySetWithDescriptor_error(&descriptor);
        set.map(Pooled::new)
            .map_err(|error| DeviceError::new(format!("Metal refused a residency set: {error}")))
    }

    fn add_set(&mut self) -> Result<usize, DeviceError> {
        let raw = self.new_set()?;
        // The request stands, and covers whatever is committed to the set later.
        raw.requestResidency();
        self.sets.push(WiredSet {
            raw,
            bytes: 0,
            needs_commit: false,
        });
        Ok(self.sets.len() - 1)
    }

    /// The first set with room, or else a new one, or else the emptiest. A heap that is too large
    /// for any set gets one of its own.
    fn choose_set(&mut self, bytes: u64) -> Option<usize> {
        let has_room = |set: &WiredSet| set.bytes == 0 || set.bytes + bytes <= self.set_bytes;
        let may_add = self.sets.len() < MAX_WIRED_SETS;
        (self.sets.iter().position(has_room))
            .or_else(|| may_add.then(|| self.add_set().ok())?)
            .or_else(|| (0..self.sets.len()).min_by_key(|&index| self.sets[index].bytes))
    }

    /// Wires the members that fit under the limit, largest first, and commits each changed set.
    fn fill_and_commit(&mut self) {
        loop {
            let room = self.limit.saturating_sub(self.wired_bytes());
            let Some(&(bytes, key)) = self.unwired.range(..=(room, usize::MAX)).next_back() else {
                break;
            };
            let Some(index) = self.choose_set(bytes) else {
                break;
            };
            let (member, set) = (&mut self.members[key], &mut self.sets[index]);
            set.raw.addAllocation(&member.raw);
            set.bytes += bytes;
            set.needs_commit = true;
            member.set = Some(index);
            self.unwired.remove(&(bytes, key));
        }
        for set in &mut self.sets {
            if std::mem::take(&mut set.needs_commit) {
                set.raw.commit();
            }
        }
    }

    fn unwire(&mut self, key: usize) {
        let member = &mut self.members[key];
        if let Some(index) = member.set.take() {
            let set = &mut self.sets[index];
            set.raw.removeAllocation(&member.raw);
            set.bytes -= member.bytes;
            set.needs_commit = true;
            self.unwired.insert((member.bytes, key));
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        with_pool(|| {
            let mut state = lock(&self.residency.0);
            state.unwire(self.key);
            let member = state.members.remove(self.key);
            state.unwired.remove(&(member.bytes, self.key));
            state.fill_and_commit();
            if let Some(set) = state.mappable_set.as_ref().filter(|_| member.is_mappable) {
                set.removeAllocation(&member.raw);
                set.commit();
            }
        });
    }
}

impl Drop for WiredSet {
    fn drop(&mut self) {
        with_pool(|| self.raw.endResidency());
    }
}
