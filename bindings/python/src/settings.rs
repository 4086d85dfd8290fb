//! Checking and exporting settings.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use allocconf::device::{Device, DeviceSpec};
use allocconf::{Diagnostic, Diagnostics, internals};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::{catch_panic, value_error};

#[derive(FromPyObject)]
enum SettingValue {
    One(String),
    List(Vec<String>),
}

/// The variables, the config file, and the settings that override both.
#[derive(FromPyObject)]
pub(crate) struct Inputs(
    Vec<(OsString, OsString)>,
    Option<PathBuf>,
    Vec<(String, SettingValue)>,
);

impl From<Inputs> for internals::Inputs {
    fn from(Inputs(variables, file, settings): Inputs) -> Self {
        let settings = settings.into_iter().map(|(key, value)| match value {
            SettingValue::One(text) => (key, text),
            SettingValue::List(items) => (key, internals::list_value(items)),
        });
        Self {
            environment: variables.into_iter().collect(),
            file,
            settings: settings.collect(),
        }
    }
}

pub(crate) fn open_device(name: &str) -> PyResult<Arc<dyn Device>> {
    let spec: DeviceSpec = name.parse().map_err(value_error)?;
    spec.open().map_err(value_error)
}

/// The items of `allocconf check --format json`, each with its text.
pub(crate) fn diagnostics_json(diagnostics: &Diagnostics) -> String {
    let with_text = |diagnostic: &Diagnostic| {
        let mut fields = json!(diagnostic);
        fields["rendered"] = diagnostic.to_string().into();
        fields
    };
    Value::from_iter(diagnostics.iter().map(with_text)).to_string()
}

#[pyfunction]
pub(crate) fn check(
    py: Python<'_>,
    inputs: Inputs,
    target: Option<&str>,
    device: &str,
) -> PyResult<String> {
    py.detach(|| {
        catch_panic(|| {
            let device = device.parse().map_err(value_error)?;
            let diagnostics = internals::Inputs::from(inputs).check(target, device);
            Ok(diagnostics_json(&diagnostics.map_err(value_error)?))
        })
    })
}

#[pyfunction]
pub(crate) fn export(
    py: Python<'_>,
    inputs: Inputs,
    target: &str,
    stale: Vec<String>,
) -> PyResult<(String, String)> {
    py.detach(|| {
        catch_panic(|| {
            let export =
                internals::Inputs::from(inputs).export(target, &stale, &open_device("auto")?);
            let (changes, diagnostics) = export.map_err(value_error)?;
            Ok((json!(changes).to_string(), diagnostics_json(&diagnostics)))
        })
    })
}
