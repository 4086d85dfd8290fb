//! The experiments that answer the questions.

use std::time::{Duration, Instant};

use objc2::rc::autoreleasepool;
use objc2::runtime::ProtocolObject;
use objc2_metal::{
    MTLBuffer, MTLCommandBuffer, MTLDevice, MTLHeap, MTLResourceOptions, MTLSharedEvent,
};

use super::Answer;
use super::gpu::{
    Buffer, COPIED, Commands, Gpu, Heap, PAGE, SHARED, TRACKED, UNTRACKED, place, wait,
};

/// A size that dwarfs whatever a driver holds for itself.
const LARGE: usize = 256 << 20;

/// What comes between the slow work and the write that must not overtake it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Boundary {
    NextEncoder,
    NextCommandBuffer,
    Event,
}

const NO_BARRIER: &[Boundary] = &[Boundary::NextEncoder, Boundary::NextCommandBuffer];

/// Starts slow work through `first`, and then overwrites the same bytes through `second`, as a
/// range's next owner would. It says whether the result is that of running them in order.
fn is_ordered(
    gpu: &Gpu,
    [first, second]: [&Buffer; 2],
    boundary: Boundary,
    slow_work_writes: bool,
) -> bool {
    let other = gpu
        .device
        .newBufferWithLength_options(PAGE, TRACKED)
        .unwrap();
    let event = gpu.device.newSharedEvent().unwrap();
    let event = ProtocolObject::from_ref(&*event);
    let (from, to) = if slow_work_writes {
        (&other, first)
    } else {
        (first, &other)
    };
    gpu.run(|commands| {
        gpu.fill(commands, from, COPIED, 1);
        gpu.fill(commands, to, COPIED, 0);
    });
    let overwrite = |commands: &Commands| gpu.fill(commands, second, COPIED, 2);
    let slow = gpu.commit(|commands| {
        gpu.slow_copy(commands, from, to);
        match boundary {
            Boundary::NextEncoder => overwrite(commands),
            Boundary::NextCommandBuffer => {}
            Boundary::Event => commands.encodeSignalEvent_value(event, 1),
        }
    });
    if boundary != Boundary::NextEncoder {
        gpu.run(|commands| {
            if boundary == Boundary::Event {
                commands.encodeWaitForEvent_value(event, 1);
            }
            overwrite(commands);
        });
    }
    wait(&slow);
    gpu.holds(first, COPIED, 2) && gpu.holds(&other, COPIED, 1)
}

/// The cases in which the write overtook, in any of three tries.
fn races(gpu: &Gpu, buffers: [&Buffer; 2], boundaries: &[Boundary]) -> Vec<String> {
    let cases = boundaries
        .iter()
        .flat_map(|&boundary| [(boundary, true), (boundary, false)]);
    cases
        .filter(|&(boundary, writes)| !(0..3).all(|_| is_ordered(gpu, buffers, boundary, writes)))
        .map(|(boundary, writes)| {
            format!(
                "{boundary:?} after a {}",
                if writes { "write" } else { "read" }
            )
        })
        .collect()
}

fn overlapping(heap: &Heap, options: MTLResourceOptions) -> [Buffer; 2] {
    [PAGE / 4, PAGE / 2].map(|length| place(heap, 0, length, options).unwrap())
}

/// A yes means little unless the same work does race on an untracked heap, so that is tried too.
fn ordering(gpu: &Gpu, buffers: [&Buffer; 2], boundaries: &[Boundary]) -> Answer {
    let found = races(gpu, buffers, boundaries);
    if !found.is_empty() {
        return Answer(
            false,
            format!("Wrong bytes in these cases: {}.", found.join(", ")),
        );
    }
    let untracked = gpu.heap(PAGE, UNTRACKED, false);
    let seen = match races(
        gpu,
        overlapping(&untracked, UNTRACKED).each_ref(),
        NO_BARRIER,
    )
    .len()
    {
        0 => "But an untracked heap showed no race either, so this is weak evidence.".to_owned(),
        count => format!("On an untracked heap the same work raced in {count} of 4 cases."),
    };
    Answer(true, seen)
}

pub(super) fn overlapping_buffers_are_ordered(gpu: &mut Gpu) -> Answer {
    let heap = gpu.heap(PAGE, TRACKED, false);
    ordering(gpu, overlapping(&heap, TRACKED).each_ref(), NO_BARRIER)
}

