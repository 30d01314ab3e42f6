//! Choosing the rows where walks start.

use warpnear_core::internal::{try_collect, try_extend};
use warpnear_search::exact;
use warpnear_search::internal::Picked;
use warpnear_tensor::{Metric, Result, Vectors};

use crate::params::Config;
use crate::sample::sample_of;

/// Under `ip`, this many rows are searched for with each entry that is sampled. Most have the same few winners.
const RIM_SAMPLE: usize = 4;

/// The entries that the rows from `first` on bring, ascending. A graph of n rows has about √n.
pub(super) fn choose(rows: Vectors<'_>, first: usize, config: Config) -> Result<Vec<u32>> {
    let (new, seed) = (first..rows.rows(), config.seed ^ first as u64);
    // Later rows are sampled as densely as those of a graph that is built at once.
    let count = (new.end.isqrt() - first.isqrt()) * if first == 0 { 1 } else { 2 };
    let mut chosen = try_collect(sample_of(new.clone(), count, seed))?;
    if config.metric.is_similarity() && count > 0 {
        // The largest products are with rows at the rim of the data, which near links lead to only slowly.
        let sample = try_collect(sample_of(new, RIM_SAMPLE * count, !seed))?;
        let params = exact::SearchParams::new().metric(Metric::InnerProduct);
        let found = exact::search(rows.device(), rows, Picked::new(rows, &sample)?.vectors(), 1, &params)?;
        try_extend(&mut chosen, found.ids.to_vec()?.into_iter().filter_map(|row| u32::try_from(row).ok()))?;
        chosen.sort_unstable();
        chosen.dedup();
    }
    Ok(chosen)
}
