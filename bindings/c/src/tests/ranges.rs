//! Ranges, plain and stitched.

use super::*;

fn pieces(buffer: BufferHandle) -> Vec<Placement> {
    let mut pieces = [Placement::default(); 16];
    let count = get(|out| unsafe {
        allocconf_buffer_pieces(buffer, pieces.as_mut_ptr(), pieces.len(), out)
    });
    pieces[..count].to_vec()
}

#[test]
fn ranges_share_an_object_and_keep_their_own_pointers_and_bytes() {
    let (allocator, queue) = (allocator(c"host"), queue());
    let made = [0, 4, 4, 1000].map(|bytes| range(allocator, bytes, queue, Storage::Shared));
    assert_eq!(stat(allocator, Stat::BuffersCreated), 1);
    for Allocation { buffer, pointer } in made {
        assert_eq!(get(|out| allocconf_pointer_find(pointer, out)), buffer);
        assert_eq!(get(|out| allocconf_buffer_pointer(buffer, out)), pointer);
        let placement = get(|out| allocconf_buffer_placement(buffer, out));
        assert_eq!(
            get(|out| allocconf_buffer_offset(buffer, out)),
            placement.offset
        );
        assert_eq!(pieces(buffer), [placement]);
    }
    ok(write(made[1].buffer, 0, b"left"));
    ok(write(made[2].buffer, 0, b"next"));
    assert_eq!(&read(made[1].buffer, 0), b"left");
    made.iter()
        .for_each(|made| ok(allocconf_pointer_free(made.pointer)));
    assert_eq!(stat(allocator, Stat::LiveAllocations), 0);
}

#[test]
fn holes_are_stitched_into_one_range() {
    let allocator = allocator_with(c"sim:8GiB", &[c"mps.stitching=true"]);
    let queue = ordered_queue(Ordering::Serial);
    let made = [(); 8].map(|()| range(allocator, 16 * MIB, queue, Storage::Private));
    made.iter()
        .skip(1)
        .step_by(2)
        .for_each(|made| ok(allocconf_buffer_free(made.buffer)));
    let [reserved, calls] =
        [Stat::ReservedBytes, Stat::MappingCalls].map(|which| stat(allocator, which));
    let pieces = pieces(range(allocator, 48 * MIB, queue, Storage::Private).buffer);
    assert_eq!(pieces.len(), 3);
    assert_eq!(pieces.iter().map(|piece| piece.size).sum::<u64>(), 48 * MIB);
    assert_eq!(stat(allocator, Stat::ReservedBytes), reserved);
    assert!(stat(allocator, Stat::MappingCalls) > calls);
}
