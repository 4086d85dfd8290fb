//! The time of each driver call that the allocator makes: `cargo bench --bench device`.
//!
//! On a Mac it times Metal. Elsewhere it times the host device, whose calls are `mmap` and `munmap`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allocconf::device::{
    Device, DeviceError, DeviceHeap, DeviceSpec, HeapDescriptor, Mapping, MemoryOptions, Storage,
};

const MIB: u64 = 1 << 20;
const ROUNDS: usize = 31;
const PRIVATE: MemoryOptions = MemoryOptions::new(Storage::Private, true);
const HAS_METAL: bool = cfg!(any(target_os = "macos", metal_stand_in));

type Result<T = ()> = std::result::Result<T, DeviceError>;

fn main() -> Result {
    let spec = if HAS_METAL {
        DeviceSpec::Metal
    } else {
        DeviceSpec::Host
    };
    let device = match spec.open() {
        Ok(device) => device,
        Err(error) => {
            println!("NOTHING WAS TIMED: {error}");
            return Ok(());
        }
    };
    if !HAS_METAL {
        println!("There is no Metal here, so these are not the times of a GPU driver.");
    }
    println!(
        "{}: the median of {ROUNDS} rounds, in microseconds\n",
        device.info().name
    );
    println!("| What | Make | Undo |\n|---|--:|--:|");
    for mib in [2, 64, 512] {
        row(
            &format!("Heap of {mib} MiB"),
            || heap(&device, mib, false),
            drop,
        )?;
    }
    buffer_objects(&device)?;
    wired_heaps(&device)?;
    mappings(&device)
}

/// Prints the time of `make`, and that of `undo` on its result.
fn row<T>(name: &str, mut make: impl FnMut() -> Result<T>, mut undo: impl FnMut(T)) -> Result {
    let mut times = [const { Vec::<Duration>::new() }; 2];
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let made = make()?;
        let middle = Instant::now();
        undo(made);
        times[1].push(middle.elapsed());
        times[0].push(middle - start);
    }
    let [make, undo] =
        times.map(|mut times| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e6);
    println!("| {name} | {make:.1} | {undo:.1} |");
    Ok(())
}

fn skip(name: &str, reason: impl std::fmt::Display) -> Result {
    println!("| {name}: not timed, because {reason} | | |");
    Ok(())
}

fn heap(device: &Arc<dyn Device>, mib: u64, mappable: bool) -> Result<Box<dyn DeviceHeap>> {
    let mut descriptor = HeapDescriptor::new(0, mib * MIB, PRIVATE);
    descriptor.mappable = mappable;
    device.create_heap(&descriptor)
}

fn buffer_objects(device: &Arc<dyn Device>) -> Result {
    if !device.info().placement_heaps {
        return skip("Buffer objects", "each heap above is one plain buffer");
    }
    let mut heap = heap(device, 128, false)?;
    for (name, length) in [("4 KiB", 4096), ("64 MiB", 64 * MIB)] {
        let make = || {
            (0..100)
                .map(|index| heap.create_buffer(index * MIB / 2, length))
                .collect::<Result<Vec<_>>>()
        };
        row(&format!("100 buffer objects of {name}"), make, drop)?;
    }
    Ok(())
}

fn wired_heaps(device: &Arc<dyn Device>) -> Result {
    if let Err(error) = device.set_wired_limit(1024 * MIB) {
        return skip("Wired heaps", error);
    }
    for mib in [64, 512] {
        row(
            &format!("Wired heap of {mib} MiB"),
            || heap(device, mib, false),
            drop,
        )?;
    }
    device.set_wired_limit(0)
}

fn mappings(device: &Arc<dyn Device>) -> Result {
    if device.sparse_page_bytes(Storage::Private).is_none() {
        return skip("Mappings", "the device has no sparse buffers");
    }
    row("Mappable heap of 64 MiB", || heap(device, 64, true), drop)?;
    row(
        "Sparse buffer of 512 MiB",
        || device.create_sparse_buffer(512 * MIB, PRIVATE),
        drop,
    )?;
    let heap = std::cell::RefCell::new(heap(device, 512, true)?);
    let buffer = device.create_sparse_buffer(512 * MIB, PRIVATE)?;
    for (runs, mib) in [(1, 2), (1, 64), (1, 512), (8, 8)] {
        let length = mib * MIB;
        let runs_apart = (0..runs).map(|run| Mapping::new(run * length, 2 * run * length, length));
        let mappings: Vec<_> = runs_apart.collect();
        row(
            &format!("Mapping call for {runs} x {mib} MiB"),
            || heap.borrow_mut().map(&*buffer, &mappings),
            |()| {
                (heap.borrow_mut().unmap(&*buffer, 0, runs * length))
                    .expect("the range was just mapped")
            },
        )?;
    }
    Ok(())
}
