//! Typed flags: their types, declarations and registry. Nothing here knows what a flag is for.

mod bound;
mod byte_size;
mod containers;
mod declare;
mod doc_comment;
mod dynamic;
mod expected;
mod group;
mod handle;
mod info;
mod reference;
mod registry;
mod repair;
mod rules;
mod scalars;
mod schema;
mod setting;
mod validate;
mod value;

pub use bound::Bound;
pub use byte_size::ByteSize;
pub(crate) use byte_size::human_bytes;
pub(crate) use containers::{
    item_ranges, json_string, print_list, quote_if_needed, quoted_length, unquote,
};
pub(crate) use dynamic::{GroupData, intern_names, intern_text};
pub use group::{Group, GroupSpec};
pub(crate) use handle::AnyFlag;
pub use handle::{Flag, ScopedOverride};
pub(crate) use info::{Fault, NumberSyntax, join_key};
pub use info::{FlagInfo, FlagSpec};
pub use registry::Registry;
pub use rules::Rules;
pub use scalars::Mask;
pub use setting::{Layer, Setting};
pub(crate) use setting::{Origin, Spelling, position_of, position_of_static};
pub(crate) use validate::{FieldPath, GroupView, validate};
pub use value::{FlagValue, Kind, Value, ValueError};

/// What the macros expand to. It is not part of the public API.
#[doc(hidden)]
pub mod private {
    pub use super::handle::ErasedFlag;
    pub use super::scalars::parse_choice;
}
