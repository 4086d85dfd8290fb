//! Finds the events of a Chrome trace, one at a time, without parsing them.
//!
//! The profiler does not always write valid JSON: names hold raw quotes, backslashes, control
//! characters and broken UTF-8, and values may be `inf`, `N/A` or missing. None of that touches a
//! memory event, so this follows only strings and brackets, and leaves the rest to serde.

use std::io::{self, Read};
use std::ops::Range;

use crate::settings::MAX_NESTING;
use crate::tuning::trace::TraceError;
use crate::tuning::trace::input::{CHUNK_BYTES, Content, too_deep};

/// A memory event takes about 300 bytes. Longer events than this are skipped.
const MAX_EVENT_BYTES: u64 = 1 << 20;
const MAX_LOOKAHEAD: u64 = 4096;

pub(super) struct Event<'a> {
    pub(super) line: u64,
    /// As written, with its escapes.
    pub(super) name: &'a [u8],
    pub(super) json: &'a [u8],
}

/// The buffered part of the input. Positions count from the start of the input.
struct Window<'a> {
    input: Content<'a>,
    bytes: Vec<u8>,
    start: u64,
}

impl Window<'_> {
    #[inline]
    fn get(&mut self, at: u64) -> io::Result<Option<u8>> {
        match self.bytes.get((at - self.start) as usize) {
            Some(&byte) => Ok(Some(byte)),
            None => self.read_up_to(at),
        }
    }

    #[cold]
    fn read_up_to(&mut self, at: u64) -> io::Result<Option<u8>> {
        let kept = (MAX_EVENT_BYTES + 3 * MAX_LOOKAHEAD) as usize;
        if self.bytes.len() > 2 * kept {
            let dropped = self.bytes.len() - kept;
            self.bytes.drain(..dropped);
            self.start += dropped as u64;
        }
        let mut chunk = self.input.by_ref().take(CHUNK_BYTES as u64);
        chunk.read_to_end(&mut self.bytes)?;
        Ok(self.bytes.get((at - self.start) as usize).copied())
    }

    /// Empty if the range is no longer buffered.
    fn slice(&self, range: Range<u64>) -> &[u8] {
        let held = range.start.checked_sub(self.start);
        held.map_or(&[], |from| {
            &self.bytes[from as usize..(range.end - self.start) as usize]
        })
    }
}

pub(super) struct Events<'a> {
    window: Window<'a>,
    at: u64,
    line: u64,
    /// The brackets that will close what is open.
    open: Vec<u8>,
    /// The depth of the list of events, while it is open.
    list_depth: Option<usize>,
    pub(super) found_list: bool,
}

impl<'a> Events<'a> {
    pub(super) fn new(input: Content<'a>) -> Self {
        Self {
            window: Window {
                input,
                bytes: Vec::new(),
                start: 0,
            },
            at: 0,
            line: 1,
            open: Vec::new(),
            list_depth: None,
            found_list: false,
        }
    }

