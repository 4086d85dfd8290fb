//! Runs of the workload under changed settings: in parallel, and none twice.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::Progress;
use super::key::{Changes, Key, NO_CAP, printed};
use super::runtime::{Runtime, Setup, Variables};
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

    /// What to export for `changes`. The program will not get this command's `--set`, so those values go along.
    pub(super) fn variables(&self, changes: &Changes) -> Variables {
        if changes.is_empty() {
            return Variables::new();
        }
        let mut all = self.present.held();
        all.retain(|&key, value| key != Key::High || *value != printed(NO_CAP));
        all.extend(changes.clone());
        self.runtime.variables(&all)
    }

    pub(super) fn setup(&self, changes: &Changes) -> Option<Setup> {
        let held = self.present.held();
        match self.present {
            // Only to learn what the workload needs: no variable could bring this about.
            Setup::Heap(config) if changes.keys().any(|key| held.contains_key(key)) => {
                let pairs = (changes.iter()).map(|(key, value)| format!("{}:{value},", key.name()));
                (config.with_mps_settings(&pairs.collect::<String>()).ok()).map(Setup::Heap)
            }
            _ => self.runtime.read(&self.variables(changes)).0,
        }
    }

    /// Runs the workload with each request `extra_percent` larger.
    pub(super) fn measure(&self, changes: &Changes, extra_percent: u64) -> Option<Figures> {
        (self.runtime).measure(&self.setup(changes)?, self.workload, extra_percent)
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
