//! Reads numbered lines, with any line ending.

use std::io::{self, BufRead, BufReader};

use super::cells::Cells;
use crate::tuning::trace::TraceError;
use crate::tuning::trace::input::{CHUNK_BYTES, Content};

/// Keeps a file without line breaks from filling the memory.
const MAX_LINE_BYTES: usize = 64 << 10;

pub(super) struct Lines<'a> {
    input: BufReader<Content<'a>>,
    number: u64,
    /// The byte that ended the last line, or `None` at the end of the file.
    ending: Option<u8>,
    bytes: Vec<u8>,
    text: String,
}

impl<'a> Lines<'a> {
    pub(super) fn new(content: Content<'a>) -> Self {
        Self {
            input: BufReader::with_capacity(CHUNK_BYTES, content),
            number: 0,
            ending: None,
            bytes: Vec::new(),
            text: String::new(),
        }
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn has_line_end(&self) -> bool {
        self.ending.is_some()
    }

    /// Moves to the next line that is not a row of empty cells, and returns whether there is one.
    pub(super) fn next_non_empty(&mut self) -> Result<bool, TraceError> {
        loop {
            self.text.clear();
            if !self.append_line()? {
                return Ok(false);
            }
            // 0x1a is the end-of-file mark of old Windows tools.
            if self
                .text
                .bytes()
                .any(|byte| !b" \t,;|\"\x1a".contains(&byte))
            {
                return Ok(true);
            }
        }
    }

    /// Reads more lines into `cells` for as long as a quoted cell continues.
    pub(super) fn finish_row(&mut self, cells: &mut Cells) -> Result<(), TraceError> {
        let first = self.number;
        while cells.is_open {
            self.text.push('\n');
            let start = self.text.len();
            let has_line = start <= MAX_LINE_BYTES && self.append_line()?;
            // A stray quote ends at the quote that opens a later cell, and would hide the rows between.
            let line = self.text[start..].trim_end().replace("\"\"", "");
            let after_quote = line.split_once('"').map_or("", |(_, rest)| rest);
            if !has_line || !(after_quote.is_empty() || after_quote.starts_with(cells.separator)) {
                return Err(TraceError::new(Some(first), "a quote is not closed"));
            }
            cells.extend(&self.text[start..]);
        }
        Ok(())
    }

    fn append_line(&mut self) -> Result<bool, TraceError> {
        let read = self.read_line();
        read.map_err(|error| TraceError::new(Some(self.number + 1), error))?;
        if self.bytes.is_empty() && !self.has_line_end() {
            return Ok(false);
        }
        self.number += 1;
        // The required cells are ASCII, so invalid UTF-8 in another cell does no harm.
        self.text += String::from_utf8_lossy(&self.bytes).trim_start_matches('\u{feff}');
        Ok(true)
    }

    fn read_line(&mut self) -> io::Result<()> {
        self.bytes.clear();
        while self.bytes.len() <= MAX_LINE_BYTES {
            let chunk = match self.input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                chunk => chunk?,
            };
            if self.ending.take() == Some(b'\r') && chunk.first() == Some(&b'\n') {
                self.input.consume(1);
                continue;
            }
            let end = chunk.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
            let length = end.unwrap_or(chunk.len());
            self.bytes.extend_from_slice(&chunk[..length]);
            self.ending = end.map(|end| chunk[end]);
            self.input.consume(length + usize::from(end.is_some()));
            if (end.is_some() || length == 0) && self.bytes.len() <= MAX_LINE_BYTES {
                return Ok(());
            }
        }
        Err(io::Error::other("the line is over the limit of 64 KiB"))
    }
}
