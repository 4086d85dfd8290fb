//! Flags that a Python class declares.

use std::ffi::OsString;

use allocconf::{Declarations, Diagnostics, Setting, internals};
use pyo3::prelude::*;
use serde_json::{Map, json};

use crate::catch_panic;
use crate::settings::{Inputs, diagnostics_json};

/// Returns the declarations file and the help, unless the declarations have errors, and those errors.
#[pyfunction]
pub(crate) fn declare_flags(name: &str, text: &str) -> PyResult<(String, String, String)> {
    catch_panic(|| {
        Ok(match Declarations::new().toml_text(name, text).registry() {
            Ok(registry) => {
                let no_errors = diagnostics_json(&Diagnostics::default());
                (registry.to_declarations(), registry.help(), no_errors)
            }
            Err(errors) => (String::new(), String::new(), diagnostics_json(&errors)),
        })
    })
}

/// Returns each flag's value and place, the arguments that are left, and the diagnostics.
#[pyfunction]
pub(crate) fn load_flags(
    declarations: &str,
    inputs: Inputs,
    arguments: Vec<OsString>,
    own_options: Vec<String>,
) -> PyResult<(String, Vec<OsString>, String)> {
    catch_panic(|| {
        let mut others = Vec::new();
        let registry = Declarations::new()
            .toml_text("declarations", declarations)
            .registry();
        let resolved = registry.and_then(|registry| {
            let own_options: Vec<_> = own_options.iter().map(String::as_str).collect();
            let taken;
            (taken, others) = registry.parse_arguments(arguments, &own_options);
            registry.resolve(&internals::Inputs::from(inputs).sources().arguments(taken))
        });
        let (settings, diagnostics) = match &resolved {
            Ok(snapshot) => (snapshot.settings(), snapshot.warnings()),
            Err(errors) => (&[][..], errors),
        };
        let describe = |setting: &Setting| {
            let place =
                (setting.location()).map(|at| (at.source(), at.line(), at.column(), at.text()));
            (
                setting.flag().name().to_owned(),
                json!([setting.value(), place]),
            )
        };
        let settings: Map<_, _> = settings.iter().map(describe).collect();
        Ok((
            json!(settings).to_string(),
            others,
            diagnostics_json(diagnostics),
        ))
    })
}
