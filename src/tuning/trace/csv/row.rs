//! From a line to an operation.

use std::cell::Cell;

use crate::tuning::trace::Operation;

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
const OPS: [&str; 2] = ["alloc", "free"];
const NAMES: [&str; 3] = ["op", "id", "bytes"];

/// Where a header puts the three columns. Others are ignored.
pub(super) struct Columns {
    pub(super) separator: char,
    positions: [usize; 3],
    width: usize,
    /// Whether a number such as `4.096` has shown that points group thousands here.
    points_group: Cell<bool>,
}

impl Columns {
    /// `None` if the line is no header.
    pub(super) fn from_header(line: &str) -> Result<Option<Self>, String> {
        // NumPy writes its header as a comment.
        let line = line.strip_prefix('#').unwrap_or(line);
        for separator in SEPARATORS {
            let names: Vec<_> = cells(line, separator).map(str::to_lowercase).collect();
            let [Some(op), Some(id), Some(bytes)] =
                NAMES.map(|name| names.iter().position(|cell| cell == name))
            else {
                continue;
            };
            let repeated = |name: &&str| names.iter().filter(|cell| cell == name).count() > 1;
            if let Some(name) = NAMES.into_iter().find(repeated) {
                return Err(format!("the header has two columns named `{name}`"));
            }
            return Ok(Some(Self {
                separator,
                positions: [op, id, bytes],
                width: names.iter().rposition(|n| !n.is_empty()).unwrap_or(0) + 1,
                points_group: Cell::new(false),
            }));
        }
        Ok(None)
    }

    /// Whether the line is a `#` comment, and not a row whose first column holds a name like `#1`.
    pub(super) fn is_comment(&self, line: &str) -> bool {
        let op = || cells(line, self.separator).nth(self.positions[0]);
        // A spreadsheet may quote it, or move it along with the column of ops.
        match line.trim_start_matches([' ', '"']).starts_with('#') {
            true => !op().is_some_and(is_op),
            false => line.contains('#') && op().is_some_and(|op| op.starts_with('#')),
        }
    }

    /// The row's operation, and its size, which is 0 where a free leaves it out.
    pub(super) fn parse(&self, line: &str) -> Result<(Operation, u64), String> {
        let mut values = [""; 3];
        for (index, cell) in cells(line, self.separator).enumerate() {
            if let Some(column) = self.positions.iter().position(|&at| at == index) {
                values[column] = cell;
            } else if index >= self.width && !cell.is_empty() {
                return Err(format!("{} is beyond the header's columns", quote(cell)));
            }
        }
        let [op, id, bytes] = values;
        let is_free = op.eq_ignore_ascii_case("free");
        if !is_free && !op.eq_ignore_ascii_case("alloc") {
            return Err(format!(
                "unknown op {}; expected `alloc` or `free`",
                quote(op)
            ));
        }
        let id = self.number("id", id)?;
        if !is_free {
            let bytes = self.number("bytes", bytes)?;
            return Ok((Operation::Alloc { id, bytes }, bytes));
        }
        let absent = ["", "-", "na", "n/a", "nan", "null", "none"];
        match absent.iter().any(|word| bytes.eq_ignore_ascii_case(word)) {
            true => Ok((Operation::Free { id }, 0)),
            false => Ok((Operation::Free { id }, self.number("bytes", bytes)?)),
        }
    }

    /// The column whose digits the line ends with, and so the one that a cut would shorten.
    pub(super) fn ends_in(&self, line: &str) -> Option<&'static str> {
        let last = cells(line, self.separator).count() - 1;
        let column = self.positions.iter().position(|&at| at == last)?;
        line.ends_with(|c: char| c.is_ascii_digit())
            .then_some(NAMES[column])
    }

    /// Whether more text could make a row of a line that is none.
    pub(super) fn is_start_of_row(&self, line: &str) -> bool {
        let cells: Vec<_> = cells(line, self.separator).collect();
        let can_stand = |(&at, name): (&usize, &str)| {
            let is_last = at + 1 == cells.len();
            match cells.get(at) {
                None => true,
                Some(cell) if name == "op" => {
                    is_op(cell)
                        || is_last && OPS.iter().any(|op| op.starts_with(&cell.to_lowercase()))
                }
                Some(cell) => cell.is_empty() && is_last || cell.parse::<u64>().is_ok(),
            }
        };
        cells.len() <= self.width && self.positions.iter().zip(NAMES).all(can_stand)
    }

    fn number(&self, column: &str, cell: &str) -> Result<u64, String> {
        if let Ok(number) = cell.parse() {
            return Ok(number);
        }
        if cell.is_empty() {
            return Err(format!("`{column}` is missing"));
        }
        let digits = plain_digits(cell, self.separator, &self.points_group);
        digits.parse().map_err(|_| {
            let problem = if !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit()) {
                "does not fit in 64 bits"
            } else if cell.contains(['e', 'E']) && cell.replace(',', ".").parse::<f64>().is_ok() {
                "is in scientific notation without all its digits; save it as plain digits"
            } else if cell.len() <= 7 && cell.ends_with(".000") {
                "may mean units or thousands; write plain digits"
            } else {
                "is not a whole number of 0 or more; write plain digits"
            };
            format!("`{column}` {} {problem}", quote(cell))
        })
    }
}

