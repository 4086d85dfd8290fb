//! A program that only starts others, and splits their settings between `os.environ` and `env=`.

use std::collections::HashSet;

use crate::runtimes::{Framework, framework_of};
use crate::scan::script::{Assignment, Destination, Stage, Step, Value, each_step};
use crate::scan::syntax::Syntax;

/// Lets what a child is given count as set beside `os.environ`, unless the file uses a device itself.
pub(super) fn complete_environment(steps: &mut Vec<Step>) {
    let (mut own, mut uses_device) = (HashSet::new(), false);
    each_step(steps, &mut |step| match step {
        Step::Set(assignment)
            if assignment.destination == Destination::Environment && !is_for_child(assignment) =>
        {
            own.insert(assignment.key.clone());
        }
        Step::Reach(stage, _) => uses_device |= *stage != Stage::TorchImport,
        _ => {}
    });
    let frameworks: HashSet<&Framework> = own.iter().filter_map(|key| framework_of(key)).collect();
    if !uses_device && !frameworks.is_empty() {
        add_stand_ins(steps, &|assignment| {
            is_for_child(assignment)
                && !own.contains(&assignment.key)
                && framework_of(&assignment.key).is_some_and(|known| frameworks.contains(&known))
        });
    }
}

fn is_for_child(assignment: &Assignment) -> bool {
    matches!(assignment.destination, Destination::Mapping(_))
        || assignment.syntax == Syntax::PythonItem
}

fn add_stand_ins(steps: &mut Vec<Step>, is_wanted: &impl Fn(&Assignment) -> bool) {
    for mut step in std::mem::take(steps) {
        let mut stand_ins = Vec::new();
        match &mut step {
            Step::Branch(arms) => arms
                .iter_mut()
                .for_each(|arm| add_stand_ins(arm, is_wanted)),
            Step::Function(body) => add_stand_ins(body, is_wanted),
            step => each_step(std::slice::from_ref(step), &mut |step| match step {
                Step::Set(assignment) if is_wanted(assignment) => stand_ins.push(Step::export(
                    assignment.name.clone(),
                    Value::unknown(),
                    Syntax::environ(),
                )),
                _ => {}
            }),
        }
        steps.push(step);
        steps.extend((!stand_ins.is_empty()).then_some(Step::Loose(stand_ins)));
    }
}
