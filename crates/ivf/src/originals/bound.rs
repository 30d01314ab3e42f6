//! How far RaBitQ's error bound has each query's candidates go on.
//!
//! The recall curve gives every query as many candidates as suit the average one, which keeps the promise. A query
//! whose last candidate is still within the bound of its last result is searched again with more, until none is.

use warpnear_index::internal::Task;
use warpnear_kernels::ivf::doubt::{Bound, WITNESSES};
use warpnear_refine::internal::{Doubt, normal_tail};
use warpnear_search::internal::gpu::kernel_metric;

use crate::Index;
use crate::recall::{CANDIDATE_RECALL, Probes};

/// The bound lets a query's last result be missed about this many times as often as the recall lets the average one.
/// A stricter one would have many ordinary queries searched twice.
const LENIENCE: f64 = 6.0;

/// The last candidates only show where the estimates have got to, so they come on top of those that are needed.
pub(super) fn with_margin(candidates: usize) -> usize {
    candidates.saturating_add(candidates / 4 + WITNESSES as usize)
}

impl Index {
    /// The bound for a task, unless the codec has none or the caller has chosen the number of candidates.
    pub(super) fn error_bound(&self, task: Task<'_>, probes: &Probes) -> Option<Bound> {
        // It holds for random rotations alone.
        let has_bound = self.model.is_rotated_rabitq();
        let recall = if let Probes::Fixed(_) = probes { CANDIDATE_RECALL } else { task.effort.recall() };
        // The curve is of all rows. For those that a filter allows, the bound alone has to keep the promise.
        let lenience = if task.is_filtered() { 1.0 } else { LENIENCE };
        let deviations = normal_tail(lenience * (1.0 - recall)) as f32;
        (has_bound && task.candidates.is_none())
            .then(|| Bound { metric: kernel_metric(self.metric()), deviations })
    }

    /// What stands in for a bound under a filter, unless a file has chosen the number of candidates.
    pub(super) fn doubt(&self, task: Task<'_>) -> Option<Doubt> {
        let is_open = task.is_filtered() && self.given_candidates(task).is_none();
        task.doubt(self.metric()).filter(|_| is_open && !self.model.is_rotated_rabitq())
    }
}
