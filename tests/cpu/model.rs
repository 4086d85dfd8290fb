//! Random requests, frees, resizes and failures on every allocator, with the contents checked.

use std::collections::BTreeMap;
use std::sync::Mutex;

use allocconf::cpu::allocator_api2::vec::Vec as VecIn;
use allocconf::cpu::{Bfc, Pool, ProcessState, Tracking};
use fastrand::Rng;

use crate::backing::Backing;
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

/// One thread's allocations, each filled with a byte of its own.
struct Driver<'a> {
    allocator: &'a dyn CpuAllocator,
    model: &'a Model,
    random: Rng,
    live: Vec<(Block<'a>, u8)>,
    refusals: u64,
}

impl<'a> Driver<'a> {
    fn new(allocator: &'a dyn CpuAllocator, model: &'a Model, seed: u64) -> Self {
        Self {
            allocator,
            model,
            random: Rng::with_seed(seed),
            live: Vec::new(),
            refusals: 0,
        }
    }

    fn layout(&mut self) -> Layout {
        let random = &mut self.random;
        let size = match random.u8(..20) {
            0 => 0,
            1..8 => 64 << random.u8(..6),
            _ => random.usize(..300_000) >> random.u8(..16),
        };
        let align_bits = if random.u8(..5) == 0 {
            random.u8(..18)
        } else {
            random.u8(..7)
        };
        Layout::from_size_align(size, 1 << align_bits).unwrap()
    }

    fn step(&mut self) {
        let index = self.random.usize(..self.live.len().max(1));
        match self.random.u8(..100) {
            0 => drop(self.allocator.empty_cache()),
            1..12 if !self.live.is_empty() => self.resize(index),
            12..54 if !self.live.is_empty() => drop(self.take(index)),
            _ => {
                let layout = self.layout();
                match try_block(self.allocator, layout.size(), layout.align()) {
                    Ok(block) => self.keep(block),
                    Err(_) => self.refusals += 1,
                }
            }
        }
    }

    fn keep(&mut self, block: Block<'a>) {
        self.model.add(&block);
        let byte = self.random.u8(..);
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

    fn resize(&mut self, index: usize) {
        let (mut block, byte) = self.take(index);
        let (start, old, new) = (block.memory.cast(), block.layout, self.layout());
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
fn the_books_match_the_model_while_the_backing_fails_now_and_then() {
    for seed in 0..3 {
        for_each_allocator(|allocator, backing| {
            let model = Model::default();
            let mut driver = Driver::new(allocator, &model, seed);
            for step in 0..800 {
                if step % 50 == 0 {
                    let books = &mut *backing.books();
                    books.refusals = driver.random.usize(..3);
                    books.capacity = (step % 200 == 0).then(|| books.held_bytes() + 5000);
                }
                driver.step();
                assert_books(&driver, backing);
            }
            assert!(driver.refusals > 0, "no failure was exercised");
            driver.finish();
            assert_empties(allocator);
        });
    }
}

fn assert_books(driver: &Driver<'_>, backing: &Backing) {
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
        Some(backing.books().held_bytes() as u64)
    );
    assert_eq!(stats.out_of_memory_errors, Some(driver.refusals));
    assert!(sum(|block| block.len()) <= stats.allocated_bytes);
    assert!(stats.allocated_bytes <= stats.reserved_bytes);
    assert!(stats.peak_reserved_bytes <= stats.limit_bytes.or(Some(u64::MAX)));
    if let Some(newest) = blocks().next_back() {
        assert!(backing.books().covers(newest.address(), newest.len()));
    }
    if let Some(tracker) = driver.allocator.tracker() {
        assert_eq!(Some(tracker.totals().live_bytes), sum(|block| block.len()));
    }
}

fn drive_from_four_threads(allocator: &(dyn CpuAllocator + Sync), meddle: impl Fn() + Sync) {
    let (model, meddle) = (&Model::default(), &meddle);
    std::thread::scope(|scope| {
        for seed in 0..4 {
            scope.spawn(move || {
                let mut driver = Driver::new(allocator, model, seed);
                for _ in 0..10 {
                    meddle();
                    (0..50).for_each(|_| driver.step());
                    std::thread::yield_now();
                }
                driver.finish();
            });
        }
    });
    assert_empties(allocator);
}

#[test]
fn threads_never_share_a_byte() {
    for_each_allocator(|allocator, backing| {
        drive_from_four_threads(allocator, || backing.books().refusals = 2);
    });
}

const NODE_TABLES: [&str; 4] = [
    "",
    "numa = true\ntrack_allocations = true\npool_rounding = 'power-of-two'",
    "use_bfc = true\ntrack_allocations = true",
    "use_bfc = true\nnuma = true\nbfc_mem_limit_mb = 17592186044415",
];

#[test]
fn threads_never_share_a_byte_of_a_nodes_allocator() {
    for table in NODE_TABLES {
        drive_from_four_threads(&ProcessState::new(&config(table)).allocator(0), || ());
    }
}

#[test]
fn extreme_layouts_are_served_or_refused_and_leave_the_allocator_whole() {
    const MOST: usize = isize::MAX as usize;
    for table in NODE_TABLES {
        let allocator = ProcessState::new(&config(table)).allocator(0);
        for (size, align) in [(MOST, 1), (MOST - 255, 256), (MOST / 2 + 2, 1)] {
            assert_eq!(
                refusal(&allocator, size, align).requested_bytes,
                size as u64
            );
        }
        for (size, align) in [(0, 1), (0, MOST + 1), (1, 16 * MIB), (3 * MIB, 4 * MIB)] {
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
