//! Random requests, frees, resizes and failures on every allocator, with the contents checked.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;

use allocconf::cpu::allocator_api2::vec::Vec as VecIn;
use allocconf::cpu::{Bfc, Pool, ProcessState, Tracking};
use proptest::prelude::{Just, Strategy, any};
use proptest::sample::Index;
use proptest::{collection::vec, option, prop_oneof, proptest};

use crate::backing::Backing;
use crate::support::seeded;
use crate::*;

/// Which addresses are in use, kept apart from the allocator.
#[derive(Default)]
struct Model(Mutex<BTreeMap<usize, usize>>);

impl Model {
    fn add(&self, block: &Block<'_>) {
        assert!(block.len() >= block.layout.size());
        assert_eq!(block.address() % block.layout.align(), 0);
        let (start, end) = (block.address(), block.address() + block.len());
        if start < end {
            let mut ends = self.0.lock().unwrap();
            let below = ends.range(..end).next_back();
            assert!(
                below.is_none_or(|(_, &other_end)| other_end <= start),
                "overlap"
            );
            ends.insert(start, end);
        }
    }

    fn remove(&self, block: &Block<'_>) {
        if block.len() > 0 {
            self.0.lock().unwrap().remove(&block.address());
        }
    }
}

#[derive(Clone, Debug)]
enum Operation {
    Allocate(Layout),
    Free(Index),
    Resize(Index, Layout),
    EmptyCache,
    /// The backing allocator refuses this many of its next requests.
    FailRequests(usize),
    /// The backing allocator grants this many more bytes, or any number.
    LimitBacking(Option<usize>),
}

fn layouts() -> impl Strategy<Value = Layout> {
    let size = prop_oneof![
        1 => Just(0),
        7 => (0..6).prop_map(|shift| 64_usize << shift),
        12 => (0..300_000_usize, 0..16).prop_map(|(size, shift)| size >> shift),
    ];
    (size, prop_oneof![4 => 0..7_u32, 1 => 0..18_u32])
        .prop_map(|(size, bits)| Layout::from_size_align(size, 1_usize << bits).unwrap())
}

fn operations(max_count: usize) -> impl Strategy<Value = Vec<Operation>> {
    let operation = prop_oneof![
        46 => layouts().prop_map(Operation::Allocate),
        39 => any::<Index>().prop_map(Operation::Free),
        11 => (any::<Index>(), layouts()).prop_map(|(index, new)| Operation::Resize(index, new)),
        1 => Just(Operation::EmptyCache),
        2 => (1..3_usize).prop_map(Operation::FailRequests),
        1 => option::weighted(0.3, 0..5000_usize).prop_map(Operation::LimitBacking),
    ];
    vec(operation, 0..max_count)
}

/// One thread's allocations, each filled with a byte of its own.
struct Driver<'a> {
    allocator: &'a dyn CpuAllocator,
    backing: &'a Backing,
    model: &'a Model,
    live: Vec<(Block<'a>, u8)>,
    next_fill: u8,
    refusals: u64,
}

impl<'a> Driver<'a> {
    fn new(allocator: &'a dyn CpuAllocator, backing: &'a Backing, model: &'a Model) -> Self {
        Self {
            allocator,
            backing,
            model,
            live: Vec::new(),
            next_fill: 0,
            refusals: 0,
        }
    }

    fn apply(&mut self, operation: &Operation) {
        let count = self.live.len();
        match *operation {
            Operation::Allocate(new) => match try_block(self.allocator, new.size(), new.align()) {
                Ok(block) => self.keep(block),
                Err(_) => self.refusals += 1,
            },
            Operation::Free(_) | Operation::Resize(..) if count == 0 => {}
            Operation::Free(index) => drop(self.take(index.index(count))),
            Operation::Resize(index, new) => self.resize(index.index(count), new),
            Operation::EmptyCache => drop(self.allocator.empty_cache()),
            Operation::FailRequests(requests) => self.backing.state().refusals = requests,
            Operation::LimitBacking(room) => {
                let state = &mut *self.backing.state();
                state.capacity = room.map(|room| state.held_bytes() + room);
            }
        }
    }

