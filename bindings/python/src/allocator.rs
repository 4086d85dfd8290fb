//! The heap allocator and its buffers.
//!
//! With no GPU work to wait for, no call blocks. Each therefore keeps the GIL, and no lock is held at a `fork`.

use std::sync::{PoisonError, RwLock};

use allocconf::{AccessError, AllocError, Config, HeapAllocator, Request, internals};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::settings::{Inputs, diagnostics_json, open_device};
use crate::{catch_panic, stats_json, value_error};

pyo3::import_exception!(allocconf, OutOfMemoryError);

/// Returns the allocator, or `None` if the settings have errors, and the diagnostics.
#[pyfunction]
pub(crate) fn open_allocator(
    py: Python<'_>,
    inputs: Inputs,
    device: &str,
) -> PyResult<(Option<Allocator>, String)> {
    catch_panic(|| {
        let device = open_device(device)?;
        let working_set = device.info().recommended_working_set_bytes;
        let sources = py.detach(|| internals::Inputs::from(inputs).sources());
        let opened = Config::load(&sources).and_then(|config| {
            let allocator = HeapAllocator::new(&config, device)?;
            let mut warnings = config.warnings().clone();
            warnings.extend(config.findings_on(working_set));
            Ok((allocator, warnings))
        });
        Ok(match opened {
            Ok((allocator, warnings)) => (Some(Allocator(allocator)), diagnostics_json(&warnings)),
            Err(errors) => (None, diagnostics_json(&errors)),
        })
    })
}

#[pyclass(frozen, module = "allocconf._native")]
pub(crate) struct Allocator(HeapAllocator);

#[pymethods]
impl Allocator {
    fn device_name(&self) -> &str {
        &self.0.device().info().name
    }

    fn allocate(&self, size: u64) -> PyResult<Buffer> {
        catch_panic(|| match self.0.allocate(Request::for_cpu(size)) {
            Ok(buffer) => Ok(Buffer(RwLock::new(Some(buffer)))),
            Err(error @ (AllocError::OutOfMemory(_) | AllocError::BufferTooLarge { .. })) => {
                Err(OutOfMemoryError::new_err(error.to_string()))
            }
            Err(error) => Err(value_error(error)),
        })
    }

    fn set_allocator_settings(&self, settings: &str) -> PyResult<String> {
        catch_panic(|| {
            let (Ok(diagnostics) | Err(diagnostics)) = self.0.set_allocator_settings(settings);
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

/// `None` once it is freed.
#[pyclass(frozen, module = "allocconf._native")]
pub(crate) struct Buffer(RwLock<Option<allocconf::Buffer>>);

impl Buffer {
    fn access(
        &self,
        action: impl FnOnce(&allocconf::Buffer) -> Result<(), AccessError>,
    ) -> PyResult<()> {
        catch_panic(|| {
            let buffer = self.0.read().unwrap_or_else(PoisonError::into_inner);
            let buffer = (buffer.as_ref()).ok_or_else(|| value_error("the buffer was freed"))?;
            action(buffer).map_err(value_error)
        })
    }
}

#[pymethods]
impl Buffer {
    fn write(&self, offset: u64, data: &[u8]) -> PyResult<()> {
        self.access(|buffer| buffer.write(offset, data))
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        offset: u64,
        size: usize,
    ) -> PyResult<Bound<'py, PyBytes>> {
        // Check the access first, so that no memory is allocated for a read that must fail.
        self.access(|buffer| buffer.read(offset, &mut []))?;
        PyBytes::new_with(py, size, |copy| {
            self.access(|buffer| buffer.read(offset, copy))
        })
    }

    fn free(&self) -> PyResult<()> {
        catch_panic(|| {
            *self.0.write().unwrap_or_else(PoisonError::into_inner) = None;
            Ok(())
        })
    }
}
