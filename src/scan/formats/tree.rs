//! Syntax trees from tree-sitter, with a bound on the parser's work.

use tree_sitter::{Language, Node, Parser, Tree};

use super::context::{ReadContext, ReadError};
use crate::scan::text::MappedText;

/// The parser gets its text in pieces, so that the work of going back over it can be counted.
const CHUNK_BYTES: usize = 256;
/// It may go over a text this many times, and over this many bytes besides.
const MAX_PASSES: usize = 32;
const SPARE_BYTES: usize = 4 << 20;

pub(super) fn parse(
    context: &mut ReadContext,
    language: impl Into<Language>,
    text: &MappedText,
) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&language.into()).ok()?;
    let mut budget = text.len() * MAX_PASSES + SPARE_BYTES;
    let mut stopped_at = None;
    let mut read_chunk = |at: usize, _| {
        let rest = text.as_bytes().get(at..).unwrap_or_default();
        let length = rest.len().min(CHUNK_BYTES);
        if stopped_at.is_some() || length > budget {
            stopped_at.get_or_insert(text.floor_char_boundary(at));
            return &rest[..0];
        }
        budget -= length;
        &rest[..length]
    };
    let tree = parser.parse_with_options(&mut read_chunk, None, None);
    let Some(at) = stopped_at else { return tree };
    context.stop(ReadError::TooCostly(text.place(at..at)));
    None
}

/// The named children, without comments.
pub(super) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk())
        .filter(|child| child.is_error() || !child.is_extra())
        .collect()
}
