//! What following a file turns up: sets of variables to check, and assignments that go astray.

use std::collections::{HashMap, HashSet};
use std::mem::{Discriminant, discriminant};
use std::ops::Range;
use std::rc::Rc;

use super::overrun;
use super::script::{Assignment, Destination, Loss, Stage, looks_like_setting};
use super::text::Text;
use crate::runtimes::is_known;

/// An assignment with its value worked out, if it can be.
#[derive(Clone)]
pub(super) struct Setting<'a> {
    pub(super) assignment: &'a Assignment,
    pub(super) value: Option<Rc<Text>>,
}

type Identity = (*const Assignment, Option<String>);

impl<'a> Setting<'a> {
    pub(super) fn name(&self) -> &'a str {
        &self.assignment.key
    }

    pub(super) fn text(&self) -> Option<&str> {
        self.value.as_deref().map(|text| &**text)
    }

    fn identity(&self) -> Identity {
        (self.assignment, self.text().map(str::to_owned))
    }

    /// Whether something that `old` says is gone once this has replaced it.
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
pub(super) struct Group<'a> {
    pub(super) known: Vec<Setting<'a>>,
    /// These are set, or may be, to something that the file does not show.
    pub(super) unknown: Vec<&'a str>,
    /// Any other variable may be set too.
    pub(super) is_partial: bool,
}

pub(super) enum Mistake<'a> {
    Lost(Loss),
    Replaced(Setting<'a>),
    /// The value goes on into other text. The setting holds only what comes before that.
    Overrun,
    Late(Stage, Range<usize>),
    /// A `backend` option, at the first range of the value, after the import at the second.
    LateBackend(Range<usize>, Range<usize>),
}

#[derive(Default)]
pub(super) struct Verdict<'a> {
    pub(super) groups: Vec<Group<'a>>,
    pub(super) mistakes: Vec<(Setting<'a>, Mistake<'a>)>,
    /// There were too many branches or variables to check them all together.
    pub(super) is_cut_short: bool,
    values: Vec<Setting<'a>>,
    known_values: HashSet<Identity>,
    checked: HashSet<Identity>,
    latest: HashMap<&'a str, &'a Assignment>,
    /// Values that the next assignment completes.
    half_built: HashSet<*const Assignment>,
    known_groups: HashSet<(Vec<Identity>, Vec<&'a str>, bool)>,
    known_mistakes: HashSet<(*const Assignment, Discriminant<Mistake<'a>>)>,
}

impl<'a> Verdict<'a> {
    /// The value, unless it is a placeholder or holds text that no finding may quote.
    pub(super) fn screen(&mut self, assignment: &'a Assignment, value: Text) -> Option<Text> {
        if is_placeholder(&value) {
            return None;
        }
        let Some(end) = overrun::start(&value) else {
            return Some(value);
        };
        if is_known(&assignment.key)
            && !matches!(assignment.destination, Destination::Nowhere(_))
            && !overrun::is_free_text(&value[..end])
        {
            let value = Some(Rc::new(value.slice(0..end)));
            self.add_mistake(Setting { assignment, value }, Mistake::Overrun);
        }
        None
    }

    pub(super) fn add_group(&mut self, group: Group<'a>) {
        let members: Vec<Identity> = group.known.iter().map(Setting::identity).collect();
        let key = (members, group.unknown.clone(), group.is_partial);
        if !group.known.is_empty() && !self.known_groups.contains(&key) {
            self.checked.extend(key.0.iter().cloned());
            self.known_groups.insert(key);
            self.groups.push(group);
        }
    }

    pub(super) fn add_mistake(&mut self, setting: Setting<'a>, mistake: Mistake<'a>) {
        if self
            .known_mistakes
            .insert((setting.assignment, discriminant(&mistake)))
        {
            self.mistakes.push((setting, mistake));
        }
    }

    /// A bad value is a mistake even where no program is seen to get it.
    pub(super) fn expect_check(&mut self, setting: &Setting<'a>) {
        let assignment = setting.assignment;
        if let Some(earlier) = self.latest.insert(setting.name(), assignment)
            && assignment.value.continues(setting.name())
        {
            self.half_built.insert(earlier);
        }
        if setting.value.is_some() && self.known_values.insert(setting.identity()) {
            self.values.push(setting.clone());
        }
    }

    pub(super) fn add_unchecked(&mut self) {
        for setting in std::mem::take(&mut self.values) {
            let identity = setting.identity();
            if !self.checked.contains(&identity) && !self.half_built.contains(&identity.0) {
                self.add_group(Group {
                    known: vec![setting],
                    unknown: Vec::new(),
                    is_partial: true,
                });
            }
        }
    }
}

/// A placeholder, or the lines that follow a quote that is not closed.
fn is_placeholder(value: &str) -> bool {
    value.contains('<')
        || value.contains("{{")
        || value.trim() == "..."
        || !value.trim().lines().skip(1).all(looks_like_setting)
}
