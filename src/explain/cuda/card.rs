//! Who holds a GPU's memory, worked out from a message of PyTorch's CUDA allocator.

use crate::explain::explanation::Explanation;
use crate::explain::format::Field;
use crate::explain::message::{MAX_SIZE, Message};

/// `None` is a figure that the message lacks.
pub(super) struct Card {
    pub(super) requested: Option<u64>,
    pub(super) capacity: Option<u64>,
    pub(super) free: Option<u64>,
    pub(super) allocated: Option<u64>,
    pub(super) unused: Option<u64>,
    /// A cap below the capacity.
    pub(super) limit: Option<u64>,
    /// This process's memory outside PyTorch's allocator.
    pub(super) outside: Option<u64>,
    /// The other processes' ids and memory, largest first.
    pub(super) others: Vec<(u64, u64)>,
    /// The listed process that is taken to be this one.
    pub(super) own_id: Option<u64>,
    /// In use, but the message does not say by whom.
    pub(super) unlisted: Option<u64>,
}

impl Card {
    pub(super) fn new(message: &Message) -> Self {
        let [capacity, free, allocated] =
            [Field::Capacity, Field::Free, Field::Allocated].map(|field| message.get(field));
        let unused = message
            .get(Field::Unused)
            .or_else(|| Some(message.get(Field::Reserved)?.saturating_sub(allocated?)));
        let held = allocated.map(|allocated| allocated + unused.unwrap_or(0));
        let used = capacity
            .zip(free)
            .map(|(capacity, free)| capacity.saturating_sub(free));
        let mut others = message.processes.clone();
        others.sort_by_key(|&(_, bytes)| std::cmp::Reverse(bytes));

        let (mut own, mut own_id) = (message.get(Field::ThisProcess), None);
        if let Some(held) = held.filter(|_| own.is_none()) {
            // A container has process ids of its own, so PyTorch does not know itself in the list.
            let fits_beside_them = used.is_some_and(|used| used >= total(&others) + held);
            let smallest_that_could_be = others
                .iter()
                .rposition(|&(_, bytes)| bytes + bytes / 100 >= held);
            if let Some(index) = smallest_that_could_be.filter(|_| !fits_beside_them) {
                let (id, bytes) = others.remove(index);
                (own_id, own) = (Some(id), Some(bytes));
            }
        }
        // The async backend prints the largest number there is for "no cap".
        let limit = message
            .get(Field::Limit)
            .filter(|&limit| limit < capacity.unwrap_or(MAX_SIZE));
        Self {
            requested: message.get(Field::Requested),
            capacity,
            free,
            allocated,
            unused,
            limit,
            outside: own
                .zip(held)
                .filter(|_| unused.is_some())
                .map(|(own, held)| own.saturating_sub(held)),
            unlisted: used
                .zip(own.or(held))
                .map(|(used, own)| used.saturating_sub(own + total(&others))),
            others,
            own_id,
        }
    }

    pub(super) fn others_bytes(&self) -> u64 {
        total(&self.others)
    }

    pub(super) fn describe(&self, explanation: &mut Explanation) {
        explanation.request(self.requested);
        explanation.part("allocated_bytes", "live tensors", self.allocated);
        explanation.part("unused_bytes", "held by PyTorch, unused", self.unused);
        explanation.figure(
            "reserved_bytes",
            self.allocated
                .zip(self.unused)
                .map(|(live, unused)| live + unused),
        );
        explanation.part("other_bytes", "this process, outside PyTorch", self.outside);
        explanation.part(
            "other_processes_bytes",
            "other processes",
            Some(self.others_bytes()).filter(|&bytes| bytes > 0),
        );
        // Less than this is the rounding of the other figures.
        let is_notable = |&bytes: &u64| bytes > self.capacity.unwrap_or(0) / 200;
        explanation.part(
            "unlisted_bytes",
            "not named in the message",
            self.unlisted.filter(is_notable),
        );
        explanation.part("free_bytes", "free", self.free);
        explanation.bound("capacity_bytes", "capacity", self.capacity);
        explanation.bound("limit_bytes", "allowed to this process", self.limit);
    }
}

fn total(processes: &[(u64, u64)]) -> u64 {
    processes
        .iter()
        .fold(0, |sum, (_, bytes)| (sum + bytes).min(MAX_SIZE))
}
