//! Timing that tolerates a busy machine.

use std::time::Duration;

use crate::contender::{Contender, Setup};
use crate::geometric_mean;
use crate::workload::Workload;

const ROUNDS: usize = 15;

/// Nanoseconds per operation in each case. The cases take turns, so that noise affects them equally.
pub(crate) fn times(cases: &[(&Contender, &[Workload], Setup)]) -> Vec<f64> {
    let mut rounds: Vec<_> = cases
        .iter()
        .map(|case| vec![Vec::new(); case.1.len()])
        .collect();
    for _ in 0..ROUNDS {
        for (&(contender, workloads, setup), rounds) in cases.iter().zip(&mut rounds) {
            for (workload, rounds) in workloads.iter().zip(rounds) {
                rounds.push(
                    (contender.run)(workload, setup)
                        .expect("the workload fits")
                        .laps,
                );
            }
        }
    }
    let summarise = |(&(_, workloads, setup), rounds): (&(_, &[Workload], Setup), Vec<Vec<_>>)| {
        geometric_mean(workloads.iter().zip(rounds).map(|(workload, rounds)| {
            let operations = workload.operations.len() * setup.threads;
            total(&rounds, setup).as_nanos() as f64 / operations as f64
        }))
    };
    cases.iter().zip(rounds).map(summarise).collect()
}

/// Every round does the same work, so each lap's fastest time has the least noise. With threads
/// the fastest round is one without contention, so the median counts.
fn total(rounds: &[Vec<Duration>], setup: Setup) -> Duration {
    let rank = if setup.threads == 1 { 0 } else { ROUNDS / 2 };
    let lap_time = |lap| {
        let mut times: Vec<_> = rounds
            .iter()
            .map(|laps: &Vec<Duration>| laps[lap])
            .collect();
        times.sort();
        times[rank]
    };
    (0..rounds[0].len()).map(lap_time).sum()
}
