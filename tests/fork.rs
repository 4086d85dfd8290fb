//! A child can use the library, whatever the parent's other threads were doing when it forked.
#![cfg(unix)]
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use allocconf::cpu::{Bfc, CpuAllocator, HostAllocator, Pool, ProcessState, allocator_api2};
use allocconf::device::{HostDevice, SimulatedQueue};
use allocconf::{Config, HeapAllocator, Request, Sources, flags};

/// Runs `work` in a loop on three threads, and once in each of the children that two others fork.
fn assert_survives_fork(work: impl Fn() + Sync) {
    let is_done = AtomicBool::new(false);
    let fork_children = || (0..8).all(|_| succeeds_in_child(&work));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    work();
                }
            });
        }
        let results = [(); 2]
            .map(|()| scope.spawn(fork_children))
            .map(|it| it.join());
        is_done.store(true, Relaxed);
        assert!(
            matches!(results, [Ok(true), Ok(true)]),
            "a child hung or failed"
        );
    });
}

fn succeeds_in_child(work: impl Fn()) -> bool {
    let mut status = -1;
    // SAFETY: the child runs only `work`, and ends without returning to the test harness.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(30);
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            libc::_exit(outcome.is_err().into());
        }
        libc::waitpid(child, &raw mut status, 0);
    }
    status == 0
}

fn config(toml: &str) -> Config {
    Config::load(&Sources::new().toml_text("test.toml", toml)).unwrap()
}

#[test]
fn each_host_allocator() {
    let on_node = |toml| HostAllocator::on_node(ProcessState::new(&config(toml)).allocator(0));
    for allocator in [
        HostAllocator::on_heaps(&Config::default()).unwrap(),
        on_node("cpu.use_bfc = true"),
        on_node("cpu.track_allocations = true\ncpu.pool_cached_blocks = 0"),
    ] {
        assert_survives_fork(|| {
            for size in [100, 1 << 20] {
                // SAFETY: the bytes are never used.
                assert!(unsafe { HostAllocator::free(allocator.allocate(size, 64).unwrap()) });
            }
        });
    }
}

#[test]
fn buffers_queues_and_live_settings() {
    let allocator = HeapAllocator::new(&Config::default(), Arc::new(HostDevice::new())).unwrap();
    let (queue, shared) = (
        SimulatedQueue::lagging(2),
        allocator.pin(&[0; 65536]).unwrap(),
    );
    assert_survives_fork(|| {
        let buffer = allocator.allocate(Request::for_queue(100, queue.queue()));
        buffer.unwrap().used_until(&queue.submit());
        shared.write(0, &[1; 65536]).unwrap();
    });
    assert_survives_fork(|| drop(allocator.set_per_process_memory_fraction(1.0).unwrap()));
}

#[test]
fn allocators_that_are_stacked_or_built_meanwhile() {
    let config = config("cpu.pool_cached_blocks = 0");
    let inner = Pool::new(&config);
    // The inner lock is registered first here, and taken second below.
    inner.stats();
    let outer = Bfc::with_backing(&config, &inner);
    assert_survives_fork(|| {
        drop(allocator_api2::boxed::Box::new_in(1_u8, &outer));
        outer.empty_cache();
        Pool::new(&config).stats();
    });
}

#[test]
fn flags_and_their_overrides() {
    assert_survives_fork(|| {
        Config::default().snapshot().install().unwrap();
        let _override = flags::cpu::NUMA.scoped(true).unwrap();
        assert!(flags::cpu::NUMA.get());
    });
}
