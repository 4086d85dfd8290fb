//! Finds the call site in the stack of an event or a block.

use std::collections::HashMap;

use super::values::{Value, Values};
use crate::tuning::trace::{MAX_SITES, Site};

/// Stacks and file names are shared between events, so each is looked at once.
#[derive(Default)]
pub(super) struct SiteFinder {
    by_stack: HashMap<Value, Option<Site>>,
    by_line: HashMap<(Value, u64), Site>,
}

impl SiteFinder {
    /// The innermost line of the user's code in the `frames` of `owner`, or else of a package.
    pub(super) fn find(&mut self, values: &Values, owner: Value) -> Option<Site> {
        let stack = values.get(owner, "frames")?;
        if let Some(site) = self.by_stack.get(&stack) {
            return site.clone();
        }
        let lines = values.list(stack)?.iter().filter_map(|&frame| {
            let name = values.get(frame, "filename")?;
            let file = values.file(name)?;
            Some((name, file, values.number(values.get(frame, "line")?)?))
        });
        // The innermost frame is first, and `min_by_key` returns the first minimum.
        let best = lines.min_by_key(|(_, file, _)| file.is_installed);
        let site = best.and_then(|(name, file, line)| {
            let site = match self.by_line.get(&(name, line)) {
                Some(site) => return Some(site.clone()),
                None if self.by_line.len() > 4 * MAX_SITES => return None,
                None => Site::from(format!("{}:{line}", file.path)),
            };
            self.by_line.insert((name, line), site.clone());
            Some(site)
        });
        self.by_stack.insert(stack, site.clone());
        site
    }
}
