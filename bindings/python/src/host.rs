//! The host allocator behind `allocconf.torch`, and the two functions that its C++ adapter calls.
#![allow(unsafe_code)]

use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;

use allocconf::{Config, HeapAllocator, cpu, internals};
use pyo3::prelude::*;

use crate::settings::{Inputs, diagnostics_json};
use crate::{catch_panic, stats_json};

/// Returns the allocator, or `None` if the settings have errors, and the diagnostics.
#[pyfunction]
pub(crate) fn open_host_allocator(
    py: Python<'_>,
    inputs: Inputs,
) -> PyResult<(Option<HostAllocator>, String)> {
    catch_panic(|| {
        let sources = py.detach(|| internals::Inputs::from(inputs).sources());
        let opened = Config::load(&sources).and_then(|config| {
            let allocator = HostAllocator(Arc::new(cpu::HostAllocator::on_heaps(&config)?));
            let working_set = allocator
                .heaps()
                .device()
                .info()
                .recommended_working_set_bytes;
            let mut warnings = config.warnings().clone();
            warnings.extend(config.findings_on(working_set));
            Ok((allocator, warnings))
        });
        Ok(match opened {
            Ok((allocator, warnings)) => (Some(allocator), diagnostics_json(&warnings)),
            Err(errors) => (None, diagnostics_json(&errors)),
        })
    })
}

#[pyclass(frozen, module = "allocconf._native")]
pub(crate) struct HostAllocator(Arc<cpu::HostAllocator>);

impl HostAllocator {
    fn heaps(&self) -> &HeapAllocator {
        self.0.heaps().expect("it was built on heaps")
    }
}

#[pymethods]
impl HostAllocator {
    /// The addresses of the allocator, `allocate` and `free`. The allocator is leaked, since PyTorch
    /// goes on using it after the interpreter has ended.
    fn leak_for_adapter(&self) -> (usize, usize, usize) {
        (
            Arc::into_raw(Arc::clone(&self.0)).expose_provenance(),
            (allocate as *const ()).expose_provenance(),
            (free as *const ()).expose_provenance(),
        )
    }

    fn set_allocator_settings(&self, settings: &str) -> PyResult<String> {
        catch_panic(|| {
            let (Ok(diagnostics) | Err(diagnostics)) =
                self.heaps().set_allocator_settings(settings);
            Ok(diagnostics_json(&diagnostics))
        })
    }

    fn memory_stats(&self) -> PyResult<String> {
        catch_panic(|| Ok(stats_json(&self.0.stats())))
    }

    fn reset_peak_stats(&self) -> PyResult<()> {
        catch_panic(|| {
            self.0.reset_peak_stats();
            Ok(())
        })
    }

    fn empty_cache(&self) -> PyResult<()> {
        catch_panic(|| {
            self.0.empty_cache();
            Ok(())
        })
    }
}

/// Returns null for zero bytes, and for a failure, whose message it writes to `error`.
///
/// # Safety
///
/// `error` has room for `capacity` bytes, which is at least 1.
unsafe extern "C" fn allocate(
    allocator: &cpu::HostAllocator,
    bytes: usize,
    alignment: usize,
    error: *mut c_char,
    capacity: usize,
) -> *mut u8 {
    allocator
        .allocate(bytes, alignment)
        .unwrap_or_else(|refusal| {
            let message = refusal.to_string();
            let length = message.floor_char_boundary(capacity - 1);
            // SAFETY: the text and its NUL fit the caller's array.
            unsafe {
                error.copy_from(message.as_ptr().cast(), length);
                error.add(length).write(0);
            }
            ptr::null_mut()
        })
}

/// # Safety
///
/// As for [`cpu::HostAllocator::free`].
unsafe extern "C" fn free(data: *mut u8) -> bool {
    // SAFETY: the caller is done with the bytes.
    unsafe { cpu::HostAllocator::free(data) }
}
