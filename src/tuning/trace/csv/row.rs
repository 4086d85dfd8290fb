//! Turns the cells of a row into an operation.

use std::cell::Cell;

use super::cells::Cells;
use crate::tuning::trace::Operation;

const OPS: [&str; 2] = ["alloc", "free"];
const NAMES: [&str; 3] = ["op", "id", "bytes"];

/// The positions of the columns that are read. Other columns are ignored.
pub(super) struct Columns {
    separator: char,
    positions: [usize; 3],
    /// The optional column of call sites.
    pub(super) site: Option<usize>,
    width: usize,
    /// Whether a number such as `4.096` has shown that the point is the thousands separator.
    has_thousands_point: Cell<bool>,
}

impl Columns {
    /// `None` if the row is not a header.
    pub(super) fn from_header(cells: &Cells) -> Result<Option<Self>, String> {
        let names: Vec<_> = cells.iter().map(str::to_lowercase).collect();
        let [Some(op), Some(id), Some(bytes)] =
            NAMES.map(|name| names.iter().position(|cell| cell == name))
        else {
            return Ok(None);
        };
        let repeated = |name: &&str| names.iter().filter(|cell| cell == name).count() > 1;
        if let Some(name) = NAMES.into_iter().find(repeated) {
            return Err(format!("the header has two columns named `{name}`"));
        }
        Ok(Some(Self {
            separator: cells.separator,
            positions: [op, id, bytes],
            site: names.iter().position(|cell| cell == "site"),
            width: names.iter().rposition(|n| !n.is_empty()).unwrap_or(0) + 1,
            has_thousands_point: Cell::new(false),
        }))
    }

    /// Whether the line is a `#` comment, and not a row whose first column holds a name like `#1`.
    pub(super) fn is_comment(&self, line: &str, cells: &Cells) -> bool {
        let op = || cells.iter().nth(self.positions[0]);
        // A spreadsheet may quote the comment, or move it along with the `op` column.
        match line.trim_start_matches([' ', '"']).starts_with('#') {
            true => !op().is_some_and(is_op),
            false => op().is_some_and(|op| op.starts_with('#')),
        }
    }

    /// The row's operation and its size. The size is 0 if a free leaves it out.
    pub(super) fn parse(&self, cells: &Cells) -> Result<(Operation, u64), String> {
        let mut values = [""; 3];
        for (index, cell) in cells.iter().enumerate() {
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
        match is_absent(bytes) {
            true => Ok((Operation::Free { id }, 0)),
            false => Ok((Operation::Free { id }, self.number("bytes", bytes)?)),
        }
    }

    /// The column whose digits end the line. Truncation would shorten that number.
    pub(super) fn last_number(&self, line: &str, cells: &Cells) -> Option<&'static str> {
        let last = cells.iter().count().checked_sub(1)?;
        let column = self.positions.iter().position(|&at| at == last)?;
        line.ends_with(|c: char| c.is_ascii_digit())
            .then_some(NAMES[column])
    }

    /// Whether an invalid row could be the start of a valid one.
    pub(super) fn is_start_of_row(&self, cells: &Cells) -> bool {
        let cells: Vec<_> = cells.iter().collect();
        let is_valid_so_far = |(&at, name): (&usize, &str)| {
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
        cells.len() <= self.width && self.positions.iter().zip(NAMES).all(is_valid_so_far)
    }

    fn number(&self, column: &str, cell: &str) -> Result<u64, String> {
        if let Ok(number) = cell.parse() {
            return Ok(number);
        }
        if cell.is_empty() {
            return Err(format!("`{column}` is missing"));
        }
        let digits = plain_digits(cell, self.separator, &self.has_thousands_point);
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

/// Undoes a spreadsheet's number format (`4096.0`, `1,048,576`, `4.096E+03`) if it has
/// every digit and is unambiguous.
fn plain_digits(cell: &str, separator: char, has_thousands_point: &Cell<bool>) -> String {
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
    let ambiguous = groups.len() == 2 && cell.ends_with(".000") && !has_thousands_point.get();
    if !grouped || ambiguous {
        return whole.to_owned();
    }
    has_thousands_point.update(|known| known || thousands == '.' && whole.contains('.'));
    groups.concat()
}

/// Whether the cell is empty, or holds what a data library writes for an empty value.
pub(super) fn is_absent(cell: &str) -> bool {
    let absent = ["", "-", "na", "n/a", "nan", "null", "none"];
    absent.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub(super) fn is_op(cell: &str) -> bool {
    OPS.iter().any(|op| cell.eq_ignore_ascii_case(op))
}

/// Quotes a cell for a message: shortened, and with control characters escaped.
pub(super) fn quote(text: &str) -> String {
    const SHOWN: usize = 40;
    let start: String = text.chars().take(SHOWN).collect();
    let ellipsis = if start.len() < text.len() { "..." } else { "" };
    format!("{start:?}{ellipsis}")
}
