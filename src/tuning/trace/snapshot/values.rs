//! The values of a pickle. They are handles into flat tables, so sharing one costs four bytes,
//! and neither a cycle nor depth leads to recursion.

use std::cell::Cell;
use std::io;

use super::source_file::SourceFile;
use crate::settings::MAX_NESTING;
use crate::tuning::trace::input::too_deep;

const PAYLOAD_BITS: u32 = 29;
const PAYLOAD_MASK: u32 = (1 << PAYLOAD_BITS) - 1;

/// Values may take this much memory, plus `MEMORY_PER_BYTE` for each byte read, up to `MAX_MEMORY`.
const BASE_MEMORY: u64 = 32 << 20;
const MEMORY_PER_BYTE: u64 = 8;
const MAX_MEMORY: u64 = (4 << 30) - 1024;
/// What the system's allocator adds to a container's items.
const MEMORY_PER_CONTAINER: u64 = 24;
/// An item that is visited may become two operations and a live block, however often it is shared.
const MEMORY_PER_VISIT: u64 = 64;

pub(super) const TOO_MANY: &str = "it is over the limit on values for a snapshot of its size";

// The kinds of value, and what the payload of each is.
const OTHER: u32 = 0;
/// An index into `known_strings`.
const STRING: u32 = 1;
/// The number itself.
const SMALL_NUMBER: u32 = 2;
/// An index into `numbers`.
const NUMBER: u32 = 3;
/// An index into `containers`. Tuples and sets are lists too.
const LIST: u32 = 4;
const DICT: u32 = 5;
/// An index into `files`.
const FILE: u32 = 6;
/// An index into `conf_strings`.
const CONF_STRING: u32 = 7;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Value(u32);

impl Value {
    /// Any value that the reader does not need: floats, negative numbers, most text.
    pub(super) const OTHER: Self = Self(OTHER);
    pub(super) const FALSE: Self = Self(1);
    pub(super) const TRUE: Self = Self(2);

    /// The limit on memory keeps every index within the payload.
    fn new(kind: u32, payload: usize) -> Self {
        Self(kind << PAYLOAD_BITS | payload as u32)
    }

    fn payload(self, kind: u32) -> Option<usize> {
        (self.0 >> PAYLOAD_BITS == kind).then_some((self.0 & PAYLOAD_MASK) as usize)
    }

    fn container(self) -> Option<usize> {
        self.payload(LIST).or(self.payload(DICT))
    }

    pub(super) fn is_list(self) -> bool {
        self.payload(LIST).is_some()
    }

    pub(super) fn is_dict(self) -> bool {
        self.payload(DICT).is_some()
    }
}

#[derive(Default)]
struct Container {
    /// A dictionary has keys and values in turn.
    items: Vec<Value>,
    /// The levels of containers inside.
    height: u8,
}

pub(super) struct Values {
    /// The only keys, and the only text that is kept besides source files and conf strings.
    known_strings: &'static [&'static str],
    files: Vec<SourceFile>,
    conf_strings: Vec<Box<str>>,
    text_bytes: u64,
    numbers: Vec<u64>,
    containers: Vec<Container>,
    filled_count: u64,
    item_count: u64,
    /// How much of the pickle has been read.
    pub(super) source_bytes: u64,
    visited_items: Cell<u64>,
}