pub(super) fn tracking_survives_a_residency_set(gpu: &mut Gpu) -> Answer {
    let heap = gpu.heap(PAGE, TRACKED, false);
    gpu.make_resident(&heap);
    ordering(gpu, overlapping(&heap, TRACKED).each_ref(), NO_BARRIER)
}

pub(super) fn a_released_heap_leaves_the_total(gpu: &mut Gpu) -> Answer {
    let before = gpu.device.currentAllocatedSize();
    let is_counted = || gpu.device.currentAllocatedSize() > before + LARGE / 2;
    let (was_counted, size) = autoreleasepool(|_| {
        let heap = gpu.heap(LARGE + 1, TRACKED, false);
        let was_counted = is_counted();
        autoreleasepool(|_| {
            let buffer = place(&heap, 0, LARGE / 2, TRACKED).unwrap();
            gpu.run(|commands| gpu.fill(commands, &buffer, 0..PAGE, 1));
        });
        (was_counted, heap.size())
    });
    let start = Instant::now();
    while is_counted() && start.elapsed() < Duration::from_secs(1) {
        std::thread::sleep(Duration::from_micros(100));
    }
    let seen = format!(
        "The wait was {:.1?}. The heap {} counted before its first use. Asked for {} bytes, it had {size}.",
        start.elapsed(),
        if was_counted { "was" } else { "was NOT" },
        LARGE + 1
    );
    Answer(!is_counted(), seen)
}

pub(super) fn many_objects_fit(gpu: &mut Gpu) -> Answer {
    const COUNT: usize = 65_536;
    let layout = gpu
        .device
        .heapBufferSizeAndAlignWithLength_options(256, TRACKED);
    let stride = layout.size.next_multiple_of(layout.align);
    let heap = gpu.heap(1024 * stride, TRACKED, false);
    let start = Instant::now();
    let objects: Vec<_> = (0..COUNT)
        .map_while(|index| place(&heap, index % 1024 * stride, 256, TRACKED))
        .collect();
    Answer(
        objects.len() == COUNT,
        format!("It made {} in {:.1?}.", objects.len(), start.elapsed()),
    )
}

pub(super) fn a_page_is_shared_by_two_views(gpu: &mut Gpu) -> Answer {
    let [one, other] = [(); 2].map(|()| gpu.resident_heap(2 * PAGE, UNTRACKED));
    let arena = gpu.view(&[(&one, 0), (&one, 1), (&other, 0), (&other, 1)], UNTRACKED);
    let view = gpu.view(&[(&other, 1), (&one, 0)], UNTRACKED);
    gpu.run(|commands| gpu.fill(commands, &arena, 0..4 * PAGE, 1));
    gpu.run(|commands| gpu.fill(commands, &view, 0..2 * PAGE, 2));
    let expected = [2, 1, 1, 2].into_iter().enumerate();
    let right =
        expected.filter(|&(page, byte)| gpu.holds(&arena, page * PAGE..(page + 1) * PAGE, byte));
    let right = right.count();
    Answer(
        right == 4,
        format!("{right} of 4 pages held the right bytes."),
    )
}

pub(super) fn address_space_is_not_counted(gpu: &mut Gpu) -> Answer {
    let heap = gpu.resident_heap(PAGE, UNTRACKED);
    let before = gpu.device.currentAllocatedSize();
    let buffer = gpu.sparse_buffer(4 * LARGE, UNTRACKED).unwrap();
    assert!(gpu.map(&buffer, 0, &heap, 0));
    gpu.run(|commands| gpu.fill(commands, &buffer, 0..PAGE, 1));
    let added = gpu.device.currentAllocatedSize().saturating_sub(before);
    Answer(
        added < LARGE / 4,
        format!("A buffer of 1 GiB with one page added {added} bytes."),
    )
}

/// Whether a sparse buffer can be made with about this length, and its last page can be used.
fn can_use_length(gpu: &Gpu, heap: &Heap, length: usize) -> bool {
    let pages = length / PAGE;
    gpu.sparse_buffer(pages * PAGE, UNTRACKED)
        .is_some_and(|buffer| {
            let last = (pages - 1) * PAGE..pages * PAGE;
            assert!(gpu.map(&buffer, pages - 1, heap, 0));
            gpu.run(|commands| gpu.fill(commands, &buffer, last.clone(), 1));
            gpu.holds(&buffer, last, 1)
        })
}

