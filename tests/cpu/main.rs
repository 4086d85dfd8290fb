//! The CPU allocators, through their public interface. `.ci/memcheck` runs these under valgrind.
#![allow(unsafe_code)]

#[path = "../support/mod.rs"]
mod support;

mod backing;
mod bfc;
#[cfg(feature = "cli")]
mod commands;
mod host;
mod model;
mod pool;
mod process;
#[cfg(feature = "replay")]
mod replay;
mod settings;

use std::alloc::Layout;
use std::ptr::NonNull;

use allocconf::cpu::{CpuAllocError, CpuAllocator};
use allocconf::{Config, Diagnostics, Sources};

const MIB: usize = 1 << 20;

fn try_config(cpu_table: &str) -> Result<Config, Diagnostics> {
    Config::load(&Sources::new().toml_text("test.toml", format!("[cpu]\n{cpu_table}")))
}

fn config(cpu_table: &str) -> Config {
    try_config(cpu_table).unwrap()
}

/// An allocation that frees itself.
struct Block<'a> {
    allocator: &'a dyn CpuAllocator,
    memory: NonNull<[u8]>,
    layout: Layout,
}

impl Block<'_> {
    fn start(&self) -> *mut u8 {
        self.memory.as_ptr().cast()
    }

    fn address(&self) -> usize {
        self.start().addr()
    }

    fn len(&self) -> usize {
        self.memory.len()
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        // SAFETY: it came from this allocator with this layout.
        unsafe { self.allocator.deallocate(self.memory.cast(), self.layout) }
    }
}

fn try_block(
    allocator: &dyn CpuAllocator,
    size: usize,
    align: usize,
) -> Result<Block<'_>, CpuAllocError> {
    let layout = Layout::from_size_align(size, align).unwrap();
    let memory = allocator.try_allocate(layout)?;
    Ok(Block {
        allocator,
        memory,
        layout,
    })
}

#[track_caller]
fn block(allocator: &dyn CpuAllocator, size: usize) -> Block<'_> {
    try_block(allocator, size, 1).unwrap()
}

#[track_caller]
fn refusal(allocator: &dyn CpuAllocator, size: usize, align: usize) -> CpuAllocError {
    try_block(allocator, size, align).err().expect("a refusal")
}
