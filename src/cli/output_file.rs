//! Files that are written whole or not at all, and never over an input.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::outcome::Failure;

/// A file in the making. Dropped without [`commit`](Self::commit), it leaves its path as it was.
///
/// Until then the contents are in a file with no name, so that Ctrl-C leaves nothing behind either.
pub(super) struct OutputFile {
    pub(super) writer: BufWriter<File>,
    path: PathBuf,
    /// For a pipe, a terminal or a standard stream.
    is_written_directly: bool,
}

impl OutputFile {
    pub(super) fn create(path: &Path, inputs: &[&Path]) -> Result<Self, Failure> {
        if let Some(input) = inputs.iter().find(|input| is_same_file(path, input)) {
            let (path, input) = (path.display(), input.display());
            return Err(Failure::Message(format!(
                "refusing to write {path} over the input {input}; choose another name"
            )));
        }
        Self::open(path).map_err(|error| cannot_write(path, &error))
    }

    fn open(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        let is_special = existing.as_ref().is_some_and(|file| !file.is_file());
        if let Some(file) = standard_stream(path).or_else(|| is_special.then(|| File::create(path)))
        {
            return Ok(Self {
                writer: BufWriter::new(file?),
                path: path.to_owned(),
                is_written_directly: true,
            });
        }
        // A link keeps pointing where it did, at the new contents.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        Ok(Self {
            writer: BufWriter::new(draft_beside(&path)?.into_file()),
            path,
            is_written_directly: false,
        })
    }

    pub(super) fn commit_text(mut self, text: &str) -> Result<(), Failure> {
        match self.writer.write_all(text.as_bytes()) {
            Ok(()) => self.commit(),
            Err(error) => Err(cannot_write(&self.path, &error)),
        }
    }

    /// Whether both would end up as one file, so that the later would replace the earlier.
    pub(super) fn replaces(&self, other: &Self) -> bool {
        !self.is_written_directly && self.path == other.path
    }

    pub(super) fn commit(mut self) -> Result<(), Failure> {
        (self.finish()).map_err(|error| cannot_write(&self.path, &error))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.writer.flush()?;
        if self.is_written_directly {
            return Ok(());
        }
        let (contents, mut draft) = (self.writer.get_mut(), draft_beside(&self.path)?);
        if let Ok(existing) = fs::metadata(&self.path) {
            draft.as_file().set_permissions(existing.permissions())?;
        }
        contents.rewind()?;
        io::copy(contents, draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        Ok(draft.into_temp_path().persist(&self.path)?)
    }
}

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    (tempfile::Builder::new().prefix(".allocconf-"))
        .make_in(path.parent().unwrap_or(path), |draft| {
            File::create_new(draft)
        })
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Failure::Message(format!("cannot write {}: {error}", path.display()))
}

/// The standard stream that is redirected to `path`. Replacing that file would lose what else it holds.
#[cfg(unix)]
fn standard_stream(path: &Path) -> Option<io::Result<File>> {
    use std::os::fd::AsFd;
    let stream = if is_same_file(path, Path::new("/dev/stdout")) {
        io::stdout().as_fd().try_clone_to_owned()
    } else if is_same_file(path, Path::new("/dev/stderr")) {
        io::stderr().as_fd().try_clone_to_owned()
    } else {
        return None;
    };
    Some(stream.map(File::from))
}

#[cfg(not(unix))]
fn standard_stream(_path: &Path) -> Option<io::Result<File>> {
    None
}

/// Where the system can tell, this sees through hard links and through `/dev/stdin`.
#[cfg(unix)]
fn is_same_file(one: &Path, other: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path| {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((file.dev(), file.ino()))
    };
    identity(one).is_some_and(|found| Some(found) == identity(other))
}

#[cfg(not(unix))]
fn is_same_file(one: &Path, other: &Path) -> bool {
    fs::canonicalize(one).is_ok_and(|found| fs::canonicalize(other).is_ok_and(|o| o == found))
}
