use crate::{GIB, explain};

/// Today's wording, on a GPU of 24 GiB.
pub(crate) fn message(
    requested: f64,
    free: f64,
    middle: &str,
    allocated: f64,
    unused: f64,
) -> String {
    format!(
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {requested:.2} GiB. GPU 0 has a total capacity of \
         24.00 GiB of which {free:.2} GiB is free. {middle}Of the allocated memory {allocated:.2} GiB is allocated by \
         PyTorch, and {unused:.2} GiB is reserved by PyTorch but unallocated. "
    )
}

fn own(gib: f64) -> String {
    format!("Including non-PyTorch memory, this process has {gib:.2} GiB memory in use. ")
}

fn process(id: u32, gib: f64) -> String {
    format!("Process {id} has {gib:.2} GiB memory in use. ")
}

#[test]
fn every_wording_gives_the_same_figures() {
    let old = |end: &str| {
        format!(
            "CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 24.00 GiB total capacity; 18.00 GiB already allocated; 1.00 GiB free; {end}"
        )
    };
    let new = message(2.0, 1.0, &own(23.0), 18.0, 4.0);
    for (text, setting) in [
        (
            old("4.00 GiB cached)"),
            "CUDA_ALLOC_CONF=max_split_size_mb:512",
        ),
        (
            old("22.00 GiB reserved in total by PyTorch)"),
            "1.10 or newer",
        ),
        (
            new.replace("capacity", "capacty"),
            "CUDA_ALLOC_CONF=expandable_segments:True",
        ),
        (
            new.replace("CUDA", "HIP"),
            "HIP_ALLOC_CONF=expandable_segments:True",
        ),
        (new + "expandable_segments is enabled.", "already on"),
    ] {
        explain(&text)
            .cause("fragmentation")
            .figure("requested_bytes", 2 * GIB)
            .figure("capacity_bytes", 24 * GIB)
            .figure("allocated_bytes", 18 * GIB)
            .figure("unused_bytes", 4 * GIB)
            .figure("free_bytes", GIB)
            .says(setting);
    }
    // These releases refuse the key.
    explain(&old("4.00 GiB cached)")).never_says("expandable_segments:");
}

#[test]
fn a_job_that_does_not_fit_gets_no_setting() {
    explain(&message(3.0, 0.5, &own(23.5), 21.5, 1.5))
        .cause("does-not-fit")
        .figure("shortfall_bytes", GIB)
        .says("No setting will help")
        .never_says("ALLOC_CONF");
    explain(&message(0.05, 0.01, &own(23.99), 23.3, 0.1)).cause("does-not-fit");
}

#[test]
fn a_request_above_the_capacity_is_one_tensor() {
    explain(&message(30.0, 20.0, "", 2.0, 1.0))
        .cause("buffer-too-large")
        .says("No setting will help");
    explain("CUDA out of memory. Tried to allocate more than 1EB memory.")
        .cause("buffer-too-large");
}

#[test]
fn a_cap_is_blamed_only_where_lifting_it_helps() {
    explain(&message(2.0, 12.0, "12.00 GiB allowed; ", 11.0, 0.25))
        .cause("limit-too-low")
        .says("fraction to 0.6 ");
    explain(&message(6.0, 1.0, "23.00 GiB allowed; ", 22.0, 0.25))
        .cause("does-not-fit")
        .says("would not make room");
    explain(
        "CUDA out of memory. Allocation was preemptively rejected because it would exceed per_process_memory_fraction \
         limit. Requested size: 3.00 GiB",
    )
    .cause("limit-too-low")
    .figure("requested_bytes", 3 * GIB);
    explain(
        &(message(4.0, 20.0, "", 2.0, 0.5) + "The request exceeds the expandable-segment reserve."),
    )
    .cause("limit-too-low")
    .says("expandable_segments_reserve");
}

#[test]
fn other_processes_are_named() {
    for middle in [
        process(71, 15.0) + &own(8.5),
        own(8.5) + &process(71, 15.0),
        process(71, 15.0),
    ] {
        explain(&message(2.0, 0.5, &middle, 7.5, 0.5))
            .cause("other-process")
            .figure("other_processes_bytes", 15 * GIB)
            .says("process 71");
    }
    explain(&message(2.0, 0.5, "", 7.5, 0.5))
        .cause("other-process")
        .figure("unlisted_bytes", 31 * GIB / 2);
}

