//! Which of a file's settings take effect together.
//!
//! A file is followed once for each branch that sets something. On that run every other branch may
//! or may not be taken, so what it sets counts as set to something unknown. Two branches are thus
//! never mixed, and the work is not exponential.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use super::flow_result::{EnvSet, EvaluatedAssignment, FlowResult, Mistake};
use super::plan::FlowPlan;
use super::script::{AssignedTo, Assignment, Loss, Scope, Script, Step, each_step};
use super::state::{Binding, Bindings, FlowState};
use super::syntax::Syntax;
use super::text::GAP;
use super::timing;
use crate::runtimes::is_known;

pub(super) fn follow(script: &Script) -> FlowResult<'_> {
    let plan = FlowPlan::new(script);
    let mut flow_result = FlowResult::default();
    flow_result.hit_limit = plan.hit_limit;
    for (index, path) in plan.paths.iter().enumerate() {
        let mut interpreter = Interpreter {
            script,
            plan: &plan,
            mapping: path.mapping,
            is_first: index == 0,
            flow_result: &mut flow_result,
        };
        let mut state = FlowState::default();
        interpreter.block(&script.steps, Some(&path.arms), &mut state);
        interpreter.finish(&state, &FlowState::default());
    }
    for literal in &script.literals {
        flow_result.add_literal(literal, FlowState::default().evaluate(&literal.value));
    }
    flow_result.add_unchecked();
    flow_result
}

/// The arms that the current path has yet to take, or `None` inside an arm that is off the path.
type PendingArms<'r, 'a> = Option<&'r [&'a [Step]]>;

struct Interpreter<'r, 'a> {
    script: &'a Script,
    plan: &'r FlowPlan<'a>,
    /// The Python dictionary that this run follows in place of the environment.
    mapping: Option<&'a str>,
    is_first: bool,
    flow_result: &'r mut FlowResult<'a>,
}

