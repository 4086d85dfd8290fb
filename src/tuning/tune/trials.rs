//! Runs of the workload under changed settings: in parallel, with the results cached.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::Progress;
use super::key::Changes;
use super::runtime::TunedRuntime;
use super::workload::{Metrics, Workload};
use crate::tuning::model::AllocatorSettings;

pub(super) struct Trials<'a> {
    pub(super) runtime: &'a TunedRuntime,
    pub(super) workload: &'a Workload,
    pub(super) present: &'a AllocatorSettings,
    pub(super) progress: &'a dyn Progress,
    /// `None` for changes that the runtime refuses.
    results: BTreeMap<Changes, Option<Metrics>>,
}

/// Changes to the present settings, with their result.
#[derive(Clone, Debug)]
pub(super) struct Trial {
    pub(super) changes: Changes,
    pub(super) metrics: Metrics,
    /// How many settings are not at their defaults.
    pub(super) settings: usize,
}

impl<'a> Trials<'a> {
    pub(super) fn new(
        runtime: &'a TunedRuntime,
        workload: &'a Workload,
        present: &'a AllocatorSettings,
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

    /// The metrics of `changes`, if they have been run.
    pub(super) fn known(&self, changes: &Changes) -> Option<Metrics> {
        *self.results.get(changes)?
    }

    /// Runs the workload with each request `extra_percent` larger.
    pub(super) fn measure(&self, changes: &Changes, extra_percent: u64) -> Option<Metrics> {
        (self.runtime).measure(
            &self.runtime.settings(changes)?,
            self.workload,
            extra_percent,
        )
    }

    /// The metrics of each of `batch`, in its order.
    pub(super) fn run(&mut self, batch: &[Changes]) -> Vec<Option<Metrics>> {
        let new = batch.iter().filter(|it| !self.results.contains_key(it));
        let new: Vec<_> = BTreeSet::from_iter(new).into_iter().collect();
        let run = |changes: &Changes| {
            let metrics = self.measure(changes, 0);
            self.progress.advance();
            (changes.clone(), metrics)
        };
        let results: Vec<_> = new.into_par_iter().with_max_len(1).map(run).collect();
        self.results.extend(results);
        batch.iter().map(|changes| self.results[changes]).collect()
    }

    /// `trial` without the changes that gain nothing, apart from those in `kept`.
    pub(super) fn simplified(&mut self, mut trial: Trial, kept: &Changes) -> Trial {
        loop {
            let keys = trial.changes.keys().rev();
            let optional = keys.filter(|key| !kept.contains_key(key));
            let without = |key| {
                let mut changes = trial.changes.clone();
                changes.remove(key);
                changes
            };
            let batch: Vec<Changes> = optional.map(without).collect();
            let is_as_good = |metrics: &Metrics| metrics.is_no_worse_than(&trial.metrics);
            let mut results = self.run(&batch).into_iter().zip(batch);
            let simpler = results.find_map(|(it, changes)| Some((it.filter(is_as_good)?, changes)));
            match simpler {
                Some(simpler) => (trial.metrics, trial.changes) = simpler,
                None => return trial,
            }
        }
    }
}