impl Values {
    pub(super) fn new(known_strings: &'static [&'static str]) -> Self {
        Self {
            known_strings,
            files: Vec::new(),
            conf_strings: Vec::new(),
            text_bytes: 0,
            numbers: Vec::new(),
            containers: Vec::new(),
            filled_count: 0,
            item_count: 0,
            source_bytes: 0,
            visited_items: Cell::new(0),
        }
    }

    /// Whether the values and `other_bytes` are within the limit on memory.
    pub(super) fn is_within_limit(&self, other_bytes: u64) -> bool {
        let tables = size_of_val(&self.numbers[..]) + size_of_val(&self.containers[..]);
        let items =
            self.item_count * size_of::<Value>() as u64 + self.filled_count * MEMORY_PER_CONTAINER;
        tables as u64 + items + self.text_bytes + other_bytes
            <= MAX_MEMORY.min(BASE_MEMORY + MEMORY_PER_BYTE * self.source_bytes)
    }

    pub(super) fn new_text(&mut self, text: &[u8]) -> Value {
        let known = self
            .known_strings
            .iter()
            .position(|known| known.as_bytes() == text);
        if let Some(index) = known {
            return Value::new(STRING, index);
        }
        if is_conf_string(text) {
            self.text_bytes += text.len() as u64 + 2 * MEMORY_PER_CONTAINER;
            self.conf_strings.push(String::from_utf8_lossy(text).into());
            return Value::new(CONF_STRING, self.conf_strings.len() - 1);
        }
        let Some(file) = SourceFile::new(text) else {
            return Value::OTHER;
        };
        self.text_bytes += (size_of_val(&file) + file.path.len()) as u64 + MEMORY_PER_CONTAINER;
        self.files.push(file);
        Value::new(FILE, self.files.len() - 1)
    }

    pub(super) fn new_number(&mut self, number: Option<u64>) -> Value {
        match number {
            None => Value::OTHER,
            Some(number) if number <= PAYLOAD_MASK.into() => {
                Value::new(SMALL_NUMBER, number as usize)
            }
            Some(number) => {
                self.numbers.push(number);
                Value::new(NUMBER, self.numbers.len() - 1)
            }
        }
    }

    pub(super) fn new_container(&mut self, is_dict: bool) -> Value {
        self.containers.push(Container::default());
        Value::new(if is_dict { DICT } else { LIST }, self.containers.len() - 1)
    }

    /// Adds items to a list, or keys and values in turn to a dictionary.
    pub(super) fn fill(&mut self, target: Value, items: &[Value]) -> io::Result<()> {
        let is_whole = target.is_list() || items.len().is_multiple_of(2);
        let index = target.container().filter(|_| is_whole);
        let index =
            index.ok_or_else(|| io::Error::other("it is damaged: items have no place to go"))?;
        let inner = items.iter().filter(|&&item| item != target);
        let heights = inner.filter_map(|item| Some(self.containers[item.container()?].height + 1));
        let height = heights.max().unwrap_or(0);
        if usize::from(height) >= MAX_NESTING {
            return Err(too_deep());
        }
        let container = &mut self.containers[index];
        container.height = container.height.max(height);
        let (before, held) = (container.items.len(), &mut container.items);
        if target.is_list() {
            held.extend_from_slice(items);
        } else {
            for pair in items
                .chunks(2)
                .filter(|pair| pair[0].payload(STRING).is_some())
            {
                match held.chunks_mut(2).find(|old| old[0] == pair[0]) {
                    Some(old) => old[1] = pair[1],
                    None => held.extend_from_slice(pair),
                }
            }
        }
        self.filled_count += u64::from(before == 0 && !held.is_empty());
        self.item_count += (held.len() - before) as u64;
        Ok(())
    }

    pub(super) fn string(&self, value: Value) -> Option<&'static str> {
        value.payload(STRING).map(|index| self.known_strings[index])
    }

    pub(super) fn conf_string(&self, value: Value) -> Option<&str> {
        (value.payload(CONF_STRING)).map(|index| &*self.conf_strings[index])
    }

    /// Protocols 0 and 1 write a boolean as a number.
    pub(super) fn boolean(&self, value: Value) -> Option<bool> {
        match value {
            Value::TRUE | Value::FALSE => Some(value == Value::TRUE),
            _ => self.number(value).map(|number| number != 0),
        }
    }

    pub(super) fn has_windows_paths(&self) -> bool {
        (self.files.iter()).any(|file| file.path.get(1..3) == Some(":\\"))
    }

    pub(super) fn file(&self, value: Value) -> Option<&SourceFile> {
        value.payload(FILE).map(|index| &self.files[index])
    }

    /// The items of a list, for a caller that visits each list only once.
    pub(super) fn list(&self, list: Value) -> Option<&[Value]> {
        Some(&self.containers[list.payload(LIST)?].items)
    }

    pub(super) fn number(&self, value: Value) -> Option<u64> {
        let small = value.payload(SMALL_NUMBER).map(|number| number as u64);
        small.or_else(|| Some(self.numbers[value.payload(NUMBER)?]))
    }

    pub(super) fn get(&self, dict: Value, key: &str) -> Option<Value> {
        debug_assert!(self.known_strings.contains(&key), "`{key}` is never kept");
        let mut pairs = self.containers[dict.payload(DICT)?].items.chunks(2);
        pairs
            .find(|pair| self.string(pair[0]) == Some(key))
            .map(|pair| pair[1])
    }

    /// The items of the list called `name`. Fails once sharing has made the lists that were
    /// visited far longer than the pickle, or too long for the limit on memory.
    pub(super) fn items(&self, list: Value, name: &str) -> Result<&[Value], String> {
        let index = list
            .payload(LIST)
            .ok_or_else(|| format!("`{name}` is not a list"))?;
        let items = &self.containers[index].items;
        self.visited_items
            .update(|count| count + items.len() as u64);
        let visited = self.visited_items.get();
        if visited > 2 * self.item_count + 4096 {
            return Err(format!(
                "`{name}` repeats one shared list more than any snapshot does"
            ));
        }
        match self.is_within_limit(visited * MEMORY_PER_VISIT) {
            true => Ok(items),
            false => Err(TOO_MANY.into()),
        }
    }
}

/// Whether `text` starts like `max_split_size_mb:64`. A C++ name has `::`, and a drive one letter.
fn is_conf_string(text: &[u8]) -> bool {
    let is_in_key = |byte: &&u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b' ');
    let key_length = text.iter().take_while(is_in_key).count();
    key_length > 1 && matches!(text[key_length..], [b':', next, ..] if next != b':')
}
