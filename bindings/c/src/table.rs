//! The objects that C holds handles to.
//!
//! A handle's id names a kind, a shard, a slot, and the slot's generation, so no id is
//! given out twice. No lock is held while an object is used or dropped, which may run a callback.
//!
//! Each slot's generation starts at a random number, so that two copies of the library in one
//! process refuse each other's ids.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use allocconf::sync::{Mutex, MutexGuard, lock};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::status::{Failure, Result, Status};

const SLOT_BITS: u32 = 24;
const GENERATION_BITS: u32 = 30;
const SHARD_BITS: u32 = 6;
const SHARDS: usize = 1 << SHARD_BITS;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Sources = 1,
    Config,
    Diagnostics,
    Allocator,
    Queue,
    Buffer,
    Host,
    Registry,
}

impl Kind {
    fn name(number: u64) -> Option<&'static str> {
        let names = [
            "sources",
            "config",
            "diagnostics",
            "allocator",
            "queue",
            "buffer",
            "host allocator",
            "registry",
        ];
        names.get(number.checked_sub(1)? as usize).copied()
    }
}

#[derive(Clone, Copy)]
struct Id {
    kind: u64,
    shard: usize,
    generation: u32,
    slot: u32,
}

impl Id {
    #[inline]
    fn pack(self) -> u64 {
        let high = self.kind << SHARD_BITS | self.shard as u64;
        (high << GENERATION_BITS | u64::from(self.generation)) << SLOT_BITS | u64::from(self.slot)
    }

    #[inline]
    fn unpack(id: u64) -> Self {
        let field = |shift: u32, bits: u32| (id >> shift) & ((1 << bits) - 1);
        Self {
            kind: id >> (SLOT_BITS + GENERATION_BITS + SHARD_BITS),
            shard: field(SLOT_BITS + GENERATION_BITS, SHARD_BITS) as usize,
            generation: field(SLOT_BITS, GENERATION_BITS) as u32,
            slot: field(0, SLOT_BITS) as u32,
        }
    }
}

pub(crate) struct Table<T> {
    kind: Kind,
    shards: [Aligned<T>; SHARDS],
    next_shard: AtomicUsize,
}

/// Keeps two shards off one cache line.
#[repr(align(128))]
struct Aligned<T>(Mutex<Shard<T>>);

struct Shard<T> {
    slots: Vec<Slot<T>>,
    free_slots: Vec<u32>,
    /// An object with an address lives in that address's shard, so one lock covers its id and its address.
    by_address: FxHashMap<NonZeroUsize, u32>,
}

struct Slot<T> {
    generation: u32,
    address: Option<NonZeroUsize>,
    object: Option<Arc<T>>,
}

impl<T> Table<T> {
    pub(crate) const fn new(kind: Kind) -> Self {
        Self {
            kind,
            shards: [const { Aligned(Mutex::new(Shard::new())) }; SHARDS],
            next_shard: AtomicUsize::new(0),
        }
    }

    pub(crate) fn insert(&self, object: T) -> Result<u64> {
        self.insert_in(self.next_shard.fetch_add(1, Relaxed) % SHARDS, None, object)
    }

    /// Adds an object that can also be found by `address`, which no other in the table has.
    pub(crate) fn insert_at(&self, address: NonZeroUsize, object: T) -> Result<u64> {
        self.insert_in(shard_of(address), Some(address), object)
    }

    fn insert_in(&self, index: usize, address: Option<NonZeroUsize>, object: T) -> Result<u64> {
        let object = Arc::new(object);
        let mut shard = self.shard(index);
        let Some(slot) = shard.free_slot() else {
            return Err(Status::OutOfMemory.error("too many handles are alive"));
        };
        if let Some(address) = address {
            shard.by_address.insert(address, slot);
        }
        let place = &mut shard.slots[slot as usize];
        (place.address, place.object) = (address, Some(object));
        Ok(self.id(index, slot, place))
    }

    #[inline]
    pub(crate) fn get(&self, id: u64) -> Result<Arc<T>> {
        self.with(id, Arc::clone)
    }

    /// Reads an object under its shard's lock, which saves counting a reference. `read` must be
    /// brief, and must neither use a table nor run a callback.
    #[inline]
    pub(crate) fn with<R>(&self, id: u64, read: impl FnOnce(&Arc<T>) -> R) -> Result<R> {
        let id = self.check_kind(id)?;
        let shard = self.shard(id.shard);
        shard.object(id).map(read).ok_or_else(|| self.stale())
    }

    /// Removes a handle, unless it is zero. The object lives on until the calls that are using it return.
    #[inline]
    pub(crate) fn destroy(&self, id: u64) -> Result {
        self.remove_if(id, |_| Ok(())).map(drop)
    }

