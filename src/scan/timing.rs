//! Settings that come after the framework has read its variables.

use std::ops::Range;

use super::flow_result::{EvaluatedAssignment, Mistake};
use super::init_points::InitPoint;
use super::script::AssignedTo;
use super::syntax::Syntax;
use crate::runtimes::{ReadTime, keys_read_at_import, read_times};

/// The mistake in changing a variable from `old` to `new` once `stages` have been reached.
pub(super) fn too_late<'a>(
    new: &EvaluatedAssignment<'a>,
    old: Option<&EvaluatedAssignment<'a>>,
    init_points: &[(&'static InitPoint, Range<usize>)],
) -> Option<Mistake<'a>> {
    let assignment = new.assignment;
    let is_own_process = assignment.assigned_to == AssignedTo::Environment
        && matches!(assignment.syntax, Syntax::Python(_) | Syntax::Magic);
    // An unknown value after an earlier one is mostly that variable being put back.
    let is_no_change = old.is_some_and(|old| new.text().is_none() || old.text() == new.text());
    if !is_own_process || is_no_change {
        return None;
    }
    let reached = |time: ReadTime| init_points.iter().find(|(point, _)| point.time == time);
    for (key, module, default) in keys_read_at_import(new.name()) {
        if let Some(import) = reached(ReadTime::Import(module))
            && let Some((option, chosen)) = new.text().and_then(|conf| find_option(conf, key))
        {
            let loaded = old.map_or(Some(&*default), |old| {
                Some(find_option(old.text()?, key).map_or(&*default, |(_, value)| value))
            });
            if loaded.is_some_and(|loaded| loaded != chosen) {
                let import = import.clone();
                return Some(Mistake::LateKey {
                    key,
                    module,
                    option,
                    import,
                });
            }
        }
    }
    let (point, place) = read_times(new.name()).into_iter().find_map(reached)?;
    Some(Mistake::Late(point, place.clone()))
}

/// The range of the option `key` in a conf string, and its value.
fn find_option<'a>(conf: &'a str, key: &str) -> Option<(Range<usize>, &'a str)> {
    let start = conf.find(key)?;
    let option = conf[start..].split(',').next()?.trim_end();
    let (written, value) = option.split_once(':')?;
    (written.trim() == key).then(|| (start..start + option.len(), value.trim()))
}
