//! Declarations files, beside the shipped groups that they can select and rename.

use std::path::Path;
use std::sync::Arc;

use super::SHIPPED_GROUPS;
use crate::diagnostic::{Diagnostics, SourceText};
use crate::settings::declarations;
use crate::settings::flag::Registry;
use crate::settings::source::{MAX_FILE_BYTES, text_file};

/// Flags that are declared as data, in one or more declarations files.
///
/// ```
/// use allocconf::{Config, Declarations, Sources, Value};
///
/// let text = r#"
///     format = 1
///     [[group]]
///     table = "runtime.engine"
///     doc = "The inference engine."
///     flag = [{ key = "workers", doc = "How many threads decode.", type = "integer", default = 4 }]
/// "#;
/// let registry = Declarations::new().toml_text("engine.flags.toml", text).registry()?;
/// let config = Config::load_from(&registry, &Sources::new().set("runtime.engine.workers=8"))?;
/// let workers = config.snapshot().find("runtime.engine.workers").unwrap();
/// assert_eq!(workers.value(), &Value::Integer(8));
/// # Ok::<(), allocconf::Diagnostics>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Declarations {
    files: Vec<Arc<SourceText>>,
    failures: Diagnostics,
}

impl Declarations {
    /// No declarations, which leaves the shipped groups.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a declarations file, which must exist.
    pub fn file(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        self.add(
            &path.to_string_lossy(),
            text_file::read(path, MAX_FILE_BYTES),
        )
    }

    /// Adds declarations that are already in memory. Diagnostics call them `name`.
    pub fn toml_text(self, name: &str, text: impl Into<String>) -> Self {
        self.add(
            name,
            text_file::from_memory(name, text.into(), MAX_FILE_BYTES),
        )
    }

    fn add(mut self, name: &str, text: Result<String, Diagnostics>) -> Self {
        match text {
            Ok(text)
                if self
                    .files
                    .iter()
                    .any(|it| it.name == name && it.text == text) => {}
            Ok(text) => self.files.push(SourceText::new(name, text)),
            Err(errors) => self.failures.extend(errors),
        }
        self
    }

    /// The shipped groups that the files select, and then the groups that they declare.
    ///
    /// It fails with every error and its place. The groups last for the life of the process, and
    /// equal declarations share them.
    pub fn registry(&self) -> Result<Registry, Diagnostics> {
        self.failures.clone().into_result(())?;
        declarations::read(&self.files, SHIPPED_GROUPS)
    }
}

impl Registry {
    /// The declarations file of this registry, for `allocconf --declarations`.
    ///
    /// Code cannot be written as data, so a group's [rules](crate::GroupSpec::rules) are left out,
    /// and a type of your own becomes the type of its [kind](crate::FlagValue::kind).
    pub fn to_declarations(&self) -> String {
        self.declarations_beside(SHIPPED_GROUPS)
    }
}
