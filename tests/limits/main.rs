//! Tests each limit from both sides, and adversarial input, under caps on memory and CPU time.
//!
//! The tests that are ignored take minutes: `cargo test --release --test limits -- --ignored`.
#![cfg(all(feature = "scan", target_os = "linux"))]

#[path = "../support/mod.rs"]
mod support;

mod bombs;
mod control_characters;
mod nesting;
mod rlimit;
mod sizes;
mod special_files;

const MPS_CONF: &str = "PYTORCH_MPS_ALLOC_CONF";
const CUDA_CONF: &str = "PYTORCH_CUDA_ALLOC_CONF";
const CSV: &str = "op,id,bytes\nalloc,1,512\n";
const MEMORY_EVENT: &str = r#"{"ph": "i", "name": "[memory]", "ts": 1, "args": {"Device Type": 0, "Device Id": -1, "Addr": 512, "Bytes": 512}}"#;
/// A snapshot of one allocation, whose dictionary is still open for more keys.
const OPEN_SNAPSHOT: &[u8] =
    b"\x80\x02}Vdevice_traces\n(((Vaction\nValloc\nVaddr\nK\x01Vsize\nK\x01dlls";
const MIB: usize = 1 << 20;
