//! Buffer objects, and the cache that keeps them while their ranges are free.

use std::ops::Range;
use std::sync::Arc;

use super::pool::PoolId;
use super::state_slot::StateSlot;
use super::uses::Uses;
use crate::allocators::device::DeviceBuffer;
use crate::allocators::range::BlockId;
use crate::sync::Mutex;

/// Where an object lies: two objects with one key are interchangeable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ObjectKey {
    /// The heap's slot.
    pub(super) heap: u32,
    pub(super) offset: u64,
    pub(super) length: u64,
}

/// How a handle's bytes lie in its buffer object.
#[derive(Clone, Copy)]
pub(super) enum ObjectKind {
    /// The object covers just them. `entry` is its slot in its heap's list of objects.
    Own { entry: usize },
    /// The object covers the whole heap, and other handles share it.
    Range,
    /// They are the first bytes of the stitched view with this index.
    View { index: usize },
}

/// A device's buffer object with its bookkeeping. It moves between a handle and the cache, so
/// neither needs a reference count.
#[repr(C)] // Keeps the fields that every request touches together.
pub(super) struct Object {
    pub(super) key: ObjectKey,
    /// The bytes that it takes in the heap.
    pub(super) size: u64,
    /// The block that it holds, and the length asked for, while it is handed out.
    pub(super) block: BlockId,
    pub(super) requested: u64,
    pub(super) pool: PoolId,
    /// The free list that it goes to when freed, if any.
    pub(super) size_class: Option<u8>,
    /// The allocator's count of allocations when it was last freed.
    pub(super) freed_at: u64,
    pub(super) next_in_bucket: Option<Box<Object>>,
    pub(super) state_slot: &'static StateSlot,
    pub(super) kind: ObjectKind,
    /// The lock also orders CPU copies.
    pub(super) uses: Mutex<Uses>,
    pub(super) native: Arc<dyn DeviceBuffer>,
    pub(super) heap_id: u64,
}

impl Object {
    #[inline]
    pub(super) fn range(&self) -> Range<u64> {
        self.key.offset..self.key.offset + self.size
    }

    /// Where the handle's bytes start in the buffer object.
    #[inline]
    pub(super) fn offset_in_buffer(&self) -> u64 {
        match self.kind {
            ObjectKind::Range => self.key.offset,
            ObjectKind::Own { .. } | ObjectKind::View { .. } => 0,
        }
    }

    #[inline]
    pub(super) fn uses_mut(&mut self) -> &mut Uses {
        self.uses.get_mut()
    }
}

/// Idle objects by key, chained through the objects themselves so that caching allocates nothing.
/// An object stays here while its range is merged, split or allocated with another length.
pub(super) struct ObjectCache {
    buckets: Vec<Option<Box<Object>>>,
}

impl Default for ObjectCache {
    fn default() -> Self {
        Self {
            buckets: Vec::from([None]),
        }
    }
}

impl ObjectCache {
    #[inline]
    fn bucket(&mut self, key: ObjectKey) -> &mut Option<Box<Object>> {
        let mixed = (key.offset ^ key.length.rotate_left(24)).wrapping_add(key.heap.into());
        let hash = mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = (u128::from(hash) * self.buckets.len() as u128) >> 64;
        &mut self.buckets[index as usize]
    }

    #[inline]
    pub(super) fn insert(&mut self, mut object: Box<Object>) {
        let bucket = self.bucket(object.key);
        // The object's link is empty, so a swap does the job without a test for dropping.
        std::mem::swap(&mut object.next_in_bucket, bucket);
        std::mem::forget(bucket.replace(object));
    }

    #[inline]
    pub(super) fn remove(&mut self, key: ObjectKey) -> Option<Box<Object>> {
        let mut link = self.bucket(key);
        while link.as_ref()?.key != key {
            link = &mut link.as_mut()?.next_in_bucket;
        }
        let mut object = link.take()?;
        std::mem::swap(link, &mut object.next_in_bucket);
        Some(object)
    }

    /// Grows the table so that chains stay short for up to `objects` entries.
    pub(super) fn reserve(&mut self, objects: usize) {
        if self.buckets.len() < objects {
            let cached = self.take_all();
            self.buckets.resize_with((4 * objects).max(2048), || None);
            cached.into_iter().for_each(|object| self.insert(object));
        }
    }

    #[expect(clippy::vec_box, reason = "objects keep their address for life")]
    pub(super) fn take_all(&mut self) -> Vec<Box<Object>> {
        let mut all = Vec::new();
        for bucket in &mut self.buckets {
            while let Some(mut object) = bucket.take() {
                *bucket = object.next_in_bucket.take();
                all.push(object);
            }
        }
        all
    }
}
