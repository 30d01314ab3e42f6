//! How far RaBitQ's error bound has each query's candidates go on.
//!
//! The recall curve gives every query as many candidates as suit the average one, which keeps the promise. A query
//! whose last candidate is still within the bound of its last result is searched again with more, until none is.

use warpnear_index::internal::Task;
use warpnear_kernels::ivf::doubt::{Bound, WITNESSES};
use warpnear_search::internal::gpu::kernel_metric;

use crate::Index;
use crate::recall::{CANDIDATE_RECALL, Probes};

/// A query in doubt gets this many times the candidates.
pub(super) const WIDENING: usize = 3;

/// The bound lets a query's last result be missed about this many times as often as the recall lets the average one.
/// A stricter one would have many ordinary queries searched twice.
const LENIENCE: f64 = 6.0;

/// The last candidates only show where the estimates have got to, so they come on top of those that are needed.
pub(super) fn with_margin(candidates: usize) -> usize {
    candidates.saturating_add(candidates / 4 + WITNESSES as usize)
}

/// How many standard deviations a normal value exceeds with this chance, by Tukey's lambda distribution.
fn normal_tail(chance: f64) -> f64 {
    4.91 * ((1.0 - chance).powf(0.14) - chance.powf(0.14))
}

impl Index {
    /// The bound for a task, unless the codec has none or the caller has chosen the number of candidates.
    pub(super) fn error_bound(&self, task: Task<'_>, probes: &Probes) -> Option<Bound> {
        // It holds for random rotations alone.
        let has_bound = self.model.is_rotated_rabitq();
        let recall = if let Probes::Fixed(_) = probes { CANDIDATE_RECALL } else { task.effort.recall() };
        let deviations = normal_tail((LENIENCE * (1.0 - recall)).min(0.5)) as f32;
        (has_bound && task.candidates.is_none())
            .then(|| Bound { metric: kernel_metric(self.metric()), deviations })
    }
}
