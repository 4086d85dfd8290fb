//! TOML as [data](super::data).

use std::ops::Range;
use std::rc::Rc;

use toml::de::{DeTable, DeValue};

use super::context::{ReadContext, ReadError};
use super::data::{self, DataNode};
use crate::scan::script::Step;
use crate::scan::syntax::Syntax;
use crate::scan::text::MappedText;

pub(super) fn read(context: &mut ReadContext, text: &MappedText) -> Vec<Step> {
    match DeTable::parse(text) {
        Ok(root) => {
            let root = table(context, text, root.get_ref());
            vec![data::read(context, &root, Syntax::Toml)]
        }
        Err(error) => {
            let at = error.span().map_or(0, |span| span.start);
            context.stop(if error.message().contains("recurs") {
                ReadError::TooDeep(at..at)
            } else if text.contains("{{") || text.contains("{%") {
                ReadError::Template(at..at)
            } else {
                ReadError::Malformed("TOML", at..at, error.message().to_owned())
            });
            Vec::new()
        }
    }
}

fn table(context: &mut ReadContext, text: &MappedText, table: &DeTable<'_>) -> DataNode {
    let entries = table.iter().map(|(key, item)| {
        let node = node(context, text, item.get_ref(), item.span());
        (string(text, key.span(), key.get_ref()), Rc::new(node))
    });
    DataNode::Map(entries.collect())
}

fn node(
    context: &mut ReadContext,
    text: &MappedText,
    value: &DeValue<'_>,
    span: Range<usize>,
) -> DataNode {
    let nests = matches!(value, DeValue::Table(_) | DeValue::Array(_));
    if nests && !context.descend(text, span.start) {
        return DataNode::Unknown;
    }
    let node = match value {
        DeValue::String(parsed) => DataNode::Scalar(string(text, span, parsed)),
        DeValue::Table(inner) => table(context, text, inner),
        DeValue::Array(items) => {
            let items = items
                .iter()
                .map(|item| Rc::new(node(context, text, item.get_ref(), item.span())));
            DataNode::List(items.collect())
        }
        // What becomes of a number with a separator is up to the tool.
        _ if text[span.clone()].contains('_') => DataNode::Unknown,
        _ => DataNode::Scalar(text.slice(span)),
    };
    if nests {
        context.ascend();
    }
    node
}

fn string(text: &MappedText, span: Range<usize>, parsed: &str) -> MappedText {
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
