//! From text to numbered lines, whatever their ending.

use std::io::{self, BufRead, BufReader};

use super::row::Quoting;
use crate::tuning::trace::TraceError;
use crate::tuning::trace::input::{CHUNK_BYTES, Content};

/// Keeps a file without line breaks from filling the memory.
const MAX_LINE_BYTES: usize = 64 << 10;

pub(super) struct Lines<'a> {
    input: BufReader<Content<'a>>,
    number: u64,
    /// What ended the last line. The end of the file leaves `None`.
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

    pub(super) fn is_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Moves to the next line that is not a row of empty cells, and says whether there is one.
    pub(super) fn advance_to_filled(&mut self) -> Result<bool, TraceError> {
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

    /// Appends the lines over which a quoted cell goes on.
    pub(super) fn join_quoted(&mut self, separator: char) -> Result<(), TraceError> {
        if !self.text.contains('"') {
            return Ok(());
        }
        let first = self.number;
        let unclosed = || TraceError::new(Some(first), "a quote is not closed");
        let mut quoting = Quoting::Start.after_all(&self.text, separator);
        while quoting == Quoting::Open {
            self.text.push('\n');
            let start = self.text.len();
            if start > MAX_LINE_BYTES || !self.append_line()? {
                return Err(unclosed());
            }
            for letter in self.text[start..].trim_end().chars() {
                let next = quoting.after(letter, separator);
                // A stray quote has met the start of another cell, and would swallow the rows between.
                if (quoting, next) == (Quoting::Closed, Quoting::Plain) {
                    return Err(unclosed());
                }
                quoting = next;
            }
        }
        Ok(())
    }

    fn append_line(&mut self) -> Result<bool, TraceError> {
        let read = self.read_line();
        read.map_err(|error| TraceError::new(Some(self.number + 1), error))?;
        if self.bytes.is_empty() && !self.is_ended() {
            return Ok(false);
        }
        self.number += 1;
        // Cells that matter are ASCII, so another encoding in a note does no harm.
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
