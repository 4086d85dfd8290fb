//! The frameworks in the active Python environment, read from the metadata of its packages.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::Dependency;
use super::manifest::{Requirement, frameworks, split_archive_name};
use crate::runtimes::foreign_runtimes;
use crate::settings::source::Environment;

/// A virtual environment is activated on top of a conda one, so it comes first.
const PREFIX_VARIABLES: [&str; 2] = ["VIRTUAL_ENV", "CONDA_PREFIX"];
/// The version is among the first lines of a file that may hold a whole README.
const HEADER_BYTES: u64 = 4096;

pub(super) fn dependencies(environment: &Environment) -> Vec<Dependency> {
    let mut prefixes = PREFIX_VARIABLES
        .iter()
        .filter_map(|name| environment.get(name));
    let Some(prefix) = prefixes.find(|prefix| !prefix.is_empty()).map(Path::new) else {
        return Vec::new();
    };
    let unix = entries(&prefix.join("lib")).filter(|it| file_name(it).starts_with("python"));
    let mut libraries: Vec<_> = unix.chain([prefix.join("Lib")]).collect();
    libraries.sort();
    let packages = libraries
        .iter()
        .flat_map(|it| entries(&it.join("site-packages")));
    let requirements: Vec<_> = packages.filter_map(|it| requirement(&it)).collect();
    frameworks(&requirements, &prefix.to_string_lossy())
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

fn file_name(path: &Path) -> &str {
    (path.file_name().and_then(|name| name.to_str())).unwrap_or_default()
}

/// The package that a `.dist-info` or `.egg-info` folder describes, if it is a framework's.
fn requirement(folder: &Path) -> Option<Requirement> {
    let metadata = match folder.extension()?.to_str()? {
        "dist-info" => "METADATA",
        "egg-info" => "PKG-INFO",
        _ => return None,
    };
    let named = split_archive_name(folder.file_stem()?.to_str()?)?;
    foreign_runtimes().find(|runtime| runtime.framework.packages.contains(&&*named.name))?;
    // The folder's name may have lost the build, as in `+rocm6.2`.
    let version = version_in(&folder.join(metadata)).or(named.version);
    Some(Requirement { version, ..named })
}

fn version_in(metadata: &Path) -> Option<String> {
    let file = metadata.is_file().then(|| File::open(metadata))?.ok()?;
    let mut lines = BufReader::new(file.take(HEADER_BYTES))
        .lines()
        .map_while(Result::ok);
    lines.find_map(|line| Some(line.strip_prefix("Version:")?.trim().to_owned()))
}