    fn keep(&mut self, block: Block<'a>) {
        self.model.add(&block);
        let byte = self.next_fill;
        self.next_fill = byte.wrapping_add(1);
        // SAFETY: all of the block is ours.
        unsafe { block.start().write_bytes(byte, block.len()) };
        self.live.push((block, byte));
    }

    fn take(&mut self, index: usize) -> (Block<'a>, u8) {
        let (block, byte) = self.live.swap_remove(index);
        assert_filled(&block, block.len(), byte);
        self.model.remove(&block);
        (block, byte)
    }

    fn resize(&mut self, index: usize, new: Layout) {
        let (mut block, byte) = self.take(index);
        let (start, old) = (block.memory.cast(), block.layout);
        // SAFETY: the block is live, and each call is given sizes in the order that it needs.
        let moved = unsafe {
            if new.size() >= old.size() {
                self.allocator.grow(start, old, new)
            } else {
                self.allocator.shrink(start, old, new)
            }
        };
        match moved {
            Ok(memory) => (block.memory, block.layout) = (memory, new),
            Err(_) => self.refusals += 1,
        }
        assert_filled(&block, old.size().min(block.layout.size()), byte);
        self.keep(block);
    }

    fn finish(mut self) {
        while !self.live.is_empty() {
            self.take(0);
        }
    }
}

fn assert_filled(block: &Block<'_>, length: usize, byte: u8) {
    // SAFETY: these bytes were written, or copied from ones that were.
    let bytes = unsafe { std::slice::from_raw_parts(block.start(), length) };
    let is_filled = length == 0 || bytes[0] == byte && bytes[1..] == bytes[..length - 1];
    assert!(is_filled, "the contents changed");
}

fn assert_empties(allocator: &dyn CpuAllocator) {
    allocator.empty_cache();
    let stats = allocator.stats();
    let left = [
        stats.live_allocations,
        stats.requested_bytes,
        stats.allocated_bytes,
        stats.reserved_bytes,
    ];
    assert_eq!(left, [Some(0); 4]);
    assert_eq!(stats.heaps_created, stats.heaps_released);
    assert!(
        allocator
            .tracker()
            .is_none_or(|tracker| tracker.live().is_empty())
    );
}

/// Calls `test` with each kind of allocator, over a backing of its own.
fn for_each_allocator(test: impl Fn(&(dyn CpuAllocator + Sync), &Backing)) {
    for table in ["bfc_mem_limit_mb = 1", "bfc_mem_limit_mb = 7", ""] {
        let backing = Backing::default();
        test(&Bfc::with_backing(&config(table), &backing), &backing);
        test(
            &Tracking::new(Bfc::with_backing(&config(table), &backing)),
            &backing,
        );
    }
    for table in [
        "",
        "pool_rounding = 'power-of-two'",
        "pool_cached_blocks = 0",
        "pool_cached_mb = 1",
    ] {
        let backing = Backing::default();
        test(&Pool::with_backing(&config(table), &backing), &backing);
        test(
            &Tracking::new(Pool::with_backing(&config(table), &backing)),
            &backing,
        );
    }
}

#[test]
fn the_statistics_match_the_model_while_the_backing_fails_now_and_then() {
    let refusals = Cell::new(0);
    proptest!(seeded(8), |(operations in operations(600))| {
        for_each_allocator(|allocator, backing| {
            let model = Model::default();
            let mut driver = Driver::new(allocator, backing, &model);
            for operation in &operations {
                driver.apply(operation);
                assert_stats_match(&driver, backing);
            }
            refusals.set(refusals.get() + driver.refusals);
            driver.finish();
            assert_empties(allocator);
        });
    });
    assert!(refusals.get() > 0, "no failure was exercised");
}

