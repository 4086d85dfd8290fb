//! Reads a pickle as data. Nothing in it is looked up or called.

use std::io::{self, BufRead, BufReader, Read};

use super::values::{TOO_MANY, Value, Values};
use crate::settings::MAX_NESTING;
use crate::tuning::trace::input::{CHUNK_BYTES, Content, MAX_IMPORT_BYTES, too_deep, too_large};
use crate::tuning::trace::{MAX_SITE_BYTES, TraceError};

/// Longer text is cut, since the reader has no use for it.
const KEPT_TEXT_BYTES: u64 = MAX_SITE_BYTES as u64;
/// Python adds to a container 1,000 items at a time.
const MAX_STACK: usize = 1 << 24;

/// Returns the pickle's values and its outermost one. Of its text, only `known_strings` and the
/// names of source files are kept.
pub(super) fn load(
    content: Content<'_>,
    known_strings: &'static [&'static str],
) -> Result<(Values, Value), TraceError> {
    let mut unpickler = Unpickler {
        input: BufReader::with_capacity(CHUNK_BYTES, content),
        position: 0,
        values: Values::new(known_strings),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: Vec::new(),
        text: Vec::new(),
    };
    loop {
        let position = unpickler.position;
        match unpickler.step() {
            Ok(None) => {}
            Ok(Some(root)) => return Ok((unpickler.values, root)),
            Err(error) => {
                let problem = match error.kind() {
                    io::ErrorKind::UnexpectedEof => "it is truncated; dump or copy it again".into(),
                    _ => error.to_string(),
                };
                return Err(TraceError::new(
                    None,
                    format!("byte {position} of the pickle: {problem}"),
                ));
            }
        }
    }
}

struct Unpickler<'a> {
    input: BufReader<Content<'a>>,
    position: u64,
    values: Values,
    stack: Vec<Value>,
    /// Where each open group of items starts on the stack.
    marks: Vec<usize>,
    memo: Vec<Value>,
    /// The last operand, or its start if it is long.
    text: Vec<u8>,
}

fn damaged(problem: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("it is damaged: {problem}"))
}

fn refused(opcode: &str) -> io::Error {
    io::Error::other(format!(
        "refused, because it names or calls a class or function ({opcode}); \
         a snapshot is plain data, and nothing in this file was run"
    ))
}

