//! Syntax trees from tree-sitter, with a bound on the parser's work.

use std::cell::Cell;
use std::ops::ControlFlow;

use tree_sitter::{Language, Node, ParseOptions, ParseState, Parser, Tree};

use super::context::{ReadContext, ReadError};
use crate::scan::kind::MAX_PARSED_BYTES;
use crate::scan::text::MappedText;

/// The parser gets its text in pieces, so that the work of going back over it can be counted.
const CHUNK_BYTES: usize = 256;
/// It may go over a text this many times, and over this many bytes besides.
const MAX_PASSES: usize = 32;
const SPARE_BYTES: usize = 4 << 20;
/// The parser's memory grows with its steps, so this bounds it for one file.
const MAX_STEPS: usize = 1_000_000;
/// How often tree-sitter reports its progress.
const STEPS_PER_CALLBACK: usize = 100;

pub(super) fn parse(
    context: &mut ReadContext,
    language: impl Into<Language>,
    text: &MappedText,
) -> Option<Tree> {
    if text.len() > MAX_PARSED_BYTES + 1 {
        context.stop(ReadError::TooLarge);
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&language.into()).ok()?;
    let mut budget = text.len() * MAX_PASSES + SPARE_BYTES;
    let stopped_at = Cell::new(None);
    let mut read_chunk = |at: usize, _| {
        let rest = text.as_bytes().get(at..).unwrap_or_default();
        let length = rest.len().min(CHUNK_BYTES);
        if length > budget {
            stopped_at.update(|first| first.or(Some(at)));
            return &rest[..0];
        }
        budget -= length;
        &rest[..length]
    };
    let mut count_steps = |_: &ParseState| {
        context.parser_steps += STEPS_PER_CALLBACK;
        if context.parser_steps > MAX_STEPS {
            context.stop(ReadError::TooLarge);
            return ControlFlow::Break(());
        }
        stopped_at
            .get()
            .map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
    };
    let options = ParseOptions::new().progress_callback(&mut count_steps);
    let tree = parser.parse_with_options(&mut read_chunk, None, Some(options));
    let Some(at) = stopped_at.get() else {
        return tree;
    };
    let at = text.floor_char_boundary(at);
    context.stop(ReadError::TooCostly(text.place(at..at)));
    None
}

/// The named children, without comments.
pub(super) fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk())
        .filter(|child| child.is_error() || !child.is_extra())
        .collect()
}
