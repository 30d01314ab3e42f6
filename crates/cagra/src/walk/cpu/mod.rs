//! Walks on the CPU: a thread for each query.

mod beam;
mod queue;
mod screened;
mod trial;
mod walker;

use rayon::prelude::*;
use warpnear_search::internal::Scan;
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::{Result, Vectors};

use self::walker::{Job, Walker};
use super::{Ends, Extras, Walk};

/// Waking other threads takes about as long as walks whose widths add up to this.
const LEAST_SHARED_WIDTH: usize = 64;

/// Puts `entry` in its place among the ascending `least`, and drops the last of them all.
#[inline(always)]
fn keep_sorted<T: PartialOrd + Copy>(least: &mut Vec<T>, entry: T) {
    if least.pop_if(|last| entry < *last).is_some() {
        least.insert(least.partition_point(|other| *other < entry), entry);
    }
}

impl Walk<'_> {
    /// Each query's nearest entries, unless its walk finds them: by their link codes, or because it is alone.
    fn nearest_entries(&self, queries: Vectors<'_>) -> Result<Option<Neighbors>> {
        let entries = Scan::new(self.entries.vectors(), self.metric.ranking());
        (self.screen.is_none() && queries.rows() > 1)
            .then(|| entries.nearest(self.inner(), queries, self.starts()))
            .transpose()
    }

    /// The fewest of this many walks that a thread takes.
    fn least_share(&self, walks: usize) -> usize {
        if walks * self.width <= LEAST_SHARED_WIDTH || rayon::current_num_threads() == 1 { walks } else { 1 }
    }

    /// Writes each query's nearest rows with their exact distances, and its [count](Ends::counts).
    pub fn answer_on_cpu(
        &self,
        queries: Vectors<'_>,
        out: &mut NeighborsMut<'_>,
        counts: &mut [u32],
    ) -> Result<()> {
        let nearest = self.nearest_entries(queries)?;
        let job = Job { walk: self, queries, extras: Extras::default(), nearest: nearest.as_ref() };
        let (k, (ids, distances)) = (out.k(), out.host());
        let each = ids.par_chunks_mut(k).zip(distances.par_chunks_mut(k)).zip(counts).enumerate();
        each.with_min_len(self.least_share(queries.rows())).try_for_each(|(number, (result, count))| {
            Walker::with(|walker| walker.answer(job, number, result)).map(|own| *count = own)
        })
    }
}

pub(super) fn run(walk: &Walk<'_>, queries: Vectors<'_>, extras: Extras<'_>, ends: &mut Ends) -> Result<()> {
    let nearest = walk.nearest_entries(queries)?;
    let job = Job { walk, queries, extras, nearest: nearest.as_ref() };
    let each = ends.candidates.buffer.host_mut().par_chunks_exact_mut(walk.kept).zip(ends.counts.host_mut());
    each.enumerate().with_min_len(walk.least_share(queries.rows())).try_for_each(
        |(number, (candidates, count))| {
            Walker::with(|walker| walker.list(job, number, candidates)).map(|own| *count = own)
        },
    )
}
