//! Reads CSV with the header `op,id,bytes`.

mod cells;
mod lines;
mod row;

use std::collections::HashMap;

use self::cells::Cells;
use self::lines::Lines;
use self::row::Columns;
use super::input::Content;
use super::summary::Failures;
use super::{Operation, TraceError, TraceSummary};

const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
/// How far down the header may be, below titles and notes.
const MAX_TITLE_ROWS: usize = 20;

pub(super) struct Rows<'a> {
    lines: Lines<'a>,
    cells: Cells,
    columns: Columns,
    /// The size and line of each live allocation.
    live: HashMap<u64, (u64, u64)>,
    /// The line where the last row began.
    pub(super) line: u64,
    has_rows: bool,
    has_frees: bool,
    /// Whether the first free ended with its id, as `free,7` does.
    frees_end_in_id: bool,
    failures: Failures,
}

impl<'a> Rows<'a> {
    pub(super) fn new(content: Content<'a>) -> Result<Self, TraceError> {
        let mut lines = Lines::new(content);
        let (columns, cells) = read_header(&mut lines)?;
        Ok(Self {
            columns,
            cells,
            line: lines.number(),
            lines,
            live: HashMap::new(),
            has_rows: false,
            frees_end_in_id: false,
            has_frees: false,
            failures: Failures::default(),
        })
    }

    pub(super) fn read(
        &mut self,
        summary: &mut TraceSummary,
    ) -> Result<Option<Operation>, TraceError> {
        let operation = self.read_row(&mut summary.notes)?;
        if operation.is_none() {
            summary.report_failures(std::mem::take(&mut self.failures));
        }
        Ok(operation)
    }

    /// The call site in the last row.
    pub(super) fn site(&self) -> Option<&str> {
        (self.cells.iter().nth(self.columns.site?)).filter(|cell| !row::is_absent(cell))
    }

    fn read_row(&mut self, notes: &mut Vec<String>) -> Result<Option<Operation>, TraceError> {
        let parsed = loop {
            if !self.lines.next_non_empty()? {
                return Ok(None);
            }
            self.cells.split(self.lines.text());
            if self.columns.is_comment(self.lines.text(), &self.cells) {
                if let Some((bytes, site)) = failed_request(self.lines.text()) {
                    self.failures.add(bytes, site);
                }
                continue;
            }
            self.line = self.lines.number();
            self.lines.finish_row(&mut self.cells)?;
            let parsed = self.columns.parse(&self.cells);
            // The line that was taken for the header may have been a comment above the real one.
            let may_be_header = parsed.is_err() && self.live.is_empty();
            let header = || {
                find_header(
                    &mut SEPARATORS.map(Cells::new),
                    self.lines.text(),
                    self.line,
                )
            };
            match may_be_header.then(header) {
                Some(Ok(Some(header))) => (self.columns, self.cells) = header,
                _ => break parsed,
            }
        };
        let operation = parsed.as_ref().ok().map(|&(operation, _)| operation);
        if !self.lines.has_line_end() && self.is_cut_off(operation, notes) {
            return Ok(None);
        }
        let (operation, stated_size) =
            parsed.map_err(|problem| TraceError::new(Some(self.line), problem))?;
        self.update_live(operation, stated_size)?;
        self.has_rows = true;
        if !self.has_frees && matches!(operation, Operation::Free { .. }) {
            self.has_frees = true;
            self.frees_end_in_id =
                self.columns.last_number(self.lines.text(), &self.cells) == Some("id");
        }
        Ok(Some(operation))
    }

    /// Whether a last row without a line end is truncated. It adds a note if it is, or may be.
    fn is_cut_off(&self, operation: Option<Operation>, notes: &mut Vec<String>) -> bool {
        let text = self.lines.text();
        let (line, shown) = (self.line, row::quote(text));
        let (is_cut, may_be_cut) = match (operation, self.columns.last_number(text, &self.cells)) {
            (None, _) => (
                self.has_rows && self.columns.is_start_of_row(&self.cells),
                false,
            ),
            // `free,7` is the start of `free,71,` where the other frees go on after their id.
            (Some(Operation::Free { .. }), Some("id")) => {
                (self.has_frees && !self.frees_end_in_id, true)
            }
            (Some(Operation::Alloc { .. }), Some("id" | "bytes")) => (false, true),
            (Some(_), _) => (false, false),
        };
        if is_cut {
            notes.push(format!("line {line}, {shown}, is cut off and was left out"));
        } else if may_be_cut {
            notes.push(format!(
                "line {line}, {shown}, has no line end and was read as it stands; if the \
                 recording was cut off there, its last number lacks digits"
            ));
        }
        is_cut
    }

