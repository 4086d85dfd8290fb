//! The variables at one point of a file.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::flow_result::EvaluatedAssignment;
use super::init_points::InitPoint;
use super::script::{AssignedTo, Assignment, Step, ValueExpr, ValuePart, looks_like_setting};
use super::text::MappedText;
use crate::runtimes::is_known;

/// Past this many bytes a value is not substituted, since `A=$A$A` doubles with each line.
const MAX_SUBSTITUTION_BYTES: usize = 4096;

pub(super) struct Binding<'a> {
    pub(super) by: &'a Assignment,
    pub(super) value: Option<Rc<MappedText>>,
    pub(super) is_exported: bool,
    /// The block that it was set in.
    pub(super) block: &'a [Step],
    pub(super) is_read: Cell<bool>,
    pub(super) is_checked: Cell<bool>,
}

impl<'a> Binding<'a> {
    pub(super) fn setting(&self) -> EvaluatedAssignment<'a> {
        EvaluatedAssignment {
            assignment: self.by,
            value: self.value.clone(),
        }
    }
}

pub(super) type Bindings<'a> = BTreeMap<&'a str, Rc<Binding<'a>>>;

#[derive(Clone, Default)]
pub(super) struct FlowState<'a> {
    pub(super) bindings: Bindings<'a>,
    /// The variables that the last command saw, if that command may or may not read them.
    pub(super) seen: Option<Rc<Bindings<'a>>>,
    pub(super) init_points: Vec<(&'static InitPoint, Range<usize>)>,
    pub(super) has_includes: bool,
}

impl<'a> FlowState<'a> {
    /// Notes that `by` may have set its variable.
    pub(super) fn mark_unknown(&mut self, by: &'a Assignment) {
        let binding = Binding {
            by,
            value: None,
            is_exported: by.assigned_to != AssignedTo::Local,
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

    pub(super) fn evaluate(&self, value: &ValueExpr) -> Option<MappedText> {
        let mut text = MappedText::default();
        for part in &value.0 {
            match part {
                ValuePart::Literal(literal) => text.push_all(literal),
                ValuePart::Unknown => return None,
                ValuePart::Variable(key, fallback) => {
                    let binding = self.bindings.get(&**key);
                    if let Some(binding) = binding {
                        binding.is_read.set(true);
                    }
                    match binding.and_then(|binding| binding.value.as_ref()) {
                        Some(known) if !known.is_empty() => {
                            // Any other variable may hold a secret, which a diagnostic would quote.
                            let is_public =
                                is_known(key.trim_start_matches('$')) || looks_like_setting(known);
                            if !is_public || text.len() + known.len() > MAX_SUBSTITUTION_BYTES {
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
