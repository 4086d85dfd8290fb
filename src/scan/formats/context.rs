//! The state that the readers of one file share.

use std::ops::Range;

use super::dialect::Dialect;
use super::fallback::Fallback;
use crate::scan::script::{Script, Step};
use crate::scan::text::MappedText;
use crate::settings::MAX_NESTING;

/// Why the rest of a file was not read.
pub(in crate::scan) enum ReadError {
    TooLarge,
    TooDeep(Range<usize>),
    TooCostly(Range<usize>),
    /// The format, the place, and what is wrong there in words that quote no value.
    Malformed(&'static str, Range<usize>, String),
    Template(Range<usize>),
}

/// Reads a script that another format holds, in the given dialect.
type ScriptReader = fn(&mut ReadContext, Dialect, &MappedText) -> Vec<Step>;

/// The state that the readers of one file share.
pub(super) struct ReadContext {
    pub(super) script: Script,
    pub(super) read_error: Option<ReadError>,
    depth: usize,
    /// The work that tree-sitter has done on all the scripts in the file.
    pub(super) parser_steps: usize,
    /// How much has been copied out of the nodes of YAML or TOML.
    pub(super) copied_bytes: usize,
    /// Formats nest in each other, so a reader reaches the others through this function.
    script_reader: ScriptReader,
}

impl ReadContext {
    pub(super) fn new(script_reader: ScriptReader) -> Self {
        Self {
            script: Script::default(),
            read_error: None,
            depth: 0,
            parser_steps: 0,
            copied_bytes: 0,
            script_reader,
        }
    }

    pub(super) fn read_script(&mut self, dialect: Dialect, text: &MappedText) -> Vec<Step> {
        (self.script_reader)(self, dialect, text)
    }

    /// Gives the fallback reader a range of `text` whose inner format the parser does not know.
    pub(super) fn read_literals(&mut self, text: &MappedText, range: Range<usize>) {
        self.script
            .literals
            .extend(Fallback::embedded().read(text, range));
    }

    pub(super) fn stop(&mut self, read_error: ReadError) {
        self.read_error.get_or_insert(read_error);
    }

    /// Goes one level deeper, unless that passes the limit. `at` is the offset in `text` where it starts.
    pub(super) fn descend(&mut self, text: &MappedText, at: usize) -> bool {
        if self.depth == MAX_NESTING {
            self.stop(ReadError::TooDeep(text.place(at..at)));
            return false;
        }
        self.depth += 1;
        true
    }

    pub(super) fn ascend(&mut self) {
        self.depth -= 1;
    }
}
