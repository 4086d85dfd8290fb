//! TOML as [data](super::data).

use std::ops::Range;
use std::rc::Rc;

use toml::de::{DeTable, DeValue};

use super::data::{self, Node};
use super::{Obstacle, Reader};
use crate::scan::script::Step;
use crate::scan::syntax::Syntax;
use crate::scan::text::Text;

pub(super) fn read(reader: &mut Reader, text: &Text) -> Vec<Step> {
    match DeTable::parse(text) {
        Ok(root) => {
            let root = table(reader, text, root.get_ref());
            vec![data::read(reader, &root, Syntax::Toml)]
        }
        Err(error) => {
            let at = error.span().map_or(0, |span| span.start);
            reader.stop(if error.message().contains("recurs") {
                Obstacle::TooDeep(at..at)
            } else {
                Obstacle::Malformed("TOML", at..at, error.message().to_owned())
            });
            Vec::new()
        }
    }
}

fn table(reader: &mut Reader, text: &Text, table: &DeTable<'_>) -> Node {
    let entries = table.iter().map(|(key, item)| {
        let node = node(reader, text, item.get_ref(), item.span());
        (string(text, key.span(), key.get_ref()), Rc::new(node))
    });
    Node::Map(entries.collect())
}

fn node(reader: &mut Reader, text: &Text, value: &DeValue<'_>, span: Range<usize>) -> Node {
    let nests = matches!(value, DeValue::Table(_) | DeValue::Array(_));
    if nests && !reader.descend(text, span.start) {
        return Node::Unknown;
    }
    let node = match value {
        DeValue::String(parsed) => Node::Scalar(string(text, span, parsed)),
        DeValue::Table(inner) => table(reader, text, inner),
        DeValue::Array(items) => {
            let items = items
                .iter()
                .map(|item| Rc::new(node(reader, text, item.get_ref(), item.span())));
            Node::List(items.collect())
        }
        // What becomes of a number with a separator is up to the tool.
        _ if text[span.clone()].contains('_') => Node::Unknown,
        _ => Node::Scalar(text.slice(span)),
    };
    if nests {
        reader.ascend();
    }
    node
}

fn string(text: &Text, span: Range<usize>, parsed: &str) -> Text {
    let written = text.slice(span);
    let quotes = ["\"\"\"", "'''", "\"", "'"]
        .into_iter()
        .find(|quotes| written.starts_with(quotes));
    let inner = written.after(quotes.map_or(0, str::len));
    if written.starts_with('"') {
        inner.unescaped()
    } else {
        inner
    }
    .aligned(parsed)
}