pub(super) fn a_sparse_buffer_reaches_the_largest_length(gpu: &mut Gpu) -> Answer {
    let (heap, length) = (
        gpu.resident_heap(PAGE, UNTRACKED),
        gpu.device.maxBufferLength(),
    );
    Answer(
        can_use_length(gpu, &heap, length),
        format!("That is {length} bytes."),
    )
}

pub(super) fn a_sparse_buffer_passes_the_largest_length(gpu: &mut Gpu) -> Answer {
    let (heap, length) = (
        gpu.resident_heap(PAGE, UNTRACKED),
        gpu.device.maxBufferLength(),
    );
    let factors = [2, 4, 8, 16].into_iter();
    let factor = factors
        .take_while(|factor| can_use_length(gpu, &heap, factor * length))
        .last();
    let factor = factor.unwrap_or(1);
    Answer(
        factor > 1,
        format!("Doubling up to 16 times that length worked as far as {factor} times."),
    )
}

pub(super) fn mapping_leaves_busy_pages_alone(gpu: &mut Gpu) -> Answer {
    let heap = gpu.resident_heap(2 * PAGE, UNTRACKED);
    let buffer = gpu.sparse_buffer(2 * PAGE, UNTRACKED).unwrap();
    assert!(gpu.map(&buffer, 0, &heap, 0));
    let gate = gpu.device.newSharedEvent().unwrap();
    let pending = gpu.commit(|commands| {
        commands.encodeWaitForEvent_value(ProtocolObject::from_ref(&*gate), 1);
        gpu.fill(commands, &buffer, 0..PAGE, 1);
    });
    let start = Instant::now();
    let is_mapped = gpu.map(&buffer, 1, &heap, 1);
    let seen = format!(
        "With a new queue and event it took {:.1?}; `cargo bench --bench device` times it alone.",
        start.elapsed()
    );
    gate.setSignaledValue(1);
    wait(&pending);
    gpu.run(|commands| gpu.fill(commands, &buffer, PAGE..2 * PAGE, 2));
    Answer(
        is_mapped && gpu.holds(&buffer, 0..PAGE, 1) && gpu.holds(&buffer, PAGE..2 * PAGE, 2),
        seen,
    )
}

fn two_views(gpu: &mut Gpu, options: MTLResourceOptions) -> [Buffer; 2] {
    let heap = gpu.resident_heap(PAGE, options);
    [(); 2].map(|()| gpu.view(&[(&heap, 0)], options))
}

pub(super) fn one_sparse_buffer_is_tracked(gpu: &mut Gpu) -> Answer {
    let [view, _] = two_views(gpu, TRACKED);
    ordering(gpu, [&view, &view], NO_BARRIER)
}

pub(super) fn an_event_orders_two_views(gpu: &mut Gpu) -> Answer {
    let views = two_views(gpu, UNTRACKED);
    ordering(gpu, views.each_ref(), &[Boundary::Event])
}

pub(super) fn tracking_orders_two_views(gpu: &mut Gpu) -> Answer {
    let views = two_views(gpu, TRACKED);
    ordering(gpu, views.each_ref(), NO_BARRIER)
}

pub(super) fn binding_makes_a_mapped_heap_resident(gpu: &mut Gpu) -> Answer {
    let heap = gpu.heap(PAGE, UNTRACKED, true);
    autoreleasepool(|_| {
        let view = gpu.view(&[(&heap, 0)], UNTRACKED);
        gpu.run(|commands| gpu.fill(commands, &view, 0..PAGE, 1));
        Answer(
            gpu.holds(&view, 0..PAGE, 1),
            "One page was written and read back.".to_owned(),
        )
    })
}

pub(super) fn the_cpu_reaches_a_sparse_buffer(gpu: &mut Gpu) -> Answer {
    let heap = gpu.resident_heap(PAGE, SHARED);
    let view = gpu.view(&[(&heap, 0)], SHARED);
    gpu.run(|commands| gpu.fill(commands, &view, 0..PAGE, 7));
    // SAFETY: this is the question. A crash ends only this process, and is the answer.
    let found = unsafe { view.contents().cast::<u8>().read_volatile() };
    Answer(
        found == 7,
        format!("The GPU wrote 7, and the CPU read {found}."),
    )
}