impl Unpickler<'_> {
    /// Runs one opcode, and returns the outermost value after the last. The comments give the
    /// names that Python's `pickletools` uses.
    fn step(&mut self) -> io::Result<Option<Value>> {
        self.check_limits()?;
        match self.unsigned::<1>()? as u8 {
            b'.' => return self.stop().map(Some),
            0x80 => match self.unsigned::<1>()? {
                0..=5 => {}
                newer => {
                    return Err(io::Error::other(format!(
                        "protocol {newer} is unknown; dump it with protocol 5 or lower"
                    )));
                }
            },
            0x95 => drop(self.length::<8>()?), // FRAME
            b'(' => self.marks.push(self.stack.len()),
            b'0' if self.marks.last() == Some(&self.stack.len()) => drop(self.marks.pop()), // POP
            b'0' => self.stack.truncate(self.last(1)?),
            b'1' => self.mark().map(|start| self.stack.truncate(start))?, // POP_MARK
            b'2' => self.stack.push(self.top()?),                         // DUP

            0x94 => self.put(self.memo.len() as u64)?, // MEMOIZE
            b'q' => self.unsigned::<1>().and_then(|index| self.put(index))?,
            b'r' => self.unsigned::<4>().and_then(|index| self.put(index))?,
            b'p' => self
                .decimal()
                .and_then(|index| self.put(index.unwrap_or(u64::MAX)))?,
            b'h' => self.unsigned::<1>().and_then(|index| self.get(index))?,
            b'j' => self.unsigned::<4>().and_then(|index| self.get(index))?,
            b'g' => self
                .decimal()
                .and_then(|index| self.get(index.unwrap_or(u64::MAX)))?,

            b']' | b')' | 0x8f => self.collect(self.stack.len(), false)?, // EMPTY_LIST, _TUPLE, _SET
            b'}' => self.collect(self.stack.len(), true)?,
            b'l' | b't' | 0x91 => self.mark().and_then(|start| self.collect(start, false))?,
            b'd' => self.mark().and_then(|start| self.collect(start, true))?,
            opcode @ 0x85..=0x87 => self.collect(self.last(usize::from(opcode - 0x84))?, false)?, // TUPLE1 to 3
            b'a' => self.add(self.last(1)?, false)?,
            b's' => self.add(self.last(2)?, true)?,
            b'e' | 0x90 => self.mark().and_then(|start| self.add(start, false))?, // APPENDS, ADDITEMS
            b'u' => self.mark().and_then(|start| self.add(start, true))?,         // SETITEMS

            b'c' => return Err(refused("GLOBAL")),
            0x93 => return Err(refused("STACK_GLOBAL")),
            0x82..=0x84 => return Err(refused("EXT")),
            b'R' => return Err(refused("REDUCE")),
            b'b' => return Err(refused("BUILD")),
            b'i' => return Err(refused("INST")),
            b'o' => return Err(refused("OBJ")),
            0x81 | 0x92 => return Err(refused("NEWOBJ")),
            b'P' | b'Q' => return Err(refused("PERSID")),

            opcode => self.scalar(opcode).map(|value| self.stack.push(value))?,
        }
        Ok(None)
    }

    fn scalar(&mut self, opcode: u8) -> io::Result<Value> {
        let number = match opcode {
            0x88 => return Ok(Value::TRUE),
            0x89 => return Ok(Value::FALSE),
            b'N' => None,
            b'G' => self.unsigned::<8>().map(|_| None)?, // BINFLOAT
            b'F' => self.line().map(|()| None)?,
            b'K' => Some(self.unsigned::<1>()?),
            b'M' => Some(self.unsigned::<2>()?),
            b'J' => Some(self.unsigned::<4>()?).filter(|&number| number < 1 << 31),
            b'I' | b'L' => self.decimal()?,
            0x8a => self.long::<1>()?,
            0x8b => self.long::<4>()?,
            _ => return self.string(opcode),
        };
        Ok(self.values.new_number(number))
    }

    fn string(&mut self, opcode: u8) -> io::Result<Value> {
        match opcode {
            0x8c | b'U' | b'C' => drop(self.counted::<1>()?), // SHORT_BINUNICODE, _BINSTRING, _BINBYTES
            b'X' | b'T' | b'B' => drop(self.counted::<4>()?),
            0x8d | 0x8e | 0x96 => drop(self.counted::<8>()?), // BINUNICODE8, BINBYTES8, BYTEARRAY8
            b'V' => self.line()?,
            b'S' => self
                .line()
                .map(|()| self.text.retain(|&byte| byte != b'\''))?,
            _ => return Err(damaged(format_args!("{opcode:#04x} is no opcode for data"))),
        }
        Ok(self.values.new_text(&self.text))
    }

    fn check_limits(&mut self) -> io::Result<()> {
        if self.marks.len() > MAX_NESTING {
            return Err(too_deep());
        }
        let handles = (self.stack.len() + self.memo.len()) * size_of::<Value>();
        self.values.source_bytes = self.position;
        if self.stack.len() > MAX_STACK || !self.values.is_within_limit(handles as u64) {
            return Err(io::Error::other(TOO_MANY));
        }
        Ok(())
    }

    fn stop(&mut self) -> io::Result<Value> {
        for byte in self.input.by_ref().bytes() {
            if !byte?.is_ascii_whitespace() {
                return Err(io::Error::other(
                    "there is more after its end; dump one snapshot to each file",
                ));
            }
        }
        match (&self.stack[..], &self.marks[..]) {
            (&[root], []) => Ok(root),
            _ => Err(damaged("it does not end with one value")),
        }
    }

    /// Where the last `count` values start on the stack.
    fn last(&self, count: usize) -> io::Result<usize> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let start = self.stack.len().checked_sub(count);
        start
            .filter(|&start| start >= floor)
            .ok_or_else(|| damaged("a value is missing"))
    }

    fn top(&self) -> io::Result<Value> {
        Ok(self.stack[self.last(1)?])
    }

    fn mark(&mut self) -> io::Result<usize> {
        self.marks.pop().ok_or_else(|| damaged("a mark is missing"))
    }

    /// Replaces the values from `start` on with a container of them.
    fn collect(&mut self, start: usize, is_dict: bool) -> io::Result<()> {
        let container = self.values.new_container(is_dict);
        self.values.fill(container, &self.stack[start..])?;
        self.stack.truncate(start);
        self.stack.push(container);
        Ok(())
    }

    /// Moves the values from `start` on into the container below them.
    fn add(&mut self, start: usize, is_dict: bool) -> io::Result<()> {
        let target = self.stack[self.last(self.stack.len() - start + 1)?];
        if target.is_dict() != is_dict {
            return Err(damaged("items have no place to go"));
        }
        self.values.fill(target, &self.stack[start..])?;
        self.stack.truncate(start);
        Ok(())
    }

    fn put(&mut self, index: u64) -> io::Result<()> {
        // Picklers count up, so a far index is not worth a table of that size.
        if index > self.memo.len() as u64 + 1024 {
            return Err(damaged(format_args!("memo {index} is out of sequence")));
        }
        let index = index as usize;
        self.memo
            .resize(self.memo.len().max(index + 1), Value::OTHER);
        self.memo[index] = self.top()?;
        Ok(())
    }

    fn get(&mut self, index: u64) -> io::Result<()> {
        let value = usize::try_from(index)
            .ok()
            .and_then(|index| self.memo.get(index));
        self.stack
            .push(*value.ok_or_else(|| damaged(format_args!("memo {index} is not set")))?);
        Ok(())
    }

    fn unsigned<const BYTES: usize>(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.input.read_exact(&mut bytes[..BYTES])?;
        self.position += BYTES as u64;
        Ok(u64::from_le_bytes(bytes))
    }

    fn length<const BYTES: usize>(&mut self) -> io::Result<u64> {
        let length = self.unsigned::<BYTES>()?;
        match length.saturating_add(self.position) <= MAX_IMPORT_BYTES {
            true => Ok(length),
            false => Err(too_large()),
        }
    }

    /// Reads a length and that many bytes, keeps the first in `text`, and returns the length.
    fn counted<const BYTES: usize>(&mut self) -> io::Result<u64> {
        let length = self.length::<BYTES>()?;
        let kept = length.min(KEPT_TEXT_BYTES);
        self.text.resize(kept as usize, 0);
        self.input.read_exact(&mut self.text)?;
        // If the input ends here, the next opcode is missing, which is reported.
        if length > kept {
            io::copy(
                &mut self.input.by_ref().take(length - kept),
                &mut io::sink(),
            )?;
        }
        self.position += length;
        Ok(length)
    }

    /// An integer of any length, if it is one of 64 bits and not negative.
    fn long<const BYTES: usize>(&mut self) -> io::Result<Option<u64>> {
        let is_whole = self.counted::<BYTES>()? <= KEPT_TEXT_BYTES;
        let is_negative = self.text.last().is_some_and(|&byte| byte >= 0x80);
        let push = |number: u64, &byte| Some(number.checked_mul(256)? | u64::from(byte));
        Ok(self
            .text
            .iter()
            .rev()
            .try_fold(0, push)
            .filter(|_| is_whole && !is_negative))
    }

    /// Reads an operand of protocol 0, and keeps its start in `text`.
    fn line(&mut self) -> io::Result<()> {
        self.text.clear();
        let mut start = self.input.by_ref().take(KEPT_TEXT_BYTES);
        self.position += start.read_until(b'\n', &mut self.text)? as u64;
        if self.text.pop_if(|byte| *byte == b'\n').is_none() {
            self.position += self.input.skip_until(b'\n')? as u64;
        }
        Ok(())
    }

    fn decimal(&mut self) -> io::Result<Option<u64>> {
        self.line()?;
        Ok(str::from_utf8(&self.text)
            .ok()
            .and_then(|text| text.trim_end_matches('L').parse().ok()))
    }
}
