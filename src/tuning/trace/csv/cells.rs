//! Splits a row into cells.

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

/// The cells of one row. The buffers are reused for the next.
pub(super) struct Cells {
    parser: Reader,
    pub(super) separator: char,
    /// The text of all the cells, without their quotes.
    text: Vec<u8>,
    ends: Vec<usize>,
    /// Whether the last cell is quoted and continues on the next line.
    pub(super) is_open: bool,
}

impl Cells {
    pub(super) fn new(separator: char) -> Self {
        Self {
            parser: ReaderBuilder::new().delimiter(separator as u8).build(),
            separator,
            text: Vec::new(),
            ends: Vec::new(),
            is_open: false,
        }
    }

    /// Starts a new row with `line`.
    pub(super) fn split(&mut self, line: &str) -> &Self {
        self.parser.reset();
        self.text.clear();
        self.ends.clear();
        self.is_open = false;
        self.extend(line);
        self
    }

    /// Continues the row with `line`.
    pub(super) fn extend(&mut self, line: &str) {
        let mut length = self.text.len();
        self.text.resize(length + line.len() + 1, 0);
        for mut input in [line, "\n"] {
            while !input.is_empty() {
                if !self.is_open {
                    // The parser would not see a quote after a space, as in `"a", "b"`.
                    input = input.trim_start_matches(|c| c != self.separator && " \t".contains(c));
                }
                if input.is_empty() {
                    break;
                }
                let output = &mut self.text[length..];
                let (result, read, written) = self.parser.read_field(input.as_bytes(), output);
                (input, length) = (&input[read..], length + written);
                self.is_open = !matches!(result, ReadFieldResult::Field { .. });
                self.ends.extend((!self.is_open).then_some(length));
            }
        }
        self.text.truncate(length);
    }

    /// The finished cells, without their padding.
    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        let starts = [&0].into_iter().chain(&self.ends);
        let cells = (starts.zip(&self.ends)).map(|(&start, &end)| &self.text[start..end]);
        cells.map(|cell| str::from_utf8(cell).unwrap_or_default().trim())
    }
}
