//! The graph index.

mod building;
mod changing;
mod copies;
mod fashion;
mod few;
mod filters;
mod groups;
mod in_parts;
mod large;
mod link_codes;
mod model;
mod originals;
mod searching;
mod sketches;

use warpnear_cagra::internal::Parts;
use warpnear_cagra::{Index, IndexParams, SearchParams};
use warpnear_tests::{Device, Found, Metric, Reference, Result, Rows, is_simulated};

/// Runs on the CPU, on one simulated card and on CUDA. Both simulated cards would run the same graph kernels.
#[macro_export]
macro_rules! on_each_back_end {
    ($($body:ident),+ $(,)?) => { $(warpnear_tests::on_devices!($body: cpu, simulator, cuda);)+ };
}

/// The defaults, but with few links where they are simulated.
fn params(device: &Device, metric: Metric) -> IndexParams {
    IndexParams::new().metric(metric).degree(if is_simulated(device) { 8 } else { 32 })
}

/// An index on `device`. A simulated card gets it from the CPU, where a test is not about building.
fn index_of(device: &Device, rows: &Rows, metric: Metric) -> Result<Index> {
    match is_simulated(device) {
        true => Index::build(&Device::cpu(), rows, &IndexParams::new().metric(metric))?.to_device(device),
        false => Index::build(device, rows, &params(device, metric)),
    }
}

fn width(width: usize) -> SearchParams {
    SearchParams::new().width(width)
}

/// Rows on a curved surface of six dimensions, as embeddings are. It does not depend on the seed.
fn surface([rows, dim]: [usize; 2], seed: u64) -> Rows {
    let (places, axes) = (Rows::gaussian([rows, 6], seed), Rows::gaussian([dim, 6], 77));
    Rows::from_fn([rows, dim], |row, column| {
        let along: f32 = places.row(row).iter().zip(axes.row(column)).map(|(a, b)| a * b).sum();
        2.0 * (along / 3.0).tanh()
    })
}

/// Checks the order and distances of the results, and that none is padding. Returns their recall, in which a row that
/// ties with the last true neighbour counts.
#[track_caller]
fn checked_recall(reference: &Reference<'_>, metric: Metric, found: impl Into<Found>) -> f64 {
    let found = found.into();
    reference.assert_true_distances(&found);
    assert!(!found.ids.contains(&-1), "too few results");
    let (truth, sign) = (reference.nearest(found.k), metric.padding().signum());
    let hits = (0..found.ids.len()).filter(|&at| {
        let (ids, distances) = truth.row(at / found.k);
        ids.contains(&found.ids[at]) || sign * found.distances[at] <= sign * distances[found.k - 1]
    });
    hits.count() as f64 / found.ids.len() as f64
}

/// Searches an index of `base`, and asserts that the recall is at least `least`.
#[track_caller]
fn assert_recall(
    index: &Index,
    [base, queries]: [&Rows; 2],
    k: usize,
    params: &SearchParams,
    least: f64,
) -> Result<f64> {
    let metric = index.metric();
    let recall =
        checked_recall(&Reference::new(base, queries, metric), metric, index.search(queries, k, params)?);
    assert!(recall >= least, "{index:?} of {}, k = {k}, {params:?}: {recall}", base.element_type());
    Ok(recall)
}

/// All that an index holds, on the host.
#[derive(Debug, PartialEq)]
struct Contents {
    rows: Vec<u8>,
    ids: Vec<i64>,
    links: Vec<u32>,
    entries: Vec<u32>,
    grid: Option<(Vec<f32>, f32)>,
    counts: (usize, usize, i64),
}

/// The rows of `index` on `device`, with these parts.
fn with_parts(device: &Device, index: &Index, parts: Parts<'_>) -> Result<Index> {
    let made = index.store().to_device(device).and_then(|store| Index::from_parts(store, parts));
    warpnear_tensor::internal::finished(device, made)
}

impl Contents {
    fn of(index: &Index) -> Result<Self> {
        let parts = index.parts();
        Ok(Self {
            rows: index.store().rows().bytes().to_vec()?,
            ids: index.store().row_ids().to_vec()?,
            links: parts.links.to_vec()?,
            entries: parts.entries.to_vec(),
            grid: parts.grid.map(|(centre, step)| (centre.to_vec(), step)),
            counts: (index.len(), index.removed(), index.next_id()),
        })
    }
}

/// Asserts that each row links to distinct other rows, and that all can be reached from the entries.
#[track_caller]
fn assert_sound(index: &Index) -> Result<()> {
    let Contents { ids, links, entries, .. } = Contents::of(index)?;
    let links_of = |row: u32| {
        links[row as usize * index.degree()..][..index.degree()].iter().filter(|&&link| link != u32::MAX)
    };
    let (mut reached, mut waiting) = (vec![false; ids.len()], entries);
    while let Some(row) = waiting.pop() {
        if !std::mem::replace(&mut reached[row as usize], true) {
            let mut own = Vec::from_iter(links_of(row).copied().chain([row]));
            own.sort_unstable();
            assert!(own.is_sorted_by(|a, b| a < b), "row {row} has a loop or a repeat: {own:?}");
            waiting.extend(own);
        }
    }
    assert_eq!(reached.iter().position(|&reached| !reached), None, "a row cannot be reached");
    Ok(())
}
