//! Offering many rows to many queries.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use warpnear_core::{Device, Metric};

use super::filter::{Frame, QueryPanel, RowPanel, for_each_survivor, is_out, low_score};
use super::simd::{read_ahead, vectorized};
use super::{Best, Query};
use crate::vectors::batches;

/// With fewer queries than this, preparing rows for a product costs more than the product saves.
const FEWEST_FOR_PRODUCT: usize = 10;

/// The values in a tile of rows for a product, which should stay in the second-level cache.
const PRODUCT_TILE: usize = 128 << 10;

/// The values in a tile of rows for direct distances, which should stay in the first-level cache.
const DIRECT_TILE: usize = 6 << 10;

/// The most rows in a tile, and the most queries that meet it at once.
const MOST_TILE_ROWS: usize = 512;
const MOST_QUERIES: usize = 1024;

/// The most values in the queries that meet a tile at once.
const QUERY_PANEL: usize = 1 << 20;

/// Less work than this many multiplications is not worth another thread's time.
const LEAST_SHARE: usize = 1 << 17;

/// A query and the best rows that it has met, which many threads may add to.
pub struct Seeker<'a> {
    query: Option<Query<'a>>,
    allowed: Option<&'a (dyn Fn(u64) -> bool + Sync)>,
    best: Mutex<Best>,
}

impl<'a> Seeker<'a> {
    /// A search for the `k` rows nearest to `values`. If those are not finite, it keeps nothing.
    pub fn new(metric: Metric, values: &'a [f32], k: usize) -> Self {
        Self { query: Query::new(metric, values), allowed: None, best: Mutex::new(Best::new(k)) }
    }

    /// Keeps only rows whose tags pass the test, if there is one.
    #[must_use]
    pub fn among(self, allowed: Option<&'a (impl Fn(u64) -> bool + Sync)>) -> Self {
        Self { allowed: allowed.map(|allowed| allowed as _), ..self }
    }

    /// The key that `measure` gives, or NaN if the row is not allowed.
    #[inline(always)]
    pub fn key_of(&self, tag: u64, measure: impl FnOnce() -> f64) -> f64 {
        if self.allowed.is_none_or(|allowed| allowed(tag)) { measure() } else { f64::NAN }
    }

