//! The variables at one point of a file.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::flow_result::EvaluatedAssignment;
use super::init_points::InitPoint;
use super::script::{
    AssignedTo, Assignment, Step, ValueExpr, ValuePart, is_name_character, looks_like_setting,
};
use super::text::{GAP, MappedText};
use crate::runtimes::{is_known, resembles_key};

/// Past this many bytes the rest of a value is unknown, since `A=$A$A` doubles with each line.
const MAX_VALUE_BYTES: usize = 4096;

pub(super) struct Binding<'a> {
    pub(super) by: &'a Assignment,
    pub(super) value: Option<Rc<MappedText>>,
    /// The value with its gaps, if not all of it is known.
    pub(super) partial: Option<Rc<MappedText>>,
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

fn is_key(text: &str) -> bool {
    text.chars().all(is_name_character) && resembles_key(text)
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
        // Whether or not something is appended, the options before it stay.
        let kept = by
            .value
            .appends_to(&by.key)
            .then(|| self.look_up(&by.key, None));
        let partial = kept.flatten().map(|kept| {
            let mut text = kept.into_owned();
            if !by.value.continues(&by.key) {
                text.push_implied(",");
            }
            text.push_gap();
            Rc::new(text)
        });
        let binding = Binding {
            by,
            value: None,
            partial: partial.filter(|text| text.len() <= MAX_VALUE_BYTES),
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

    /// The text of `value`, with a [`GAP`] for each part that is not known.
    pub(super) fn evaluate(&self, value: &ValueExpr) -> MappedText {
        let mut text = MappedText::default();
        for part in &value.0 {
            let known = match part {
                ValuePart::Literal(literal) => Some(Cow::Borrowed(literal)),
                ValuePart::Variable(key, fallback) => self.look_up(key, fallback.as_ref()),
                ValuePart::Unknown | ValuePart::Argument => None,
                ValuePart::TooDeep(_) => continue,
            };
            match known {
                Some(known)
                    if text.len() + known.len() <= MAX_VALUE_BYTES
                        || text.is_empty() && matches!(part, ValuePart::Literal(_)) =>
                {
                    text.push_all(&known)
                }
                _ => text.push_gap(),
            }
        }
        text
    }

    fn look_up(&self, key: &str, fallback: Option<&ValueExpr>) -> Option<Cow<'_, MappedText>> {
        let binding = self
            .bindings
            .get(key)
            .inspect(|binding| binding.is_read.set(true));
        let value =
            binding.and_then(|binding| binding.value.as_deref().or(binding.partial.as_deref()));
        match value.filter(|value| !value.trim_matches(GAP).is_empty()) {
            Some(value) => {
                // Any other variable may hold a secret, which a diagnostic would quote.
                let piece = value.trim_start_matches([GAP, ',', ':', '=']);
                let is_public = is_known(key.trim_start_matches('$'))
                    || looks_like_setting(piece)
                    || is_key(piece);
                is_public.then_some(Cow::Borrowed(value))
            }
            // An empty fallback only keeps `set -u` or a KeyError away.
            None => Some(self.evaluate(fallback?))
                .filter(|text| !text.is_empty())
                .map(Cow::Owned),
        }
    }
}
