//! What clap says of wrong usage.

use clap::error::{ContextKind, ContextValue};

use crate::diagnostic::text::printable;

/// `error` with the arguments that it quotes made printable, which clap leaves as they were typed.
pub(super) fn with_escapes(mut error: clap::Error) -> clap::Error {
    let escaped: Vec<_> = (error.context())
        .filter_map(|(kind, value)| match value {
            ContextValue::String(text) if printable(text) != *text => {
                Some((kind, printable(text).into_owned()))
            }
            _ => None,
        })
        .collect();
    for (kind, text) in escaped {
        error.insert(kind, ContextValue::String(text));
        // A tip quotes the argument again, among colour codes.
        error.remove(ContextKind::Suggested);
    }
    error
}
