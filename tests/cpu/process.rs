//! Which allocator a node gets, and who is told of its memory.

use std::sync::{Arc, Mutex};

use allocconf::cpu::{ProcessState, Region, RegionVisitor, Strategy};

use crate::*;

#[test]
fn the_settings_choose_the_allocator() {
    let built = |table| ProcessState::new(&config(table)).allocator(0);
    let pool = built("");
    assert_eq!(pool.owner().strategy, Strategy::Pool);
    assert!(pool.tracker().is_none() && pool.stats().limit_bytes.is_none());

    let bfc = built("use_bfc = true\nbfc_mem_limit_mb = 3\ntrack_allocations = true");
    assert_eq!(bfc.owner().strategy, Strategy::Bfc);
    assert_eq!(bfc.stats().usable_bytes(), Some(3 << 20));
    let _held = block(&bfc, 5);
    assert_eq!(bfc.tracker().unwrap().live()[0].requested_bytes, 5);
}

#[test]
fn nodes_share_one_allocator_unless_numa_is_on() {
    for (table, node, on_node_0) in [("", 0, 1), ("numa = true", u32::MAX, 0)] {
        let state = ProcessState::new(&config(table));
        let far = state.allocator(u32::MAX);
        let held = block(&far, 100);
        let owner = state.owner_of(held.start()).unwrap();
        assert_eq!((owner.node, owner.is_bound), (node, false));
        assert_eq!(state.allocator(u32::MAX).stats().allocations, Some(1));
        assert_eq!(state.allocator(0).stats().allocations, Some(on_node_0));
    }
}

#[test]
fn a_pointer_has_an_owner_only_inside_memory_that_is_held() {
    for (table, size) in [("", 100), ("use_bfc = true", 2 * MIB)] {
        let (state, other) = (
            ProcessState::new(&config(table)),
            ProcessState::new(&config(table)),
        );
        let allocator = state.allocator(0);
        let held = block(&allocator, size);
        let start = held.start();
        assert_eq!(
            state.owner_of(start.wrapping_add(size - 1)),
            Some(allocator.owner())
        );
        assert_eq!(state.owner_of(start.wrapping_add(size)), None);
        assert_eq!(state.owner_of(start.wrapping_sub(1)), None);
        assert_eq!(other.owner_of(start), None);
        drop(held);
        allocator.empty_cache();
        assert_eq!(state.owner_of(start), None);
    }
}

#[derive(Default)]
struct Log(Mutex<Vec<(&'static str, usize, u32)>>);

impl RegionVisitor for Log {
    fn taken(&self, region: Region) {
        self.0
            .lock()
            .unwrap()
            .push(("taken", region.size, region.node));
    }

    fn returned(&self, region: Region) {
        // SAFETY: a visitor is called while the region is still held.
        unsafe { region.start.add(region.size - 1).write(0) };
        self.0
            .lock()
            .unwrap()
            .push(("returned", region.size, region.node));
    }
}

#[test]
fn visitors_see_each_region_taken_and_returned_once() {
    for (table, size) in [
        ("numa = true", 100),
        ("numa = true\nuse_bfc = true", 2 * MIB),
    ] {
        let log = Arc::new(Log::default());
        let allocator =
            ProcessState::with_visitors(&config(table), [log.clone() as _]).allocator(1);
        drop(block(&allocator, 100));
        drop(block(&allocator, 100));
        drop(allocator);
        assert_eq!(
            *log.0.lock().unwrap(),
            [("taken", size, 1), ("returned", size, 1)]
        );
    }
}

/// The only test that touches the process-wide state.
#[test]
fn the_global_state_is_shared_until_it_is_replaced() {
    ProcessState::set_global(Some(ProcessState::new(&config("use_bfc = true"))));
    let allocator = ProcessState::global().unwrap().allocator(0);
    let held = block(&allocator, 8);
    assert!(
        ProcessState::global()
            .unwrap()
            .owner_of(held.start())
            .is_some()
    );

    assert!(ProcessState::set_global(None).is_some());
    assert_eq!(ProcessState::global().unwrap().owner_of(held.start()), None);
    ProcessState::set_global(None);
    // SAFETY: the handle has kept the old allocator alive.
    unsafe { held.start().write_bytes(1, 8) };
}

/// Asks the kernel. One without NUMA, or a container that forbids these calls, must leave the memory unbound.
#[cfg(target_os = "linux")]
#[test]
fn the_kernel_confirms_the_binding() {
    const OF_ADDRESS: libc::c_ulong = 2;
    for (table, wants_binding) in [
        ("numa = true", true),
        ("numa = true\nuse_bfc = true", true),
        ("", false),
    ] {
        let allocator = ProcessState::new(&config(table)).allocator(0);
        let held = try_block(&allocator, 5000, MIB).unwrap();
        let (mut policy, mut nodes) = (0, [0 as libc::c_ulong; 33]);
        // SAFETY: the kernel writes one int, and 1024 bits.
        let status = unsafe {
            libc::syscall(
                libc::SYS_get_mempolicy,
                &raw mut policy,
                nodes.as_mut_ptr(),
                1024_usize,
                held.start(),
                OF_ADDRESS,
            )
        };
        let is_bound = status == 0 && wants_binding;
        assert_eq!(allocator.owner().is_bound, is_bound);
        assert_eq!(policy == libc::MPOL_BIND && nodes[0] == 1, is_bound);
    }
}

#[test]
fn another_crates_collection_takes_our_allocator() {
    let allocator = ProcessState::new(&allocconf::Config::default()).allocator(0);
    let mut map = hashbrown::HashMap::with_hasher_in(std::hash::RandomState::new(), &allocator);
    map.extend((0..1000_u64).map(|key| (key, key)));
    assert!(allocator.stats().requested_bytes >= Some(16_000));
    drop(map);
    assert_eq!(allocator.stats().requested_bytes, Some(0));
}