/// Undoes a spreadsheet's number format (`4096.0`, `1,048,576`, `4.096E+03`) where it has
/// every digit and only one reading.
fn plain_digits(cell: &str, separator: char, points_group: &Cell<bool>) -> String {
    if let Some((mantissa, exponent)) = cell.split_once(['e', 'E']) {
        let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
        let parts = exponent
            .parse()
            .ok()
            .and_then(|n| fraction.split_at_checked(n));
        return match parts.filter(|(_, rest)| rest.bytes().all(|digit| digit == b'0')) {
            Some((digits, _)) => [whole, digits].concat(),
            None => cell.to_owned(),
        };
    }
    let is_zero_fraction = |(whole, fraction): &(&str, &str)| {
        let could_be_thousands = fraction.len() == 3 && whole.len() <= 3;
        let is_group = fraction.len() == 3 && whole.contains(['.', ',']);
        fraction.bytes().all(|digit| digit == b'0') && !could_be_thousands && !is_group
    };
    let split = cell.rsplit_once(['.', ',']).filter(is_zero_fraction);
    let whole = split.map_or(cell, |(whole, _)| whole);
    // Where cells end in semicolons, the comma is the decimal mark.
    let thousands = if separator == ';' { '.' } else { ',' };
    let groups: Vec<_> = whole
        .split([thousands, ' ', '\'', '\u{a0}', '\u{202f}'])
        .collect();
    let grouped = (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|g| g.len() == 3);
    let ambiguous = groups.len() == 2 && cell.ends_with(".000") && !points_group.get();
    if !grouped || ambiguous {
        return whole.to_owned();
    }
    points_group.update(|known| known || thousands == '.' && whole.contains('.'));
    groups.concat()
}

/// Where a reader is in a cell. A quote opens only at the start, so `5" disk` is plain text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    Start,
    Plain,
    Open,
    Closed,
}

impl Quoting {
    pub(super) fn after_all(self, text: &str, separator: char) -> Self {
        (text.chars()).fold(self, |quoting, letter| quoting.after(letter, separator))
    }

    pub(super) fn after(self, letter: char, separator: char) -> Self {
        match (self, letter) {
            (Self::Open, '"') => Self::Closed,
            (Self::Open, _) | (Self::Start | Self::Closed, '"') => Self::Open,
            _ if letter == separator => Self::Start,
            (Self::Start, ' ') => Self::Start,
            _ => Self::Plain,
        }
    }
}

pub(super) fn is_open(line: &str, separator: char) -> bool {
    Quoting::Start.after_all(line, separator) == Quoting::Open
}

/// Whether a quote is open, where the separator is not yet known.
pub(super) fn may_be_open(line: &str) -> bool {
    SEPARATORS.iter().any(|&separator| is_open(line, separator))
}

/// The cells of a line, without their quotes and padding.
fn cells(line: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut quoting = Quoting::Start;
    let ends_cell = move |letter| {
        quoting = quoting.after(letter, separator);
        letter == separator && quoting == Quoting::Start
    };
    line.split(ends_cell).map(|cell| {
        let cell = cell.trim();
        let inner = cell.strip_prefix('"').and_then(|c| c.strip_suffix('"'));
        inner.map_or(cell, str::trim)
    })
}

fn is_op(cell: &str) -> bool {
    OPS.iter().any(|op| cell.eq_ignore_ascii_case(op))
}

/// Whether a line above any header is an operation, which must not be skipped as a title.
pub(super) fn looks_like_data(line: &str) -> bool {
    SEPARATORS.iter().any(|&s| cells(line, s).any(is_op))
}

/// A cell for a message: short, and with control characters escaped.
pub(super) fn quote(text: &str) -> String {
    const SHOWN: usize = 40;
    let start: String = text.chars().take(SHOWN).collect();
    let ellipsis = if start.len() < text.len() { "..." } else { "" };
    format!("{start:?}{ellipsis}")
}
