//! Which of a file's settings take effect together.
//!
//! A file is followed once for each branch that sets something. On that run every other branch may
//! or may not be taken, so what it sets counts as set to something unknown. Two branches are thus
//! never mixed, and the work is not exponential.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use super::plan::Plan;
use super::script::{Assignment, Destination, Loss, Scope, Script, Step, each_step};
use super::state::{Binding, Bindings, State};
use super::syntax::Syntax;
use super::timing;
use super::verdict::{Group, Mistake, Setting, Verdict};
use crate::runtimes::is_known;

pub(super) fn follow(script: &Script) -> Verdict<'_> {
    let plan = Plan::new(script);
    let mut verdict = Verdict::default();
    verdict.is_cut_short = plan.is_cut_short;
    for (index, route) in plan.routes.iter().enumerate() {
        let mut run = Run {
            script,
            plan: &plan,
            mapping: route.mapping,
            is_first: index == 0,
            verdict: &mut verdict,
        };
        let mut state = State::default();
        run.block(&script.steps, Some(&route.arms), &mut state);
        run.finish(&state, &State::default());
    }
    verdict.add_unchecked();
    verdict
}

/// The arms that are still to be taken, or `None` inside an arm that may not be.
type Way<'r, 'a> = Option<&'r [&'a [Step]]>;

struct Run<'r, 'a> {
    script: &'a Script,
    plan: &'r Plan<'a>,
    /// The Python dictionary that this run follows in place of the environment.
    mapping: Option<&'a str>,
    is_first: bool,
    verdict: &'r mut Verdict<'a>,
}

