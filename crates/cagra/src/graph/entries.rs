//! Choosing the rows where walks start.

use warpnear_core::internal::{try_collect, try_extend};
use warpnear_search::exact;
use warpnear_search::internal::{Picked, row_scales};
use warpnear_tensor::{Metric, Result, Vectors};

use super::near::EVEN_LENGTHS;
use crate::params::Config;
use crate::sample::sample_of;

/// Under `ip`, this many rows are searched for with each entry that is sampled. Most have the same few winners.
const RIM_SAMPLE: usize = 4;

/// Every walk meets every entry, so a graph of n rows has no more than this many times √n for long.
pub(super) const MOST_ENTRIES: usize = 8;

/// In a graph of n rows, the longest this many times √n hold most of the largest products.
const LONG_ROWS: usize = 8;

/// The entries of a new graph, ascending. One of n rows has about √n.
pub(super) fn choose(rows: Vectors<'_>, config: Config) -> Result<Vec<u32>> {
    sampled(rows, 0, config).map(ascending)
}

/// The entries that the rows from `first` on bring to a graph with `present` ones, ascending.
pub(super) fn choose_more(
    rows: Vectors<'_>,
    first: usize,
    present: usize,
    config: Config,
) -> Result<Vec<u32>> {
    let mut chosen = sampled(rows, first, config)?;
    if config.metric.is_similarity() && first > 0 {
        let room = (MOST_ENTRIES * rows.rows().isqrt()).saturating_sub(present + chosen.len());
        try_extend(&mut chosen, long_rows(rows, first, config.seed ^ first as u64)?.into_iter().take(room))?;
    }
    Ok(ascending(chosen))
}

fn ascending(mut rows: Vec<u32>) -> Vec<u32> {
    rows.sort_unstable();
    rows.dedup();
    rows
}

fn sampled(rows: Vectors<'_>, first: usize, config: Config) -> Result<Vec<u32>> {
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
    }
    Ok(chosen)
}

/// The long ones among the rows from `first` on, the longest first. In a build, rows far and wide would link to each,
/// but the older rows have chosen their links.
fn long_rows(rows: Vectors<'_>, first: usize, seed: u64) -> Result<Vec<u32>> {
    let inverse_lengths = |rows: Vectors<'_>| row_scales(rows, true)?.to_vec();
    let sample = try_collect(sample_of(0..first, first.isqrt(), seed))?;
    let mut older = inverse_lengths(Picked::new(rows, &sample)?.vectors())?;
    older.retain(|&scale| scale > 0.0);
    older.sort_unstable_by(f32::total_cmp);
    let Some(long) = older.get(LONG_ROWS) else { return Ok(Vec::new()) };
    let limit = long.min(older[older.len() / 2] / EVEN_LENGTHS);
    let new = inverse_lengths(rows.slice_rows(first..rows.rows())?)?.into_iter().zip(first as u32..);
    let mut found = try_collect(new.filter(|&(scale, _)| scale > 0.0 && scale < limit))?;
    found.sort_by(|a, b| a.0.total_cmp(&b.0));
    try_collect(found.into_iter().map(|(_, row)| row))
}
