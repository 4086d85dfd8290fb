//! A program that only starts others, and splits their settings between `os.environ` and `env=`.

use std::collections::HashSet;

use crate::runtimes::{Framework, framework_of};
use crate::scan::script::{AssignedTo, Assignment, Step, ValueExpr, each_step};
use crate::scan::syntax::Syntax;

/// Lets what a child is given count as set beside `os.environ`, unless the file uses a device itself.
pub(super) fn complete_environment(steps: &mut Vec<Step>) {
    let (mut own, mut uses_device) = (HashSet::new(), false);
    each_step(steps, &mut |step| match step {
        Step::Set(assignment)
            if assignment.assigned_to == AssignedTo::Environment && !is_for_child(assignment) =>
        {
            own.insert(assignment.key.clone());
        }
        Step::FrameworkInit(point, _) => uses_device |= !point.is_import(),
        _ => {}
    });
    let frameworks: HashSet<&Framework> = own.iter().filter_map(|key| framework_of(key)).collect();
    if !uses_device && !frameworks.is_empty() {
        add_unknown_copies(steps, &|assignment| {
            is_for_child(assignment)
                && !own.contains(&assignment.key)
                && framework_of(&assignment.key).is_some_and(|known| frameworks.contains(&known))
        });
    }
}

fn is_for_child(assignment: &Assignment) -> bool {
    matches!(assignment.assigned_to, AssignedTo::Mapping(_))
        || assignment.syntax == Syntax::PythonItem
}

fn add_unknown_copies(steps: &mut Vec<Step>, is_wanted: &impl Fn(&Assignment) -> bool) {
    for mut step in std::mem::take(steps) {
        let mut copies = Vec::new();
        match &mut step {
            Step::Branch(arms) => arms
                .iter_mut()
                .for_each(|arm| add_unknown_copies(arm, is_wanted)),
            Step::Function(body) => add_unknown_copies(body, is_wanted),
            step => each_step(std::slice::from_ref(step), &mut |step| match step {
                Step::Set(assignment) if is_wanted(assignment) => copies.push(Step::export(
                    assignment.name.clone(),
                    ValueExpr::unknown(),
                    Syntax::environ(),
                )),
                _ => {}
            }),
        }
        steps.push(step);
        steps.extend((!copies.is_empty()).then_some(Step::Unordered(copies)));
    }
}
