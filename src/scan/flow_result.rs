//! The result of the flow analysis: sets of variables to check, and assignments that do not take effect.

use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::ops::Range;
use std::rc::Rc;

use super::init_points::InitPoint;
use super::partial::{self, Placeholders};
use super::script::{AssignedTo, Assignment, Loss, ValueExpr, looks_like_setting};
use super::text::{GAP, MappedText};
use super::trailing_text;
use crate::runtimes::{is_known, mask_declared_values};

/// An assignment with its value computed, if it can be.
#[derive(Clone)]
pub(super) struct EvaluatedAssignment<'a> {
    pub(super) assignment: &'a Assignment,
    pub(super) value: Option<Rc<MappedText>>,
}

/// Values can be copied far more often than they are written, so these bound the memory for one file.
/// Past them, only literal values are checked, and each alone.
const MAX_COMPUTED_BYTES: usize = 32 << 20;
const MAX_ENV_SET_BYTES: usize = 16 << 20;

type Identity = (*const Assignment, Option<String>);

impl<'a> EvaluatedAssignment<'a> {
    pub(super) fn name(&self) -> &'a str {
        &self.assignment.key
    }

    pub(super) fn text(&self) -> Option<&str> {
        self.value.as_deref().map(|text| &**text)
    }

    /// The value, unless it belongs to a variable that is not ours and so may be a secret.
    pub(super) fn public_value(&self) -> Option<&MappedText> {
        self.value
            .as_deref()
            .filter(|value| is_known(self.name()) || looks_like_setting(value))
    }

    pub(super) fn places(&self) -> Vec<Range<usize>> {
        let mut places = vec![self.assignment.name.whole_place()];
        places.extend(
            self.public_value()
                .into_iter()
                .flat_map(|value| value.file_ranges(0..value.len()))
                .filter(|range| *range != (0..0)),
        );
        places
    }

    fn identity(&self) -> Identity {
        (self.assignment, self.text().map(str::to_owned))
    }

    /// Whether replacing `old` with this value loses one of its options.
    pub(super) fn discards(&self, old: &Self) -> bool {
        let (Some(new), Some(old)) = (self.text(), old.text()) else {
            return false;
        };
        let kept: HashSet<&str> = new.split(',').map(str::trim).collect();
        !old.is_empty() && !old.split(',').all(|pair| kept.contains(pair.trim()))
    }
}

/// Variables that one program sees together.
#[derive(Default)]
pub(super) struct EnvSet<'a> {
    pub(super) known: Vec<EvaluatedAssignment<'a>>,
    /// These are set, or may be, to something that the file does not show.
    pub(super) unknown: Vec<&'a str>,
    /// Any other variable may be set too.
    pub(super) is_partial: bool,
    /// If set, the one value is only the known part of a value with gaps.
    pub(super) placeholders: Option<Placeholders>,
}

