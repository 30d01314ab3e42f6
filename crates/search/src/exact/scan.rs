//! Exact search as other searches use it: of checked input, within a part of the budget, and with no wait at its end.

use warpnear_core::internal::Buffer;
use warpnear_kernels::search::id_set::IdSet;

use super::cpu;
use super::packed::PackedCopy;
use crate::goal::Goal;
use crate::picked::{Picked, rename};
use crate::scratch::Scratch;
use crate::{Device, Filter, Metric, Neighbors, Result, Vectors, gpu};

/// Where a filter allows at most one row in this many, copying those out costs less than passing the others.
const SPARSE: usize = 4;

/// Rows on any device, to be compared with every query.
#[derive(Clone, Copy)]
pub struct Scan<'a> {
    /// The rows. Their numbers are the ids that are found.
    pub base: Vectors<'a>,
    /// What ranks them.
    pub metric: Metric,
    /// Which may be found.
    pub filter: Option<&'a Filter>,
    /// Where to keep them packed. They are then on the device.
    pub packed: Option<&'a PackedCopy>,
}

impl<'a> Scan<'a> {
    /// A scan of all these rows.
    pub fn new(base: Vectors<'a>, metric: Metric) -> Self {
        Self { base, metric, filter: None, packed: None }
    }

    /// The filter as the field of a job.
    pub(crate) fn allowed_on(self, device: &Device) -> Result<IdSet> {
        self.filter.map_or(Ok(IdSet::ALL), |filter| filter.on(device))
    }

    /// The `k` nearest rows of each query, once they are written.
    pub fn nearest(self, scratch: Scratch<'_>, queries: Vectors<'_>, k: usize) -> Result<Neighbors> {
        Neighbors::filled_by(scratch.device, [queries.rows(), k], |out| {
            out.fill_on(scratch.device, queries.rows(), |out| self.run(scratch, queries, Goal::nearest(out)))
        })
    }

    /// Reaches a goal that is not empty, for queries on any device. A card may only queue the work.
    pub fn run(self, scratch: Scratch<'_>, queries: Vectors<'_>, mut goal: Goal<'_>) -> Result<()> {
        let allowed = self.filter.map_or(usize::MAX, |filter| filter.allowed_below(self.base.rows()));
        let bytes = allowed.saturating_mul(self.base.bytes().columns() + 2 * size_of::<i64>());
        match self.filter {
            Some(filter) if allowed <= self.base.rows() / SPARSE && bytes <= scratch.bytes / 2 => {
                let numbers = filter.rows_below(self.base.rows())?;
                let picked = Picked::new(self.base, &numbers)?;
                Scan::new(picked.vectors(), self.metric).run(
                    scratch.less(bytes),
                    queries,
                    goal.reborrow(),
                )?;
                rename(&mut goal.out, &Buffer::from_vec(scratch.device, numbers)?)
            }
            _ if scratch.device.is_cpu() => cpu::search(scratch, self, queries, goal),
            _ => gpu::search(scratch, self, queries, goal),
        }
    }
}