    /// Calls `visit` for each event, and checks that the document is whole.
    pub(super) fn for_each(
        &mut self,
        mut visit: impl FnMut(Event<'_>) -> Result<(), TraceError>,
    ) -> Result<(), TraceError> {
        let (mut event_start, mut event_line) = (0, 0);
        let (mut key, mut name) = (0..0, 0..0);
        let mut is_value = false;
        while let Some(byte) = self.next_byte()? {
            match byte {
                b'"' => {
                    let text = self.string(is_value)?;
                    if !is_value {
                        key = text;
                    } else if self.is_in_event() && self.window.slice(key.clone()) == b"name" {
                        name = text;
                    }
                }
                b':' => is_value = true,
                b',' => is_value = false,
                b'{' | b'[' => {
                    self.enter(byte, key.clone())?;
                    is_value = false;
                    if self.is_in_event() {
                        (event_start, event_line, name) = (self.at - 1, self.line, 0..0);
                    }
                }
                b'}' | b']' => {
                    if self.is_in_event() && self.at - event_start <= MAX_EVENT_BYTES {
                        visit(Event {
                            line: event_line,
                            name: self.window.slice(name.clone()),
                            json: self.window.slice(event_start..self.at),
                        })?;
                    }
                    self.leave(byte)?;
                    if self.open.is_empty() {
                        return self.expect_end();
                    }
                }
                _ => {}
            }
        }
        Err(self.truncated())
    }

    #[inline]
    fn next_byte(&mut self) -> io::Result<Option<u8>> {
        let byte = self.window.get(self.at)?;
        self.at += u64::from(byte.is_some());
        self.line += u64::from(byte == Some(b'\n'));
        Ok(byte)
    }

    fn is_in_event(&self) -> bool {
        self.list_depth
            .is_some_and(|depth| self.open.len() == depth + 1)
    }

    fn enter(&mut self, bracket: u8, key: Range<u64>) -> Result<(), TraceError> {
        if self.open.len() == MAX_NESTING {
            return Err(TraceError::new(Some(self.line), too_deep()));
        }
        let is_list = match self.open[..] {
            [] => true,
            [b'}'] => self.window.slice(key) == b"traceEvents",
            _ => false,
        };
        self.open.push(if bracket == b'[' { b']' } else { b'}' });
        if bracket == b'[' && is_list {
            (self.list_depth, self.found_list) = (Some(self.open.len()), true);
        }
        Ok(())
    }

    fn leave(&mut self, bracket: u8) -> Result<(), TraceError> {
        self.list_depth.take_if(|depth| *depth == self.open.len());
        match self.open.pop() == Some(bracket) {
            true => Ok(()),
            false => Err(self.damaged(&format!("`{}` closes nothing", bracket as char))),
        }
    }

    /// Skips a string whose opening quote has been read, and returns the range of its text.
    fn string(&mut self, is_value: bool) -> Result<Range<u64>, TraceError> {
        let start = self.at;
        loop {
            match self.next_byte()? {
                None => return Err(self.truncated()),
                Some(b'\\') => drop(self.next_byte()?),
                Some(b'"') if self.ends_string(is_value)? => break,
                _ => {}
            }
        }
        // An unclosed string must not swallow a memory event.
        let text = start..self.at - 1;
        match self.window.slice(text.clone()).strip_suffix(b"\"[memory]") {
            Some([.., b':' | b' ']) => Err(self.damaged("a string is not closed")),
            _ => Ok(text),
        }
    }

    /// Whether the quote just read is followed by what follows a string in valid JSON.
    fn ends_string(&mut self, is_value: bool) -> io::Result<bool> {
        let (next, after) = self.next_token(self.at)?;
        Ok(match (next, self.open.last(), is_value) {
            (None, ..) | (Some(b':'), Some(b'}'), false) | (Some(b',' | b']'), Some(b']'), _) => {
                true
            }
            (Some(b','), _, true) => matches!(self.next_token(after)?.0, None | Some(b'"' | b'}')),
            (Some(b'}'), _, true) if self.open.len() == 1 => true,
            (Some(b'}'), _, true) => {
                matches!(self.next_token(after)?.0, None | Some(b',' | b']' | b'}'))
            }
            _ => false,
        })
    }

    /// The next byte that is not white space, if one is near, and the position after it.
    fn next_token(&mut self, from: u64) -> io::Result<(Option<u8>, u64)> {
        for at in from..from + MAX_LOOKAHEAD {
            let byte = self.window.get(at)?;
            if !byte.is_some_and(|byte| byte.is_ascii_whitespace()) {
                return Ok((byte, at + 1));
            }
        }
        Ok((None, from))
    }

    fn expect_end(&mut self) -> Result<(), TraceError> {
        while let Some(byte) = self.next_byte()? {
            if !byte.is_ascii_whitespace() && byte != 0x1a {
                return Err(self.damaged("there is more after the end of the document"));
            }
        }
        Ok(())
    }

    fn damaged(&self, problem: &str) -> TraceError {
        TraceError::new(Some(self.line), format!("the JSON is damaged: {problem}"))
    }

    fn truncated(&self) -> TraceError {
        TraceError::new(
            Some(self.line),
            "the JSON is truncated; export or copy the profile again",
        )
    }
}
