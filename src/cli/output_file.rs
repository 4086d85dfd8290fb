//! Output files that are written atomically, and never over an input.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use super::outcome::Failure;

/// A file being written. If it is dropped without [`commit`](Self::commit), its path is unchanged.
///
/// Until the commit the contents are in an unnamed temporary file, so Ctrl-C leaves nothing behind.
pub(super) struct OutputFile {
    pub(super) writer: BufWriter<File>,
    path: PathBuf,
    /// Whether the path is a pipe, a terminal or a standard stream, which cannot be replaced.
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
        let is_special = path.exists() && !path.is_file();
        if let Some(file) = standard_stream(path).or_else(|| is_special.then(|| File::create(path)))
        {
            return Ok(Self {
                writer: BufWriter::new(file?),
                path: path.to_owned(),
                is_written_directly: true,
            });
        }
        // Write to the target of a symbolic link, so that the link survives.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        // Replacing a file needs only the right to write to its folder, so its own mode is checked here.
        if let Ok(metadata) = path.metadata() {
            if metadata.permissions().readonly() {
                return Err(io::Error::other("it is read-only"));
            }
            File::options().write(true).open(&path)?;
        }
        // Fail now, before the work, if the file cannot be created.
        AtomicWriteFile::open(&path)?.discard()?;
        Ok(Self {
            writer: BufWriter::new(tempfile::tempfile_in(path.parent().unwrap_or(&path))?),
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

    /// Whether both have the same path, so that one would overwrite the other.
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
        let mut file = AtomicWriteFile::open(&self.path)?;
        self.writer.rewind()?;
        io::copy(self.writer.get_mut(), file.as_file_mut())?;
        file.commit()
    }
}

/// Replaces the contents of a regular file, or says why it is left as it was.
#[cfg(feature = "scan")]
pub(super) fn rewrite(path: &Path, bytes: &[u8]) -> Result<(), String> {
    if !path.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    let written = OutputFile::open(path).and_then(|mut file| {
        file.writer.write_all(bytes)?;
        file.finish()
    });
    written.map_err(|error| crate::settings::source::text_file::cause(&error))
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

/// Compares regular files only, since the comparison opens them and opening a pipe can block.
fn is_same_file(one: &Path, other: &Path) -> bool {
    one.is_file() && other.is_file() && same_file::is_same_file(one, other).unwrap_or(false)
}
