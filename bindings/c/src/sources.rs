//! The inputs of a load.

use std::mem::MaybeUninit;
use std::path::PathBuf;

use allocconf::sync::{Mutex, lock};
use allocconf::{Arguments, Environment, Sources};

use crate::argument::{null, output};
use crate::status::{Result, Status, boundary};
use crate::table::{Kind, Table};
use crate::text::{InStr, os_string};

/// The texts that a config is loaded from.
///
/// Whatever the order of the calls, variables override TOML, and overrides and arguments override both. Within
/// one of those, the later one wins.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SourcesHandle {
    pub id: u64,
}

/// Kept apart until the load, since the file that the environment names must come first.
#[derive(Default)]
struct Inputs {
    environment: Environment,
    others: Vec<Input>,
}

pub(crate) enum Input {
    File(PathBuf),
    Toml { name: String, text: String },
    Override(String),
    Arguments(Arguments),
}

static SOURCES: Table<Mutex<Inputs>> = Table::new(Kind::Sources);

impl SourcesHandle {
    /// Reads the files.
    pub(crate) fn read(self) -> Result<Sources> {
        let inputs = SOURCES.get(self.id)?;
        let inputs = lock(&inputs);
        let first = Sources::from_environment(inputs.environment.clone());
        Ok(
            (inputs.others.iter()).fold(first, |sources, input| match input {
                Input::File(path) => sources.file(path),
                Input::Toml { name, text } => sources.toml_text(name, text),
                Input::Override(assignment) => sources.set(assignment),
                Input::Arguments(arguments) => sources.arguments(arguments.clone()),
            }),
        )
    }

    fn change(self, change: impl FnOnce(&mut Inputs)) -> Result {
        change(&mut lock(&*SOURCES.get(self.id)?));
        Ok(())
    }

    pub(crate) fn add(self, input: Input) -> Result {
        self.change(|inputs| inputs.others.push(input))
    }
}

/// Makes an empty set of sources, from which every setting would get its default.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_sources_create(
    sources: Option<&mut MaybeUninit<SourcesHandle>>,
) -> Status {
    boundary(|| {
        let sources = output(sources, "sources")?;
        sources.id = SOURCES.insert(Mutex::default())?;
        Ok(())
    })
}

/// Destroys the sources. Configs that were loaded from them stay valid.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_sources_destroy(sources: SourcesHandle) -> Status {
    boundary(|| SOURCES.destroy(sources.id))
}

/// Takes a copy of this process's variables as the environment, in place of any earlier one.
///
/// The file that its ALLOCCONF_CONFIG names is read too, before any other TOML. As with getenv, no
/// other thread may change the variables meanwhile.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_sources_set_process_environment(sources: SourcesHandle) -> Status {
    boundary(|| sources.change(|inputs| inputs.environment = Environment::from_process()))
}

/// Takes a copy of `variables` as the environment, in place of any earlier one.
///
/// Like `environ`, it is an array of "NAME=value" that ends in NULL. As with getenv, an entry
/// without "=" is passed over, and of two with one name the first counts. The file that its
/// ALLOCCONF_CONFIG names is read too. A value that is not UTF-8 is an error of the load, and only
/// if a setting reads it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allocconf_sources_set_environment(
    sources: SourcesHandle,
    variables: *const InStr,
) -> Status {
    boundary(|| {
        if variables.is_null() {
            return Err(null("variables"));
        }
        // SAFETY: the array ends in a null, at which this stops.
        let entries = (0..).map_while(|index| unsafe { *variables.add(index) }.get());
        let mut environment = Environment::default();
        // Backwards, so that the first of two entries with one name is the one that stays.
        for (index, entry) in entries.collect::<Vec<_>>().iter().enumerate().rev() {
            let entry = entry.to_bytes();
            if let Some(equals) = entry.iter().position(|&byte| byte == b'=') {
                // The entry is not quoted, since an environment holds secrets.
                let part = |bytes| os_string(bytes, &format!("variables[{index}]"));
                environment.set(part(&entry[..equals])?, part(&entry[equals + 1..])?);
            }
        }
        sources.change(|inputs| inputs.environment = environment)
    })
}

/// Adds a TOML file. Each load reads it, and fails if it is missing. On Unix, `path` may be any bytes.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_sources_add_file(sources: SourcesHandle, path: InStr) -> Status {
    boundary(|| sources.add(Input::File(os_string(path.bytes("path")?, "path")?.into())))
}

/// Adds TOML that is in memory. Diagnostics call it `name`.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_sources_add_toml(
    sources: SourcesHandle,
    name: InStr,
    text: InStr,
) -> Status {
    boundary(|| {
        sources.add(Input::Toml {
            name: name.read("name")?.into(),
            text: text.read("text")?.into(),
        })
    })
}

/// Adds "KEY=VALUE" with a full key, such as "mps.high_watermark_ratio=0.9". The load checks it.
#[unsafe(no_mangle)]
pub extern "C" fn allocconf_sources_add_override(
    sources: SourcesHandle,
    assignment: InStr,
) -> Status {
    boundary(|| sources.add(Input::Override(assignment.read("assignment")?.into())))
}