impl<'a> Interpreter<'_, 'a> {
    /// Returns whether the steps after this block are reached.
    fn block(
        &mut self,
        steps: &'a [Step],
        pending: PendingArms<'_, 'a>,
        state: &mut FlowState<'a>,
    ) -> bool {
        for step in steps {
            match step {
                // Unless the user passes the option, the variable keeps its default.
                Step::Set(option)
                    if pending.is_none()
                        && option.value.is_argument()
                        && !self.plan.is_setting(&option.key) => {}
                Step::Set(assignment) => self.set(assignment, steps, pending.is_some(), state),
                Step::Unset(key) if self.mapping.is_none() => {
                    self.unset(key, pending.is_some(), state)
                }
                Step::Clear(mapping) if self.mapping == Some(mapping) && pending.is_some() => {
                    self.finish(state, &FlowState::default());
                    state.bindings.retain(|_, binding| !binding.is_exported);
                }
                Step::Unset(_) | Step::Clear(_) => {}
                Step::Include => state.has_includes = true,
                Step::InvalidateLocals => self.invalidate_locals(state),
                Step::ReadExports => state.mark_exported_read(),
                Step::MayRead => self.may_read(state),
                Step::Launch => self.launch(state),
                Step::FrameworkInit(point, place) => {
                    if pending.is_some()
                        && !state.init_points.iter().any(|(known, _)| known == point)
                    {
                        state.init_points.push((*point, place.clone()));
                    }
                }
                Step::Branch(arms) => match arms.iter().find_map(|arm| taken(arm, pending)) {
                    Some((arm, rest)) if !self.block(arm, Some(rest), state) => return false,
                    Some(_) => {}
                    None => arms
                        .iter()
                        .for_each(|arm| self.merge_untaken_arm(arm, state)),
                },
                Step::Function(body) => match taken(body, pending) {
                    Some((_, rest)) => {
                        self.enter_function(body, state);
                        self.block(body, Some(rest), state);
                        return false;
                    }
                    None => self.define_function(body, state),
                },
                Step::Scope(scope, inner) => self.scope(*scope, inner, pending, state),
                Step::Unordered(inner) => {
                    state.mark_read();
                    self.define_function(inner, state);
                }
                Step::Exit if pending.is_some() => {
                    self.exit_early(state);
                    return false;
                }
                Step::Exit => {}
            }
        }
        true
    }

    /// An early exit, as after `--help`, does not use the settings, so later assignments count as unknown.
    fn exit_early(&self, state: &mut FlowState<'a>) {
        let place = |assignment: &Assignment| assignment.name.whole_place().start;
        let latest = state
            .bindings
            .values()
            .map(|binding| place(binding.by))
            .max();
        for &(_, first) in self.plan.tracked.values() {
            if Some(place(first)) > latest {
                state.mark_unknown(first);
            }
        }
    }

    fn invalidate_locals(&self, state: &mut FlowState<'a>) {
        let assignments = state.bindings.values().map(|binding| binding.by);
        let own: Vec<_> = assignments
            .filter(|by| !self.plan.is_setting(&by.key))
            .collect();
        own.into_iter().for_each(|by| state.mark_unknown(by));
    }

    fn merge_untaken_arm(&mut self, arm: &'a [Step], state: &mut FlowState<'a>) {
        if matches!(arm.last(), Some(Step::Exit)) {
            self.block(arm, None, &mut state.clone());
        } else {
            self.block(arm, None, state);
        }
    }

    fn define_function(&mut self, body: &'a [Step], state: &mut FlowState<'a>) {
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

    /// Any assignment in the file may have run before a function is called, so only constants stay known.
    fn enter_function(&mut self, body: &'a [Step], state: &mut FlowState<'a>) {
        let mut inside: HashMap<&str, usize> = HashMap::new();
        each_step(body, &mut |step| {
            if let Step::Set(assignment) = step {
                *inside.entry(&assignment.key).or_default() += 1;
            }
        });
        for (key, &(count, example)) in &self.plan.tracked {
            let is_constant = count == 1 && state.bindings.contains_key(key);
            if !is_constant && inside.get(key) != Some(&count) {
                state.mark_unknown(example);
            }
        }
        state.has_includes |= self.plan.has_includes;
    }

    fn scope(
        &mut self,
        scope: Scope,
        steps: &'a [Step],
        pending: PendingArms<'_, 'a>,
        outer: &mut FlowState<'a>,
    ) {
        let mut state = outer.clone();
        if scope == Scope::Container {
            state.mark_read();
            state.has_includes = false;
            for binding in outer.bindings.values() {
                let hidden = Binding {
                    by: binding.by,
                    value: binding.value.clone(),
                    partial: binding.partial.clone(),
                    is_exported: false,
                    block: &[],
                    is_read: Cell::new(true),
                    is_checked: Cell::new(true),
                };
                state.bindings.insert(&binding.by.key, Rc::new(hidden));
            }
        }
        let entry = state.clone();
        self.block(steps, pending, &mut state);
        if let Scope::Temporary(shell) = scope {
            for binding in state.made_since(&entry) {
                if !binding.is_read.get() {
                    binding.is_checked.set(true);
                    self.flow_result
                        .add_mistake(binding.setting(), Mistake::Lost(Loss::Temporary(shell)));
                }
            }
        }
        self.finish(&state, &entry);
    }

    fn set(
        &mut self,
        by: &'a Assignment,
        block: &'a [Step],
        is_sure: bool,
        state: &mut FlowState<'a>,
    ) {
        let is_tracked = self.plan.tracked.contains_key(&*by.key);
        let is_setting = self.plan.is_setting(&by.key)
            && match by.assigned_to {
                AssignedTo::Local => false,
                // A name that is only like one of ours may be the script's own variable.
                AssignedTo::ShellVariable => {
                    is_known(&by.key) || self.script.exported.contains(&by.key)
                }
                _ => true,
            };
        let is_ours = match &by.assigned_to {
            AssignedTo::Mapping(mapping) => self.mapping == Some(mapping),
            AssignedTo::Local => true,
            AssignedTo::Lost(_) => false,
            _ => self.mapping.is_none(),
        };
        let is_bound = is_sure && is_ours && is_tracked;
        let is_needed = is_bound || self.is_first && is_setting;
        let text = is_needed
            .then(|| {
                self.flow_result
                    .within_budget(&by.value, || state.evaluate(&by.value))
            })
            .flatten();
        let (value, partial) = match text {
            Some(text) if text.contains(GAP) => (None, Some(Rc::new(text))),
            text => (
                text.and_then(|text| self.flow_result.checkable_value(by, text))
                    .map(Rc::new),
                None,
            ),
        };
        let setting = EvaluatedAssignment {
            assignment: by,
            value,
        };
        match by.assigned_to {
            AssignedTo::Lost(loss) if is_setting && self.is_first => {
                return self.flow_result.add_mistake(setting, Mistake::Lost(loss));
            }
            _ if is_setting => {
                self.flow_result.expect_check(&setting);
                if let Some(partial) = &partial {
                    self.flow_result.expect_partial_check(by, partial);
                }
            }
            _ => {}
        }
        if !is_ours || !is_tracked {
            return;
        }
        if !is_sure {
            return state.mark_unknown(by);
        }

        let earlier = state.bindings.get(&*by.key).cloned();
        if is_setting {
            self.check_before_change(&by.key, state);
            let old = earlier.as_ref().map(|earlier| earlier.setting());
            let is_unread = earlier.as_ref().is_some_and(|earlier| {
                // A Dockerfile's `ARG` is there to be overridden.
                let is_argument =
                    earlier.by.syntax == Syntax::Docker && earlier.by.assigned_to != by.assigned_to;
                !earlier.is_read.get() && std::ptr::eq(earlier.block, block) && !is_argument
            });
            if let Some(old) = old
                .as_ref()
                .filter(|old| is_unread && setting.discards(old))
            {
                self.flow_result
                    .add_mistake(old.clone(), Mistake::Replaced(setting.clone()));
            }
            if by.name.whole_place().start > self.script.last_child
                && let Some(late) = timing::too_late(&setting, old.as_ref(), &state.init_points)
            {
                self.flow_result.add_mistake(setting.clone(), late);
            }
        }
        let is_exported = is_setting
            && (by.assigned_to != AssignedTo::ShellVariable
                || self.script.used_or_exported.contains(&by.key)
                || earlier.is_some_and(|earlier| earlier.is_exported));
        let binding = Binding {
            by,
            value: setting.value,
            partial,
            is_exported,
            block,
            is_read: Cell::new(false),
            is_checked: Cell::new(false),
        };
        state.bindings.insert(&by.key, Rc::new(binding));
    }

    fn unset(&mut self, key: &str, is_sure: bool, state: &mut FlowState<'a>) {
        if is_sure {
            self.check_before_change(key, state);
            state.bindings.remove(key);
        } else if let Some(by) = state.bindings.get(key).map(|binding| binding.by) {
            state.mark_unknown(by);
        }
    }

    /// Checks a value that is about to change together with the variables that the last command saw.
    fn check_before_change(&mut self, key: &str, state: &mut FlowState<'a>) {
        let is_due = |seen: &mut Rc<Bindings<'a>>| {
            seen.get(key)
                .is_some_and(|binding| !binding.is_checked.get())
        };
        if let Some(seen) = state.seen.take_if(is_due) {
            self.check(&seen, state.has_includes);
        }
    }

    fn may_read(&mut self, state: &mut FlowState<'a>) {
        self.report_unexported(state);
        let mut has_unread = false;
        for binding in state.bindings.values() {
            has_unread |= binding.is_exported && !binding.is_read.replace(true);
        }
        if has_unread {
            state.seen = Some(Rc::new(state.bindings.clone()));
        }
    }

    fn launch(&mut self, state: &mut FlowState<'a>) {
        self.report_unexported(state);
        state.mark_read();
        self.check(&state.bindings, state.has_includes);
    }

    fn report_unexported(&mut self, state: &FlowState<'a>) {
        // A file that is sourced may export them.
        for binding in state.bindings.values().filter(|_| !self.plan.has_includes) {
            if !binding.is_exported
                && binding.by.assigned_to == AssignedTo::ShellVariable
                && self.plan.is_setting(&binding.by.key)
                && !binding.is_read.replace(true)
            {
                self.flow_result
                    .add_mistake(binding.setting(), Mistake::Lost(Loss::NotExported));
            }
        }
    }

    /// Checks the values that no program has read yet, since they are meant for one that starts later.
    fn finish(&mut self, state: &FlowState<'a>, entry: &FlowState<'a>) {
        if state
            .made_since(entry)
            .any(|binding| !binding.is_checked.get())
        {
            self.check(&state.bindings, state.has_includes);
        }
    }

    fn check(&mut self, bindings: &Bindings<'a>, is_partial: bool) {
        let mut env_set = EnvSet {
            is_partial,
            ..EnvSet::default()
        };
        for (key, binding) in bindings {
            if binding.is_exported && self.plan.is_setting(key) {
                binding.is_checked.set(true);
                match binding.value {
                    Some(_) => env_set.known.push(binding.setting()),
                    None => env_set.unknown.push(key),
                }
            }
        }
        // A dictionary usually starts as a copy of the environment.
        if self.mapping.is_some() {
            let inherited = self.plan.in_environment.iter();
            env_set
                .unknown
                .extend(inherited.filter(|key| !bindings.contains_key(*key)));
        }
        self.flow_result.add_env_set(env_set);
    }
}

/// `arm` and the arms after it, if it is the next one on the path.
fn taken<'r, 'a>(
    arm: &'a [Step],
    pending: PendingArms<'r, 'a>,
) -> Option<(&'a [Step], &'r [&'a [Step]])> {
    let (next, rest) = pending?.split_first()?;
    std::ptr::eq(*next, arm).then_some((arm, rest))
}