    /// The query, if it is finite.
    pub fn query(&self) -> Option<Query<'a>> {
        self.query
    }

    /// Offers rows whose keys are no lower than their `floors`. `rescore` gives a row's key and tag, and is
    /// called only for rows that might be kept.
    pub fn offer_above(&self, floors: &[f32], rescore: impl FnMut(usize) -> (f64, u64)) {
        sift(floors, |key| key as f32, &mut self.best(), rescore);
    }

    /// The rows found.
    pub fn into_best(self) -> Best {
        self.best.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    fn best(&self) -> MutexGuard<'_, Best> {
        self.best.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How many queries fit the scratch budget, when each keeps `kept` rows and takes `other_bytes` besides.
pub fn query_batch(device: &Device, dim: usize, kept: usize, other_bytes: usize) -> usize {
    let bytes = size_of::<Seeker<'_>>() + dim * size_of::<f32>() + kept * Best::ENTRY_BYTES + other_bytes;
    device.scratch_budget() / bytes
}

/// One thread's part of a scan.
#[derive(Clone, Debug)]
#[allow(missing_docs)] // the two sides of the part
pub struct Share {
    pub queries: Range<usize>,
    pub rows: Range<usize>,
}

/// Divides a scan of `rows` by `queries` into about `wanted` shares, or more where caches call for it.
pub fn shares(queries: usize, rows: usize, dim: usize, wanted: usize) -> impl Iterator<Item = Share> {
    let blocks = batches(queries, (QUERY_PANEL / dim).min(MOST_QUERIES));
    let pieces = wanted.div_ceil(blocks.clone().count().max(1)).max(1);
    let piece_rows = rows.div_ceil(pieces).max(LEAST_SHARE / (dim * queries.max(1))).next_multiple_of(64);
    blocks.flat_map(move |queries| {
        let starts = (0..rows).step_by(piece_rows.max(1));
        starts.map(move |start| Share { queries: queries.clone(), rows: start..rows.min(start + piece_rows) })
    })
}

/// One thread's buffers for scans.
#[derive(Default)]
pub struct Scanner {
    queries: QueryPanel,
    rows: RowPanel,
    products: Vec<f32>,
    keys: Vec<f64>,
}

impl Scanner {
    /// Whether a scan by this many queries uses a matrix product. Only such a scan reads its centre's values.
    pub fn multiplies(metric: Metric, queries: usize) -> bool {
        metric != Metric::L1 && queries >= FEWEST_FOR_PRODUCT
    }

    /// Offers `rows` to each seeker. A row's tag is its number plus what stands beside the seeker.
    ///
    /// `read` passes a range of the rows, as `f32`, to its second argument. `centre` is any point near them
    /// (near their unit vectors under `cosine`): it affects only speed. There should be no more seekers than
    /// [`shares`] gives at once.
    pub fn scan<'s, 'q: 's>(
        &mut self,
        metric: Metric,
        centre: &[f32],
        seekers: impl Iterator<Item = (&'s Seeker<'q>, u64)>,
        rows: Range<usize>,
        mut read: impl FnMut(Range<usize>, &mut dyn FnMut(&[f32])),
    ) {
        let seekers: Vec<_> =
            seekers.filter_map(|(seeker, tag)| Some((seeker.query?, seeker, tag))).collect();
        if seekers.is_empty() {
            return;
        }
        let (frame, dim) = (Frame { metric, centre }, centre.len());
        let direct = !Self::multiplies(metric, seekers.len());
        let tile_rows = match direct {
            true => 1 << (DIRECT_TILE / dim).clamp(1, MOST_TILE_ROWS / 2).ilog2(),
            false => (PRODUCT_TILE / dim).next_multiple_of(64).min(MOST_TILE_ROWS),
        };
        if !direct {
            self.queries.load(frame, seekers.iter().map(|(query, ..)| query.values()));
        }
        for start in rows.clone().step_by(tile_rows) {
            read(start..rows.end.min(start + tile_rows), &mut |tile| {
                if direct {
                    for (turn, (query, seeker, tag)) in seekers.iter().enumerate() {
                        self.keys.clear();
                        let tags = tag + start as u64..;
                        self.keys.extend(tile.chunks_exact(dim).zip(tags.clone()).map(|(row, tag)| {
                            seeker.key_of(tag, || {
                                if turn == 0 {
                                    read_ahead(row);
                                }
                                query.key(row)
                            })
                        }));
                        let mut best = seeker.best();
                        self.keys.iter().zip(tags).for_each(|(&key, tag)| best.offer(key, tag));
                    }
                    return;
                }
                self.rows.load(frame, tile);
                self.queries.multiply(&self.rows, &mut self.products);
                let products = self.products.chunks_exact_mut(self.rows.len());
                for (((query, seeker, tag), gauge), products) in
                    seekers.iter().zip(&self.queries.gauges).zip(products)
                {
                    let rescore = |row: usize| {
                        let tag = tag + (start + row) as u64;
                        (seeker.key_of(tag, || query.key(&tile[row * dim..][..dim])), tag)
                    };
                    gauge.score(&self.rows, products);
                    sift(products, |key| gauge.limit(key), &mut seeker.best(), rescore);
                }
            });
        }
    }
}

/// Offers `best` each row whose score is not above the limit of the worst key that it keeps.
fn sift(
    scores: &[f32],
    limit_of: impl Fn(f64) -> f32,
    best: &mut Best,
    mut rescore: impl FnMut(usize) -> (f64, u64),
) {
    vectorized(
        #[inline(always)]
        || {
            let mut limit = limit_of(best.bound());
            let survivors: u32 = scores.iter().map(|&score| u32::from(!is_out(score, limit))).sum();
            if survivors == 0 {
                return;
            }
            // The likeliest rows go first, so that their keys rule out most of the others.
            let crowded = survivors as usize > 2 * best.k();
            let likely = if crowded { low_score(scores, best.k()) } else { f32::INFINITY };
            for first in [true, false].into_iter().take(1 + usize::from(likely < f32::INFINITY)) {
                for_each_survivor(
                    scores,
                    if first && !is_out(likely, limit) { likely } else { limit },
                    |row, score| {
                        if is_out(score, likely) != first && !is_out(score, limit) {
                            let (key, tag) = rescore(row);
                            best.offer(key, tag);
                            limit = limit_of(best.bound());
                        }
                    },
                );
            }
        },
    );
}
