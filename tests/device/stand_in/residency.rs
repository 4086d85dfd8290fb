//! How wired heaps are spread over residency sets. A stand-in's working set is 4 GiB, so a set holds
//! about 205 MiB.

use allocconf::device::{DeviceHeap, HeapDescriptor, MemoryOptions, Storage};
use objc2_metal::MTLResidencySet;

use super::{Kind, MIB, Model, Rig, stand_in_wired_bytes};
use crate::sparse::mappable;

const PRIVATE: MemoryOptions = MemoryOptions::new(Storage::Private, true);

fn heap(rig: &Rig, mib: u64) -> Box<dyn DeviceHeap> {
    let descriptor = HeapDescriptor::new(0, mib * MIB, PRIVATE);
    rig.device.create_heap(&descriptor).unwrap()
}

fn wired_rig(limit_mib: u64) -> Rig {
    let rig = Rig::stand_in(Model::Apple);
    rig.device.set_wired_limit(limit_mib * MIB).unwrap();
    rig
}

fn set_mibs(rig: &Rig) -> Vec<u64> {
    let sets = rig.metal().residency_sets();
    sets.iter().map(|set| set.allocatedSize() / MIB).collect()
}

#[test]
fn heaps_go_to_the_first_set_with_room_and_a_large_one_gets_its_own() {
    let rig = wired_rig(4096);
    let mut heaps = Vec::from([128, 128, 64, 500, 64, 64].map(|mib| heap(&rig, mib)));
    assert_eq!(set_mibs(&rig), [192, 192, 500, 64]);
    heaps.remove(3);
    heaps.push(heap(&rig, 300));
    assert_eq!(set_mibs(&rig), [192, 192, 300, 64]);
}

#[test]
fn a_command_buffer_can_take_every_set() {
    let rig = wired_rig(4096);
    let _mappable = rig.device.create_heap(&mappable(2 * MIB, PRIVATE)).unwrap();
    let _heaps: Vec<_> = (0..39).map(|_| heap(&rig, 104)).collect();
    let sizes = set_mibs(&rig);
    assert_eq!((sizes.len(), sizes.iter().max()), (32, Some(&208)));
    assert_eq!(rig.metal().wired_bytes(), (39 * 104 + 2) * MIB);
    let (allocator, mut gpu) = (rig.allocator(""), rig.gpu());
    gpu.fill(&allocator.pin(b"data").unwrap(), 1);
}

#[test]
fn without_a_new_set_the_emptiest_is_used() {
    let rig = Rig::stand_in(Model::Apple);
    rig.refuse(Kind::ResidencySet, 1);
    let error = rig.device.set_wired_limit(1024 * MIB).unwrap_err();
    assert!(error.to_string().contains("told to refuse"), "{error}");
    rig.device.set_wired_limit(1024 * MIB).unwrap();
    let _first = [200, 100].map(|mib| heap(&rig, mib));
    rig.refuse(Kind::ResidencySet, i64::MAX);
    let _second = heap(&rig, 150);
    assert_eq!(set_mibs(&rig), [200, 250]);
}

#[test]
fn a_mappable_heap_is_wired_only_under_a_limit() {
    let rig = Rig::stand_in(Model::Apple);
    let _heap = rig.device.create_heap(&mappable(2 * MIB, PRIVATE)).unwrap();
    assert_eq!(set_mibs(&rig), [2]);
    assert_eq!(stand_in_wired_bytes(rig.metal().raw()), 0);
}

#[test]
fn the_limit_is_never_passed_and_no_heap_that_fits_is_left_out() {
    for rig in [
        Some(wired_rig(0)),
        Rig::system(|device| device.without_heaps()),
    ] {
        let (rig, mut random) = (rig.unwrap(), fastrand::Rng::with_seed(9));
        let (mut heaps, mut limit) = (Vec::new(), 0);
        for _ in 0..500 {
            match random.u8(..8) {
                0 => {
                    limit = random.u64(..12) * 100 * MIB;
                    rig.device.set_wired_limit(limit).unwrap();
                }
                1..5 if heaps.len() < 16 => heaps.push(heap(&rig, random.u64(1..150))),
                _ if !heaps.is_empty() => drop(heaps.swap_remove(random.usize(..heaps.len()))),
                _ => {}
            }
            let wired = stand_in_wired_bytes(rig.metal().raw());
            assert_eq!(wired, rig.metal().wired_bytes());
            let largest = heaps.iter().map(|heap| heap.size()).max().unwrap_or(0);
            assert!(wired <= limit);
            assert!(wired == rig.device.allocated_bytes() || wired + largest > limit);
        }
    }
}