fn assert_stats_match(driver: &Driver<'_>, backing: &Backing) {
    let stats = driver.allocator.stats();
    let blocks = || {
        driver
            .live
            .iter()
            .map(|(block, _)| block)
            .filter(|block| block.len() > 0)
    };
    let sum = |size: fn(&Block<'_>) -> usize| Some(blocks().map(size).sum::<usize>() as u64);
    assert_eq!(stats.live_allocations, sum(|_| 1));
    assert_eq!(stats.requested_bytes, sum(|block| block.layout.size()));
    assert_eq!(
        stats.reserved_bytes,
        Some(backing.state().held_bytes() as u64)
    );
    assert_eq!(stats.out_of_memory_errors, Some(driver.refusals));
    assert!(sum(|block| block.len()) <= stats.allocated_bytes);
    assert!(stats.allocated_bytes <= stats.reserved_bytes);
    assert!(stats.peak_reserved_bytes <= stats.limit_bytes.or(Some(u64::MAX)));
    if let Some(newest) = blocks().next_back() {
        assert!(backing.state().covers(newest.address(), newest.len()));
    }
    if let Some(tracker) = driver.allocator.tracker() {
        assert_eq!(Some(tracker.totals().live_bytes), sum(|block| block.len()));
    }
}

fn drive_in_threads(
    allocator: &(dyn CpuAllocator + Sync),
    backing: &Backing,
    threads: &[Vec<Operation>],
) {
    let model = &Model::default();
    std::thread::scope(|scope| {
        for operations in threads {
            scope.spawn(move || {
                let mut driver = Driver::new(allocator, backing, model);
                for batch in operations.chunks(50) {
                    batch.iter().for_each(|operation| driver.apply(operation));
                    std::thread::yield_now();
                }
                driver.finish();
            });
        }
    });
    assert_empties(allocator);
}

const NODE_TABLES: [&str; 4] = [
    "",
    "numa = true\ntrack_allocations = true\npool_rounding = 'power-of-two'",
    "use_bfc = true\ntrack_allocations = true",
    "use_bfc = true\nnuma = true\nbfc_mem_limit_mb = 17592186044415",
];

#[test]
fn threads_never_share_a_byte() {
    proptest!(seeded(2), |(threads in vec(operations(500), 4))| {
        for_each_allocator(|allocator, backing| drive_in_threads(allocator, backing, &threads));
        for table in NODE_TABLES {
            let allocator = ProcessState::new(&config(table)).allocator(0);
            drive_in_threads(&allocator, &Backing::default(), &threads);
        }
    });
}

#[test]
fn extreme_layouts_are_served_or_refused_and_leave_the_allocator_usable() {
    const MAX_SIZE: usize = isize::MAX as usize;
    for table in NODE_TABLES {
        let allocator = ProcessState::new(&config(table)).allocator(0);
        for (size, align) in [(MAX_SIZE, 1), (MAX_SIZE - 255, 256), (MAX_SIZE / 2 + 2, 1)] {
            assert_eq!(
                refusal(&allocator, size, align).requested_bytes,
                size as u64
            );
        }
        for (size, align) in [(0, 1), (0, MAX_SIZE + 1), (1, 16 * MIB), (3 * MIB, 4 * MIB)] {
            let block = try_block(&allocator, size, align).unwrap();
            Model::default().add(&block);
            // SAFETY: all of the block is ours.
            unsafe { block.start().write_bytes(1, size) };
        }
        assert_eq!(allocator.stats().allocations, Some(2));
        assert_empties(&allocator);
    }
}

#[test]
fn an_alignment_past_the_address_space_is_refused() {
    const ALIGN: usize = 1 << (usize::BITS - 2);
    for table in NODE_TABLES {
        let allocator = ProcessState::new(&config(table)).allocator(0);
        for size in [1, ALIGN] {
            assert_eq!(refusal(&allocator, size, ALIGN).alignment, ALIGN as u64);
        }
        assert_empties(&allocator);
    }
}

#[test]
fn a_vec_lives_in_each_allocator_and_outlives_its_state() {
    for table in NODE_TABLES {
        let allocator = ProcessState::new(&config(table)).allocator(0);
        let mut numbers = VecIn::new_in(allocator.clone());
        (0..10_000_u64).for_each(|number| numbers.push(number));
        numbers.truncate(100);
        numbers.shrink_to_fit();
        assert!(numbers.try_reserve(1 << 58).is_err());
        let sum = std::thread::spawn(move || numbers.iter().sum::<u64>());
        assert_eq!(sum.join().unwrap(), 4950);
        assert_empties(&allocator);
    }
}
