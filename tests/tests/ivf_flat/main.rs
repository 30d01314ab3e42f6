//! IVF-Flat. `exactness` has what it shares with exact search when it probes every list.

mod append;
mod failures;
mod ids;
mod many_lists;
mod search;
mod train;

use warpnear_ivf::{Index, IndexParams, ListContents, SearchParams};
use warpnear_tests::{Device, Metric, Result, Rows, distance, sized};

/// A batch that a card searches query by query, and one that it searches list by list.
const BATCHES: [usize; 2] = [3, 140];

/// The usual number of rows: several pages in each of a few lists.
fn usual_rows(device: &Device) -> usize {
    sized(device, [500, 3_000, 50_000])
}

/// An empty index around Gaussian centroids, which costs no training.
fn untrained(device: &Device, [lists, dim]: [usize; 2], params: &IndexParams) -> Result<Index> {
    Index::from_centroids(device, &Rows::gaussian([lists, dim], 99), params)
}

fn every_list() -> SearchParams {
    SearchParams::new().probes(usize::MAX)
}

fn contents(index: &Index) -> Result<Vec<ListContents>> {
    (0..index.lists()).map(|list| index.read_list(list)).collect()
}

/// Everything that an append changes.
fn state(index: &Index) -> Result<impl PartialEq + use<>> {
    Ok((index.len(), index.next_id(), index.list_lengths(), contents(index)?))
}

fn centroids(index: &Index) -> Result<Rows> {
    Ok(Rows::from_values(index.centroids().to_vec()?, index.dim()))
}

/// Each list with a key, from the nearest to `vector` on.
fn ranked_lists(centroids: &Rows, vector: &[f32], metric: Metric) -> Vec<(usize, f64)> {
    let sign = if metric == Metric::InnerProduct { -1.0 } else { 1.0 };
    let key = |list| (list, sign * distance(metric, vector, centroids.row(list)));
    let mut lists = Vec::from_iter((0..centroids.rows()).map(key));
    lists.sort_by(|a, b| a.1.total_cmp(&b.1));
    lists
}