impl<'a> Run<'_, 'a> {
    /// Returns whether the steps after this block are reached.
    fn block(&mut self, steps: &'a [Step], way: Way<'_, 'a>, state: &mut State<'a>) -> bool {
        for step in steps {
            match step {
                Step::Set(assignment) => self.set(assignment, steps, way.is_some(), state),
                Step::Unset(key) if self.mapping.is_none() => self.unset(key, way.is_some(), state),
                Step::Clear(mapping) if self.mapping == Some(mapping) && way.is_some() => {
                    self.finish(state, &State::default());
                    state.bindings.retain(|_, binding| !binding.is_exported);
                }
                Step::Unset(_) | Step::Clear(_) => {}
                Step::Include => state.has_includes = true,
                Step::Forget => self.forget(state),
                Step::Glance => state.mark_exported_read(),
                Step::MayRead => self.may_read(state),
                Step::Launch => self.launch(state),
                Step::Reach(stage, place) => {
                    if way.is_some() && !state.stages.iter().any(|(known, _)| known == stage) {
                        state.stages.push((*stage, place.clone()));
                    }
                }
                Step::Branch(arms) => match arms.iter().find_map(|arm| taken(arm, way)) {
                    Some((arm, rest)) if !self.block(arm, Some(rest), state) => return false,
                    Some(_) => {}
                    None => arms.iter().for_each(|arm| self.pass_by(arm, state)),
                },
                Step::Function(body) => match taken(body, way) {
                    Some((_, rest)) => {
                        self.enter_function(body, state);
                        self.block(body, Some(rest), state);
                        return false;
                    }
                    None => self.define_function(body, state),
                },
                Step::Scope(scope, inner) => self.scope(*scope, inner, way, state),
                Step::Loose(inner) => {
                    state.mark_read();
                    self.define_function(inner, state);
                }
                Step::Exit if way.is_some() => {
                    self.leave_early(state);
                    return false;
                }
                Step::Exit => {}
            }
        }
        true
    }

    /// A way out before the rest is set, as after `--help`, is not where the settings are used.
    fn leave_early(&self, state: &mut State<'a>) {
        let place = |assignment: &Assignment| assignment.name.whole_place().start;
        let latest = state
            .bindings
            .values()
            .map(|binding| place(binding.by))
            .max();
        for &(_, first) in self.plan.tracked.values() {
            if Some(place(first)) > latest {
                state.blur(first);
            }
        }
    }

    fn forget(&self, state: &mut State<'a>) {
        let assignments = state.bindings.values().map(|binding| binding.by);
        let own: Vec<_> = assignments
            .filter(|by| !self.plan.is_setting(&by.key))
            .collect();
        own.into_iter().for_each(|by| state.blur(by));
    }

    fn pass_by(&mut self, arm: &'a [Step], state: &mut State<'a>) {
        if matches!(arm.last(), Some(Step::Exit)) {
            self.block(arm, None, &mut state.clone());
        } else {
            self.block(arm, None, state);
        }
    }

    fn define_function(&mut self, body: &'a [Step], state: &mut State<'a>) {
        for step in body {
            match step {
                Step::Set(assignment) => self.set(assignment, body, false, state),
                Step::Include => state.has_includes = true,
                Step::Scope(_, inner) => self.define_function(inner, &mut state.clone()),
                _ => {
                    for inner in step.blocks() {
                        self.define_function(inner, state);
                    }
                }
            }
        }
    }

    /// What the rest of the file sets may hold when a function is called. Only constants are sure.
    fn enter_function(&mut self, body: &'a [Step], state: &mut State<'a>) {
        let mut inside: HashMap<&str, usize> = HashMap::new();
        each_step(body, &mut |step| {
            if let Step::Set(assignment) = step {
                *inside.entry(&assignment.key).or_default() += 1;
            }
        });
        for (key, &(count, example)) in &self.plan.tracked {
            let is_constant = count == 1 && state.bindings.contains_key(key);
            if !is_constant && inside.get(key) != Some(&count) {
                state.blur(example);
            }
        }
        state.has_includes |= self.plan.has_includes;
    }

    fn scope(&mut self, scope: Scope, steps: &'a [Step], way: Way<'_, 'a>, outer: &mut State<'a>) {
        let mut state = outer.clone();
        if scope == Scope::Container {
            state.mark_read();
            state.has_includes = false;
            for binding in outer.bindings.values() {
                let hidden = Binding {
                    by: binding.by,
                    value: binding.value.clone(),
                    is_exported: false,
                    block: &[],
                    is_read: Cell::new(true),
                    is_checked: Cell::new(true),
                };
                state.bindings.insert(&binding.by.key, Rc::new(hidden));
            }
        }
        let entry = state.clone();
        self.block(steps, way, &mut state);
        if let Scope::Throwaway(shell) = scope {
            for binding in state.made_since(&entry) {
                if !binding.is_read.get() {
                    binding.is_checked.set(true);
                    self.verdict
                        .add_mistake(binding.setting(), Mistake::Lost(Loss::Throwaway(shell)));
                }
            }
        }
        self.finish(&state, &entry);
    }

    fn set(&mut self, by: &'a Assignment, block: &'a [Step], is_sure: bool, state: &mut State<'a>) {
        let is_tracked = self.plan.tracked.contains_key(&*by.key);
        let is_setting = self.plan.is_setting(&by.key)
            && match by.destination {
                Destination::Helper => false,
                // A name that is only like one of ours may be the script's own variable.
                Destination::ShellVariable => {
                    is_known(&by.key) || self.script.exported.contains(&by.key)
                }
                _ => true,
            };
        let is_ours = match &by.destination {
            Destination::Mapping(mapping) => self.mapping == Some(mapping),
            Destination::Helper => true,
            Destination::Nowhere(_) => false,
            _ => self.mapping.is_none(),
        };
        let is_bound = is_sure && is_ours && is_tracked;
        let value = (is_bound || self.is_first && is_setting)
            .then(|| state.evaluate(&by.value))
            .flatten()
            .and_then(|value| self.verdict.screen(by, value))
            .map(Rc::new);
        let setting = Setting {
            assignment: by,
            value,
        };
        match by.destination {
            Destination::Nowhere(loss) if is_setting && self.is_first => {
                return self.verdict.add_mistake(setting, Mistake::Lost(loss));
            }
            _ if is_setting => self.verdict.expect_check(&setting),
            _ => {}
        }
        if !is_ours || !is_tracked {
            return;
        }
        if !is_sure {
            return state.blur(by);
        }

        let earlier = state.bindings.get(&*by.key).cloned();
        if is_setting {
            self.release(&by.key, state);
            let old = earlier.as_ref().map(|earlier| earlier.setting());
            let is_unread = earlier.as_ref().is_some_and(|earlier| {
                // A Dockerfile's `ARG` is there to be overridden.
                let is_argument =
                    earlier.by.syntax == Syntax::Docker && earlier.by.destination != by.destination;
                !earlier.is_read.get() && std::ptr::eq(earlier.block, block) && !is_argument
            });
            if let Some(old) = old
                .as_ref()
                .filter(|old| is_unread && setting.discards(old))
            {
                self.verdict
                    .add_mistake(old.clone(), Mistake::Replaced(setting.clone()));
            }
            if by.name.whole_place().start > self.script.last_child
                && let Some(late) = timing::too_late(&setting, old.as_ref(), &state.stages)
            {
                self.verdict.add_mistake(setting.clone(), late);
            }
        }
        let is_exported = is_setting
            && (by.destination != Destination::ShellVariable
                || self.script.passed_on.contains(&by.key)
                || earlier.is_some_and(|earlier| earlier.is_exported));
        let binding = Binding {
            by,
            value: setting.value,
            is_exported,
            block,
            is_read: Cell::new(false),
            is_checked: Cell::new(false),
        };
        state.bindings.insert(&by.key, Rc::new(binding));
    }

    fn unset(&mut self, key: &str, is_sure: bool, state: &mut State<'a>) {
        if is_sure {
            self.release(key, state);
            state.bindings.remove(key);
        } else if let Some(by) = state.bindings.get(key).map(|binding| binding.by) {
            state.blur(by);
        }
    }

    /// A value that is about to change was meant for the commands that have seen it.
    fn release(&mut self, key: &str, state: &mut State<'a>) {
        let is_due = |seen: &mut Rc<Bindings<'a>>| {
            seen.get(key)
                .is_some_and(|binding| !binding.is_checked.get())
        };
        if let Some(seen) = state.seen.take_if(is_due) {
            self.check(&seen, state.has_includes);
        }
    }

    fn may_read(&mut self, state: &mut State<'a>) {
        self.report_unexported(state);
        let mut is_news = false;
        for binding in state.bindings.values() {
            is_news |= binding.is_exported && !binding.is_read.replace(true);
        }
        if is_news {
            state.seen = Some(Rc::new(state.bindings.clone()));
        }
    }

    fn launch(&mut self, state: &mut State<'a>) {
        self.report_unexported(state);
        state.mark_read();
        self.check(&state.bindings, state.has_includes);
    }

    fn report_unexported(&mut self, state: &State<'a>) {
        // A file that is sourced may export them.
        for binding in state.bindings.values().filter(|_| !self.plan.has_includes) {
            if !binding.is_exported
                && binding.by.destination == Destination::ShellVariable
                && self.plan.is_setting(&binding.by.key)
                && !binding.is_read.replace(true)
            {
                self.verdict
                    .add_mistake(binding.setting(), Mistake::Lost(Loss::NotExported));
            }
        }
    }

    /// Whatever no program has been seen to read is meant for one that starts later.
    fn finish(&mut self, state: &State<'a>, entry: &State<'a>) {
        if state
            .made_since(entry)
            .any(|binding| !binding.is_checked.get())
        {
            self.check(&state.bindings, state.has_includes);
        }
    }

    fn check(&mut self, bindings: &Bindings<'a>, is_partial: bool) {
        let mut group = Group {
            is_partial,
            ..Group::default()
        };
        for (key, binding) in bindings {
            if binding.is_exported && self.plan.is_setting(key) {
                binding.is_checked.set(true);
                match binding.value {
                    Some(_) => group.known.push(binding.setting()),
                    None => group.unknown.push(key),
                }
            }
        }
        // A dictionary usually starts as a copy of the environment.
        if self.mapping.is_some() {
            let inherited = self.plan.in_environment.iter();
            group
                .unknown
                .extend(inherited.filter(|key| !bindings.contains_key(*key)));
        }
        self.verdict.add_group(group);
    }
}

/// `arm` and the rest of the way, if the way leads through it.
fn taken<'r, 'a>(arm: &'a [Step], way: Way<'r, 'a>) -> Option<(&'a [Step], &'r [&'a [Step]])> {
    let (next, rest) = way?.split_first()?;
    std::ptr::eq(*next, arm).then_some((arm, rest))
}