pub(super) enum Mistake<'a> {
    Lost(Loss),
    Replaced(EvaluatedAssignment<'a>),
    /// The value runs on into unrelated text. The setting holds only what comes before that.
    TrailingText {
        whole: String,
    },
    Late(&'static InitPoint, Range<usize>),
    /// A key that is read at import is changed afterwards.
    LateKey {
        key: &'static str,
        module: &'static str,
        /// Where the option is in the value.
        option: Range<usize>,
        import: (&'static InitPoint, Range<usize>),
    },
}

#[derive(Default)]
pub(super) struct FlowResult<'a> {
    pub(super) env_sets: Vec<EnvSet<'a>>,
    pub(super) mistakes: Vec<(EvaluatedAssignment<'a>, Mistake<'a>)>,
    /// There were too many branches or variables to check them all together.
    pub(super) hit_limit: bool,
    computed_bytes: usize,
    env_set_bytes: usize,
    values: Vec<(EvaluatedAssignment<'a>, Option<Placeholders>)>,
    seen_values: HashSet<Identity>,
    checked: HashSet<Identity>,
    latest: HashMap<&'a str, &'a Assignment>,
    /// Values that the next assignment completes.
    incomplete: HashSet<*const Assignment>,
    seen_env_sets: HashSet<(Vec<Identity>, Vec<&'a str>, bool)>,
    seen_mistakes: HashSet<(*const Assignment, Discriminant<Mistake<'a>>)>,
}

impl<'a> FlowResult<'a> {
    /// What `evaluate` makes of `value`, unless too much has been computed already.
    pub(super) fn within_budget(
        &mut self,
        value: &ValueExpr,
        evaluate: impl FnOnce() -> MappedText,
    ) -> Option<MappedText> {
        if value.as_text().is_some() {
            return Some(evaluate());
        }
        self.hit_limit |= self.computed_bytes > MAX_COMPUTED_BYTES;
        let text = (self.computed_bytes <= MAX_COMPUTED_BYTES).then(evaluate)?;
        self.computed_bytes += text.size();
        Some(text)
    }

    /// The value, unless it is a placeholder or holds text that no diagnostic may quote.
    pub(super) fn checkable_value(
        &mut self,
        assignment: &'a Assignment,
        value: MappedText,
    ) -> Option<MappedText> {
        if is_placeholder(&value) {
            return None;
        }
        let masked = mask_declared_values(&assignment.key, &value);
        let Some(end) = trailing_text::start(&masked) else {
            // These may be the lines that follow a quote that is not closed.
            let is_one_value = value.trim().lines().skip(1).all(looks_like_setting);
            return is_one_value.then_some(value);
        };
        if is_known(&assignment.key)
            && !matches!(assignment.assigned_to, AssignedTo::Lost(_))
            && !trailing_text::is_free_text(&value[..end])
        {
            let whole = value.to_string();
            let value = Some(Rc::new(value.slice(0..end)));
            self.add_mistake(
                EvaluatedAssignment { assignment, value },
                Mistake::TrailingText { whole },
            );
        }
        None
    }

    pub(super) fn add_env_set(&mut self, env_set: EnvSet<'a>) {
        if self.env_set_bytes > MAX_ENV_SET_BYTES {
            self.hit_limit = true;
            return;
        }
        self.env_set_bytes += self.insert_env_set(env_set);
    }

    /// Returns about how much memory that took.
    fn insert_env_set(&mut self, env_set: EnvSet<'a>) -> usize {
        let members: Vec<Identity> = env_set
            .known
            .iter()
            .map(EvaluatedAssignment::identity)
            .collect();
        let key = (members, env_set.unknown.clone(), env_set.is_partial);
        if env_set.known.is_empty() || self.seen_env_sets.contains(&key) {
            return 0;
        }
        let values = env_set.known.iter().flat_map(|setting| &setting.value);
        let size = values.map(|value| value.size()).sum::<usize>() + size_of_val(&key.1[..]);
        self.checked.extend(key.0.iter().cloned());
        self.seen_env_sets.insert(key);
        self.env_sets.push(env_set);
        size
    }

    pub(super) fn add_mistake(&mut self, setting: EvaluatedAssignment<'a>, mistake: Mistake<'a>) {
        if self
            .seen_mistakes
            .insert((setting.assignment, discriminant(&mistake)))
        {
            self.mistakes.push((setting, mistake));
        }
    }

    /// A bad value is a mistake even where no program is seen to get it.
    pub(super) fn expect_check(&mut self, setting: &EvaluatedAssignment<'a>) {
        let assignment = setting.assignment;
        if let Some(earlier) = self.latest.insert(setting.name(), assignment)
            && assignment.value.continues(setting.name())
        {
            self.incomplete.insert(earlier);
        }
        if setting.value.is_some() && self.seen_values.insert(setting.identity()) {
            self.values.push((setting.clone(), None));
        }
    }

    /// Has the known options of a value with gaps checked alone.
    pub(super) fn expect_partial_check(&mut self, assignment: &'a Assignment, value: &MappedText) {
        let Some((known, placeholders)) = partial::known_part(value) else {
            return;
        };
        if known.contains(['<', '{']) || trailing_text::start(&known).is_some() {
            return;
        }
        let setting = EvaluatedAssignment {
            assignment,
            value: Some(Rc::new(known)),
        };
        if self.seen_values.insert(setting.identity()) {
            self.values.push((setting, Some(placeholders)));
        }
    }

    /// Has an assignment from the fallback reader checked alone.
    pub(super) fn add_literal(&mut self, assignment: &'a Assignment, value: MappedText) {
        if value.contains(GAP) {
            return self.expect_partial_check(assignment, &value);
        }
        let value = self.checkable_value(assignment, value).map(Rc::new);
        self.expect_check(&EvaluatedAssignment { assignment, value });
    }

    pub(super) fn add_unchecked(&mut self) {
        for (setting, placeholders) in std::mem::take(&mut self.values) {
            let identity = setting.identity();
            if !self.checked.contains(&identity) && !self.incomplete.contains(&identity.0) {
                self.insert_env_set(EnvSet {
                    known: vec![setting],
                    unknown: Vec::new(),
                    is_partial: true,
                    placeholders,
                });
            }
        }
    }
}

fn is_placeholder(value: &str) -> bool {
    value.contains('<') || value.contains("{{") || value.trim() == "..."
}