    fn update_live(&mut self, operation: Operation, stated_size: u64) -> Result<(), TraceError> {
        let line = self.line;
        let fail = |message| TraceError::new(Some(line), message);
        match operation {
            Operation::Alloc { id, bytes } => {
                if let Some((_, first)) = self.live.insert(id, (bytes, line)) {
                    let problem = format!("id {id} is already live; line {first} allocated it");
                    return Err(fail(problem));
                }
            }
            Operation::Free { id } => {
                let unknown = || format!("cannot free id {id}: never allocated, or already freed");
                let (bytes, first) = self.live.remove(&id).ok_or_else(|| fail(unknown()))?;
                if stated_size != 0 && stated_size != bytes {
                    return Err(fail(format!(
                        "id {id} is freed with {stated_size} bytes, but line {first} allocated \
                         {bytes}; leave the size of a free empty"
                    )));
                }
            }
        }
        Ok(())
    }
}

/// The size and site in the comment that the recorder writes for a request that ran out of memory.
fn failed_request(comment: &str) -> Option<(u64, Option<&str>)> {
    const START: &str = "# out of memory: a request for ";
    let start = comment.to_ascii_lowercase().find(START)? + START.len();
    let (bytes, rest) = comment[start..].split_once(' ')?;
    // A spreadsheet adds separators and quotes after the line number.
    let site = rest.strip_prefix("bytes failed at ");
    let site = site.map(|site| site.trim_end_matches(|c: char| !c.is_alphanumeric()));
    Some((bytes.parse().ok()?, site))
}

/// Splits `text` at each possible separator, and returns the split that gives a header.
fn find_header(
    splits: &mut [Cells],
    text: &str,
    line: u64,
) -> Result<Option<(Columns, Cells)>, TraceError> {
    for cells in splits {
        // NumPy writes its header as a comment.
        let columns = Columns::from_header(cells.split(text.strip_prefix('#').unwrap_or(text)));
        if let Some(columns) = columns.map_err(|error| TraceError::new(Some(line), error))? {
            let fresh = Cells::new(cells.separator);
            return Ok(Some((columns, std::mem::replace(cells, fresh))));
        }
    }
    Ok(None)
}

fn read_header(lines: &mut Lines<'_>) -> Result<(Columns, Cells), TraceError> {
    let mut splits = SEPARATORS.map(Cells::new);
    let mut first_row = None;
    let mut titles = 0;
    // Lines that leave a quote open: a title, or the start of a header with a line break in it.
    let mut unclosed = String::new();
    while titles <= MAX_TITLE_ROWS && lines.next_non_empty()? {
        let (number, text) = (lines.number(), lines.text());
        let joined = std::mem::take(&mut unclosed) + text;
        if let Some(header) =
            find_header(&mut splits, &joined, number)?.filter(|(_, cells)| !cells.is_open)
        {
            return Ok(header);
        }
        if let Some((columns, mut cells)) = find_header(&mut splits, text, number)? {
            lines.finish_row(&mut cells)?;
            return Ok(find_header(&mut splits, lines.text(), number)?.unwrap_or((columns, cells)));
        }
        if text.starts_with('#') {
            continue;
        }
        titles += 1;
        first_row.get_or_insert_with(|| (number, row::quote(text)));
        // An operation above the header must not be skipped as a title.
        if splits.iter().any(|cells| cells.iter().any(row::is_op)) {
            break;
        }
        if splits.iter_mut().any(|cells| cells.split(&joined).is_open) {
            unclosed = joined + "\n";
        }
    }
    Err(match first_row {
        Some((number, found)) => TraceError::new(
            Some(number),
            format!(
                "expected the header `op,id,bytes`, found {found}; nor is this a \
                 torch.profiler trace or a CUDA memory snapshot"
            ),
        ),
        None => TraceError::new(
            None,
            "the trace is empty; expected the header `op,id,bytes`",
        ),
    })
}
