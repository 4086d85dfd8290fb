//! `.env` files, as Compose and the dotenv libraries read them.

use super::words::{self, Quoting};
use crate::scan::script::{Step, ValueExpr, name_length};
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;

pub(super) fn read(text: &MappedText) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut resume = 0;
    for line in text.line_ranges() {
        if line.start < resume {
            continue;
        }
        let statement = text[line.clone()].trim_start();
        let exported = statement.strip_prefix("export ").map(str::trim_start);
        let statement = exported.unwrap_or(statement);
        let rest = &statement[name_length(statement)..];
        let Some(written) = rest.trim_start().strip_prefix('=').map(str::trim_start) else {
            continue;
        };
        let name = text.slice(line.end - statement.len()..line.end - rest.len());
        let start = line.end - written.len();
        let value = match written.chars().next() {
            Some(quote @ ('"' | '\'')) => match closing(&text[start + 1..], quote) {
                Some(length) => {
                    resume = start + 1 + length;
                    let inner = text.slice(start + 1..resume);
                    if quote == '"' {
                        words::expand(&inner.unescaped(), Quoting::None)
                    } else {
                        ValueExpr::literal(inner)
                    }
                }
                // Readers either refuse the line or keep the quote in the value.
                None => ValueExpr::literal(text.slice(start..line.end).trimmed()),
            },
            _ => {
                // A file with `export` is also for a shell, which ends the value at a semicolon.
                let ends = |at: usize, c: char| {
                    c == '#' && text[..start + at].ends_with([' ', '\t'])
                        || c == ';' && exported.is_some()
                };
                let end = written.char_indices().find(|&(at, c)| ends(at, c));
                let end = end.map_or(line.end, |(at, _)| start + at);
                words::expand(&text.slice(start..end).trimmed(), Quoting::None)
            }
        };
        let syntax = exported.map_or(Syntax::Dotenv, |_| Syntax::Export);
        steps.push(Step::export(name, value, syntax));
    }
    steps
}

/// The offset of the quote that ends a value, which may be on a later line.
fn closing(rest: &str, quote: char) -> Option<usize> {
    let mut is_escaped = false;
    rest.find(|c| {
        let is_end = c == quote && !is_escaped;
        is_escaped = c == '\\' && !is_escaped && quote == '"';
        is_end
    })
}
