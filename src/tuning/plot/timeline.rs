//! A replay's samples, downsampled as they arrive so that any trace fits in a picture.

use crate::tuning::replay::Sample;

/// About two for each pixel of the widest chart.
const MAX_COLUMNS: usize = 1600;

/// The peaks within one run of operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Column {
    pub(super) last_operation: u64,
    pub(super) live_bytes: u64,
    pub(super) reserved_bytes: u64,
}

impl Column {
    fn merged(self, later: Self) -> Self {
        Self {
            last_operation: later.last_operation,
            live_bytes: self.live_bytes.max(later.live_bytes),
            reserved_bytes: self.reserved_bytes.max(later.reserved_bytes),
        }
    }
}

/// Memory over time. Its size is bounded, and no peak is lost.
#[derive(Debug)]
pub(crate) struct Timeline {
    columns: Vec<Column>,
    operations_per_column: u64,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            columns: Vec::new(),
            operations_per_column: 1,
        }
    }
}

impl Timeline {
    /// Takes the samples of one replay, in order.
    pub(crate) fn observe(&mut self, sample: Sample) {
        let column = Column {
            last_operation: sample.operation,
            live_bytes: sample.live_bytes,
            reserved_bytes: sample.reserved_bytes,
        };
        match self.columns.last_mut() {
            Some(last) if last.last_operation % self.operations_per_column != 0 => {
                *last = last.merged(column);
            }
            _ => {
                if self.columns.len() == MAX_COLUMNS {
                    let pairs = self.columns.chunks_exact(2);
                    self.columns = pairs.map(|pair| pair[0].merged(pair[1])).collect();
                    self.operations_per_column *= 2;
                }
                self.columns.push(column);
            }
        }
    }

    pub(super) fn columns(&self) -> &[Column] {
        &self.columns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_of_one_operation_survives_downsampling() {
        let mut timeline = Timeline::default();
        for operation in 1..=100_003 {
            let live_bytes = if operation == 31_337 { 900 } else { 1 };
            timeline.observe(Sample {
                operation,
                live_bytes,
                reserved_bytes: operation,
            });
        }
        let columns = timeline.columns();
        assert!((MAX_COLUMNS / 2..=MAX_COLUMNS).contains(&columns.len()));
        let spikes: Vec<_> = columns.iter().filter(|c| c.live_bytes == 900).collect();
        assert_eq!(spikes.len(), 1);
        assert_eq!(spikes[0].last_operation, 31_337_u64.next_multiple_of(64));
        assert_eq!(columns.last().unwrap().reserved_bytes, 100_003);
    }
}
