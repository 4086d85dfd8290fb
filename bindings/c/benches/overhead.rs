//! What the C interface adds to allocating and freeing a cached buffer.
//!
//! It builds and loads the shared library, so a call costs what it costs a C program.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::{c_char, c_void};
use std::hint::black_box;
use std::process::Command;
use std::ptr::null_mut;
use std::time::Instant;

use allocconf::device::{DeviceSpec, SimulatedQueue};
use allocconf::{Config, HeapAllocator, Request};
use libloading::Library;

const ROUNDS: usize = 200;
const PAIRS: u64 = 20_000;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Handle(u64);

#[derive(Default)]
#[repr(C)]
struct Allocation(Handle, *mut c_void);

/// A function of the library, as a closure that checks its status.
macro_rules! function {
    ($library:expr, $name:ident($($argument:ident: $type:ty),*)) => {{
        let name = stringify!($name).as_bytes();
        // SAFETY: each use of this macro gives the header's signature.
        let function = *unsafe { $library.get::<extern "C" fn($($type),*) -> u32>(name) }.unwrap();
        move |$($argument: $type),*| assert_eq!(function($($argument),*), 0)
    }};
}

fn library() -> Library {
    let arguments = ["build", "--quiet", "--release", "-p", "allocconf-c"];
    assert!(
        Command::new(env!("CARGO"))
            .args(arguments)
            .status()
            .unwrap()
            .success()
    );
    let name = format!("{DLL_PREFIX}allocconf{DLL_SUFFIX}");
    // SAFETY: the library runs no code of its own when it is loaded.
    unsafe { Library::new(std::env::current_exe().unwrap().with_file_name(name)) }.unwrap()
}

/// Nanoseconds for each pair, over 16 small sizes.
fn time(pair: impl Fn(u64)) -> f64 {
    let start = Instant::now();
    (0..PAIRS)
        .for_each(|next_shard| pair(black_box(256 << (next_shard % 8) | (next_shard & 8) << 4)));
    start.elapsed().as_nanos() as f64 / PAIRS as f64
}

fn main() {
    let c = library();
    let [mut sources, mut config, mut allocator, mut queue] = [Handle::default(); 4];
    function!(c, allocconf_sources_create(out: &mut Handle))(&mut sources);
    function!(c, allocconf_config_load(from: Handle, out: &mut Handle, list: *mut Handle))(
        sources,
        &mut config,
        null_mut(),
    );
    function!(c, allocconf_allocator_create(from: Handle, on: *const c_char, out: &mut Handle, list: *mut Handle))(
        config,
        c"host".as_ptr(),
        &mut allocator,
        null_mut(),
    );
    function!(c, allocconf_queue_create(out: &mut Handle))(&mut queue);
    let allocate = function!(c, allocconf_allocate_for_queue(from: Handle, bytes: u64, on: Handle, storage: u32, flags: u32, out: &mut Allocation));
    let allocate = |bytes| {
        let mut made = Allocation::default();
        allocate(allocator, bytes, queue, 0, 0, &mut made);
        made
    };
    let by_handle = function!(c, allocconf_buffer_free(buffer: Handle));
    let by_pointer = function!(c, allocconf_pointer_free(pointer: *mut c_void));

    let heap = HeapAllocator::new(&Config::default(), DeviceSpec::Host.open().unwrap()).unwrap();
    let gpu = SimulatedQueue::new();
    let rust = |bytes| {
        drop(black_box(
            heap.allocate(Request::for_queue(bytes, gpu.queue()))
                .unwrap(),
        ))
    };

    // The cases take turns, and each one's fastest round is its least disturbed.
    let mut best = [f64::INFINITY; 3];
    for _ in 0..ROUNDS {
        let round = [
            time(rust),
            time(|bytes| by_handle(allocate(bytes).0)),
            time(|bytes| by_pointer(allocate(bytes).1)),
        ];
        best = std::array::from_fn(|case| best[case].min(round[case]));
    }
    println!("| Allocate and free | ns | Ratio |\n|---|--:|--:|");
    for (name, time) in ["Rust", "C, freed by handle", "C, freed by pointer"]
        .iter()
        .zip(best)
    {
        println!("| {name} | {time:.0} | {:.1} |", time / best[0]);
    }
}