    /// As [`destroy`](Self::destroy), if `allow` succeeds, and gives the object. `allow`
    /// runs under the shard's lock, so the rules of [`with`](Self::with) apply to it.
    #[inline]
    pub(crate) fn remove_if(
        &self,
        id: u64,
        allow: impl FnOnce(&T) -> Result,
    ) -> Result<Option<Arc<T>>> {
        if id == 0 {
            return Ok(None);
        }
        let id = self.check_kind(id)?;
        let mut shard = self.shard(id.shard);
        allow(shard.object(id).ok_or_else(|| self.stale())?)?;
        Ok(shard.remove(id.slot))
    }

    pub(crate) fn id_at(&self, address: NonZeroUsize) -> Option<u64> {
        let index = shard_of(address);
        let shard = self.shard(index);
        let slot = *shard.by_address.get(&address)?;
        Some(self.id(index, slot, &shard.slots[slot as usize]))
    }

    pub(crate) fn remove_at(&self, address: NonZeroUsize) -> Option<Arc<T>> {
        let mut shard = self.shard(shard_of(address));
        let slot = *shard.by_address.get(&address)?;
        shard.remove(slot)
    }

    #[inline]
    fn shard(&self, index: usize) -> MutexGuard<'_, Shard<T>> {
        lock(&self.shards[index].0)
    }

    fn id(&self, shard: usize, slot: u32, place: &Slot<T>) -> u64 {
        let id = Id {
            kind: self.kind as u64,
            shard,
            generation: place.generation,
            slot,
        };
        id.pack()
    }

    #[inline]
    fn check_kind(&self, id: u64) -> Result<Id> {
        match Id::unpack(id) {
            id if id.kind == self.kind as u64 => Ok(id),
            _ => Err(self.wrong_kind(id)),
        }
    }

    fn name(&self) -> &'static str {
        Kind::name(self.kind as u64).unwrap_or_default()
    }

    #[cold]
    fn wrong_kind(&self, id: u64) -> Failure {
        let name = self.name();
        match Kind::name(Id::unpack(id).kind) {
            _ if id == 0 => Status::NullArgument.error(format!("the {name} handle is zero")),
            Some(other) => Status::WrongHandle.error(format!(
                "this {other} handle is not the {name} that is needed"
            )),
            None => self.stale(),
        }
    }

    #[cold]
    fn stale(&self) -> Failure {
        let name = self.name();
        Status::StaleHandle.error(format!(
            "the {name} handle was destroyed or freed, or was never given out"
        ))
    }
}

impl<T> Shard<T> {
    const fn new() -> Self {
        Self {
            slots: Vec::new(),
            free_slots: Vec::new(),
            by_address: FxHashMap::with_hasher(FxBuildHasher),
        }
    }

    #[inline]
    fn object(&self, id: Id) -> Option<&Arc<T>> {
        let slot = self.slots.get(id.slot as usize)?;
        (slot.object.as_ref()).filter(|_| slot.generation == id.generation)
    }

    fn free_slot(&mut self) -> Option<u32> {
        self.free_slots.pop().or_else(|| {
            let slot = Some(self.slots.len() as u32).filter(|&slot| slot < 1 << SLOT_BITS)?;
            self.slots.push(Slot {
                generation: first_generation(),
                address: None,
                object: None,
            });
            Some(slot)
        })
    }

    fn remove(&mut self, slot: u32) -> Option<Arc<T>> {
        let place = &mut self.slots[slot as usize];
        if let Some(address) = place.address.take() {
            self.by_address.remove(&address);
        }
        place.generation += 1;
        // A slot that has used up its generations is retired, so that an old id never comes back.
        if place.generation < 1 << GENERATION_BITS {
            self.free_slots.push(slot);
        }
        place.object.take()
    }
}

/// A random number in the lower half of the range, so that a slot can be reused often.
#[cold]
fn first_generation() -> u32 {
    RandomState::new().hash_one(()) as u32 % (1 << (GENERATION_BITS - 1))
}

#[inline]
fn shard_of(address: NonZeroUsize) -> usize {
    ((address.get() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SHARD_BITS))
        as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_copy_of_the_library_refuses_an_id() {
        let tables = [(); 2].map(|()| Table::new(Kind::Queue));
        let [first, second] = tables
            .each_ref()
            .map(|table| table.insert(()).ok().unwrap());
        assert!(tables[0].get(second).is_err() && tables[1].get(first).is_err());
    }

    #[test]
    fn a_slot_retires_before_its_generation_wraps() {
        let table = Table::new(Kind::Buffer);
        let address = NonZeroUsize::MIN;
        let cycle = || {
            let id = table.insert_at(address, ()).ok().unwrap();
            assert!(table.destroy(id).is_ok() && table.get(id).is_err());
            Id::unpack(id)
        };
        let first = cycle();
        assert_eq!(
            (cycle().slot, cycle().generation),
            (first.slot, first.generation + 2)
        );
        table.shard(first.shard).slots[0].generation = (1 << GENERATION_BITS) - 1;
        assert_eq!(cycle().slot, first.slot);
        assert_ne!(cycle().slot, first.slot);
    }
}