#[test]
fn in_a_container_the_process_is_not_blamed_on_itself() {
    explain(&message(2.0, 0.5, &process(71, 23.5), 22.5, 0.25))
        .cause("does-not-fit")
        .says("Process 71 is taken to be this one");
    explain(&message(
        2.0,
        0.5,
        &(process(71, 8.5) + &process(72, 15.0)),
        7.5,
        0.5,
    ))
    .cause("other-process")
    .figure("other_processes_bytes", 15 * GIB);
}

#[test]
fn another_library_may_hold_the_memory() {
    explain(&message(1.0, 0.5, &own(23.5), 4.0, 0.5))
        .cause("outside-allocator")
        .figure("other_bytes", 19 * GIB)
        .says("XLA_PYTHON_CLIENT_PREALLOCATE=false");
}

#[test]
fn only_large_private_pools_are_mentioned() {
    let with = |size: &str| {
        message(3.0, 0.5, "", 22.0, 0.5).replace(
            ", and",
            &format!(", with {size} allocated in private pools (e.g., CUDA Graphs), and"),
        )
    };
    explain(&with("6.00 GiB"))
        .figure("private_pools_bytes", 6 * GIB)
        .says("fewer CUDA graphs");
    explain(&with("40.00 MiB")).never_says("fewer CUDA graphs");
}

#[test]
fn figures_above_the_capacity_are_not_fragmentation() {
    explain(&message(1.0, 0.0, "", 30.0, 5.0))
        .cause("does-not-fit")
        .says("not physical")
        .never_says("ALLOC_CONF=");
}

#[test]
fn a_refusal_with_room_is_the_drivers() {
    explain(&message(0.5, 18.0, &own(6.0), 5.0, 0.25)).cause("device-refused");
    for ending in ["out of memory", "unknown error"] {
        explain(&format!("RuntimeError: CUDA driver error: {ending}"))
            .cause("device-refused")
            .says("WSL2");
    }
}

#[test]
fn the_async_backend_is_told_to_try_the_native_one() {
    let message = |allocated: u32, cap: &str| {
        format!(
            "Allocation on device 0 would exceed allowed memory. (out of memory)\nCurrently allocated : {allocated}.00 GiB\n\
             Requested : 2.00 GiB\nDevice limit : 12.00 GiB\nFree (according to CUDA): 0 bytes\n\
             PyTorch limit (set by user-supplied memory fraction)\n : {cap} GiB"
        )
    };
    explain(&message(11, "17179869184.00"))
        .cause("does-not-fit")
        .figure("free_bytes", 0)
        .never_says("limit_bytes")
        .says("=backend:native");
    explain(&message(5, "6.00"))
        .cause("limit-too-low")
        .figure("limit_bytes", 6 * GIB);
    explain("torch.OutOfMemoryError: Allocation on device ")
        .cause("unknown")
        .says("=backend:native");
}

#[test]
fn the_whole_message_wins_over_its_echoes() {
    let whole = message(2.0, 1.0, &own(23.0), 18.0, 4.0);
    explain(&format!(
        "{whole}\nCUDA error: out of memory\n{}",
        &whole[..90]
    ))
    .cause("fragmentation");
    explain(&whole[..130])
        .cause("unknown")
        .figure("requested_bytes", 2 * GIB);
}

#[test]
fn neighbouring_errors_are_told_apart() {
    explain("RuntimeError: Unrecognized CachingAllocator option: expandable_segments")
        .cause("bad-setting");
    explain("DefaultCPUAllocator: can't allocate memory: you tried to allocate 1073741824 bytes.")
        .figure("requested_bytes", GIB)
        .says("RAM");
}

#[test]
fn gaps_that_dwarf_the_request_are_not_waved_away() {
    explain(
        "CUDA out of memory. Tried to allocate 20.00 MiB. GPU 0 has a total capacity of 23.65 GiB of which \
         8.00 MiB is free. Including non-PyTorch memory, this process has 23.63 GiB memory in use. Of the \
         allocated memory 22.45 GiB is allocated by PyTorch, and 700.00 MiB is reserved by PyTorch but unallocated.",
    )
    .cause("does-not-fit")
    .says("expandable_segments:True")
    .never_says("No setting will help");
}

#[test]
fn a_library_that_finds_the_gpu_full_is_recognised() {
    explain(
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    )
    .cause("device-refused")
    .says("nvidia-smi");
}
