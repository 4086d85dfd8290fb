//! Finds the Python interpreter in a command line.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::settings::source::Environment;

const MAX_SHEBANG_BYTES: u64 = 1024;

#[derive(Debug, Eq, PartialEq)]
pub(crate) enum Interpreter {
    /// The program is Python, or a script with a Python shebang.
    Python,
    /// Another program runs first. It may or may not start Python with our variables.
    Wrapper,
    /// Python has this option, which stops it from loading the recorder.
    Isolated(char),
}

impl Interpreter {
    pub(crate) fn of(program: &Path, arguments: &[OsString]) -> Self {
        let mut words = match is_python(program.as_ref()) {
            true => Vec::new(),
            false => shebang(program),
        };
        // `#!/usr/bin/env python` only looks the name up.
        let is_env = |word: &OsString| Path::new(word).ends_with("env");
        if words.first().is_some_and(is_env) {
            words.remove(0);
        }
        words.push(program.into());
        words.extend_from_slice(arguments);

        let Some(position) = words.iter().position(|word| is_python(word)) else {
            return Self::Wrapper;
        };
        match isolating_option(&words[position + 1..]) {
            Some(option) => Self::Isolated(option),
            None if position == 0 => Self::Python,
            None => Self::Wrapper,
        }
    }
}

/// The file that `program` names, or `program` itself if the search path has none.
pub(crate) fn locate_program(program: &OsStr, environment: &Environment) -> PathBuf {
    which::which_in(program, environment.get("PATH"), ".").unwrap_or_else(|_| program.into())
}

/// Whether `word` is a name such as `python`, `.venv/bin/python3.13t` or `pythonw.exe`.
pub(super) fn is_python(word: &OsStr) -> bool {
    let name = Path::new(word).file_name().unwrap_or_default();
    let name = name.to_string_lossy().to_lowercase();
    let version = name.trim_end_matches(".exe").strip_prefix("python");
    let is_version = |text: &str| text.chars().all(|c| c.is_ascii_digit() || c == '.');
    version.is_some_and(|version| is_version(version.trim_end_matches(['d', 't', 'w'])))
        && !word.to_string_lossy().contains('=')
}

fn shebang(program: &Path) -> Vec<OsString> {
    let mut line = String::new();
    // Opening a pipe could block. A binary or unreadable file leaves the line empty.
    if program.is_file()
        && let Ok(file) = File::open(program)
    {
        let _ = BufReader::new(file.take(MAX_SHEBANG_BYTES)).read_line(&mut line);
    }
    let words = line.strip_prefix("#!").unwrap_or_default();
    words.split_whitespace().map(OsString::from).collect()
}

/// The first of `-I`, `-E` and `-S` among the interpreter's own options.
fn isolating_option(arguments: &[OsString]) -> Option<char> {
    let mut words = arguments.iter().map(|word| word.to_string_lossy());
    while let Some(word) = words.next() {
        if word == "--check-hash-based-pycs" {
            words.next();
            continue;
        }
        let is_cluster = |letters: &&str| !letters.is_empty() && !letters.starts_with('-');
        let letters = word.strip_prefix('-').filter(is_cluster)?;
        for (index, letter) in letters.char_indices() {
            match letter {
                'I' | 'E' | 'S' => return Some(letter),
                'c' | 'm' => return None,
                'W' | 'X' => {
                    if index + 1 == letters.len() {
                        words.next();
                    }
                    break;
                }
                _ => {}
            }
        }
    }
    None
}
