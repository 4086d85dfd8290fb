//! The variables at one point of a file.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::script::{Assignment, Destination, Part, Stage, Step, Value, looks_like_setting};
use super::text::Text;
use super::verdict::Setting;
use crate::runtimes::is_known;

/// Past this many bytes a value is not substituted, since `A=$A$A` doubles with each line.
const LONGEST_SUBSTITUTION: usize = 4096;

pub(super) struct Binding<'a> {
    pub(super) by: &'a Assignment,
    pub(super) value: Option<Rc<Text>>,
    pub(super) is_exported: bool,
    /// The block that it was set in.
    pub(super) block: &'a [Step],
    pub(super) is_read: Cell<bool>,
    pub(super) is_checked: Cell<bool>,
}

impl<'a> Binding<'a> {
    pub(super) fn setting(&self) -> Setting<'a> {
        Setting {
            assignment: self.by,
            value: self.value.clone(),
        }
    }
}

pub(super) type Bindings<'a> = BTreeMap<&'a str, Rc<Binding<'a>>>;

#[derive(Clone, Default)]
pub(super) struct State<'a> {
    pub(super) bindings: Bindings<'a>,
    /// What the last command saw, if it is not known whether that command cares.
    pub(super) seen: Option<Rc<Bindings<'a>>>,
    pub(super) stages: Vec<(Stage, Range<usize>)>,
    pub(super) has_includes: bool,
}

impl<'a> State<'a> {
    /// Notes that `by` may have set its variable.
    pub(super) fn blur(&mut self, by: &'a Assignment) {
        let binding = Binding {
            by,
            value: None,
            is_exported: by.destination != Destination::Helper,
            block: &[],
            is_read: Cell::new(true),
            is_checked: Cell::new(true),
        };
        self.bindings.insert(&by.key, Rc::new(binding));
    }

    pub(super) fn mark_read(&self) {
        self.bindings
            .values()
            .for_each(|binding| binding.is_read.set(true));
    }

    pub(super) fn mark_exported_read(&self) {
        let exported = self.bindings.values().filter(|binding| binding.is_exported);
        exported.for_each(|binding| binding.is_read.set(true));
    }

    pub(super) fn made_since<'s>(
        &'s self,
        before: &'s Self,
    ) -> impl Iterator<Item = &'s Rc<Binding<'a>>> {
        self.bindings.values().filter(|binding| {
            let earlier = before.bindings.get(&*binding.by.key);
            binding.is_exported && !earlier.is_some_and(|earlier| Rc::ptr_eq(earlier, binding))
        })
    }

    pub(super) fn evaluate(&self, value: &Value) -> Option<Text> {
        let mut text = Text::default();
        for part in &value.0 {
            match part {
                Part::Literal(literal) => text.push_all(literal),
                Part::Unknown => return None,
                Part::Variable(key, fallback) => {
                    let binding = self.bindings.get(&**key);
                    if let Some(binding) = binding {
                        binding.is_read.set(true);
                    }
                    match binding.and_then(|binding| binding.value.as_ref()) {
                        Some(known) if !known.is_empty() => {
                            // Any other variable may hold a secret, which a finding would quote.
                            let is_public =
                                is_known(key.trim_start_matches('$')) || looks_like_setting(known);
                            if !is_public || text.len() + known.len() > LONGEST_SUBSTITUTION {
                                return None;
                            }
                            text.push_all(known);
                        }
                        // An empty fallback only keeps `set -u` or a KeyError away.
                        _ => text.push_all(
                            &self
                                .evaluate(fallback.as_ref()?)
                                .filter(|fallback| !fallback.is_empty())?,
                        ),
                    }
                }
            }
        }
        Some(text)
    }
}
