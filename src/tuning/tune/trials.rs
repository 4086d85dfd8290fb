//! Runs of the workload under changed settings: in parallel, and none twice.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::Progress;
use super::key::Changes;
use super::runtime::{Runtime, Setup};
use super::workload::{Figures, Workload};

pub(super) struct Trials<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) workload: &'a Workload,
    pub(super) present: &'a Setup,
    pub(super) progress: &'a dyn Progress,
    /// `None` for changes that the runtime refuses.
    results: BTreeMap<Changes, Option<Figures>>,
}

/// Changes to the present settings, and what comes of them.
#[derive(Clone, Debug)]
pub(super) struct Trial {
    pub(super) changes: Changes,
    pub(super) figures: Figures,
    /// How many settings are not at their defaults.
    pub(super) settings: usize,
}

impl<'a> Trials<'a> {
    pub(super) fn new(
        runtime: &'a Runtime,
        workload: &'a Workload,
        present: &'a Setup,
        progress: &'a dyn Progress,
    ) -> Self {
        Self {
            runtime,
            workload,
            present,
            progress,
            results: BTreeMap::new(),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.results.len()
    }

    /// The figures of `changes`, if they have been run.
    pub(super) fn known(&self, changes: &Changes) -> Option<Figures> {
        *self.results.get(changes)?
    }

    /// Runs the workload with each request `extra_percent` larger.
    pub(super) fn measure(&self, changes: &Changes, extra_percent: u64) -> Option<Figures> {
        (self.runtime).measure(&self.runtime.setup(changes)?, self.workload, extra_percent)
    }

    /// The figures of each of `batch`, in its order.
    pub(super) fn run(&mut self, batch: &[Changes]) -> Vec<Option<Figures>> {
        let new = batch.iter().filter(|it| !self.results.contains_key(it));
        let new: Vec<_> = BTreeSet::from_iter(new).into_iter().collect();
        let run = |changes: &Changes| {
            let figures = self.measure(changes, 0);
            self.progress.advance();
            (changes.clone(), figures)
        };
        let results: Vec<_> = new.into_par_iter().with_max_len(1).map(run).collect();
        self.results.extend(results);
        batch.iter().map(|changes| self.results[changes]).collect()
    }

    /// `trial` without the changes that gain nothing, apart from those in `kept`.
    pub(super) fn simplified(&mut self, mut trial: Trial, kept: &Changes) -> Trial {
        loop {
            let optional = trial
                .changes
                .keys()
                .rev()
                .filter(|key| !kept.contains_key(key));
            let without = |key| {
                let mut changes = trial.changes.clone();
                changes.remove(key);
                changes
            };
            let batch: Vec<Changes> = optional.map(without).collect();
            let simpler =
                (self.run(&batch).into_iter().zip(batch)).find_map(|(figures, changes)| {
                    Some((
                        figures.filter(|it| it.is_no_worse_than(&trial.figures))?,
                        changes,
                    ))
                });
            match simpler {
                Some(simpler) => (trial.figures, trial.changes) = simpler,
                None => return trial,
            }
        }
    }
}
