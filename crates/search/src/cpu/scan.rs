//! Offering many rows to many queries.

use std::ops::Range;
use std::sync::OnceLock;

use rayon::prelude::*;
use warpnear_core::Metric;
use warpnear_tensor::internal::batches;

use super::screen::{Frame, QueryPanel, RowPanel, for_each_survivor, is_out, low_score};
use super::simd::vectorized;
use super::{Best, Query, Seeker};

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

/// Rows in place are read from this many distant points at once, as one stream leaves memory half idle.
const STREAMS: usize = 4;

/// Less work than this many multiplications is not worth another thread's time.
const LEAST_SHARE: usize = 1 << 18;

/// How many rows, of this many multiplications each, keep every thread busy for a fraction of a second. Between such
/// stints, a call can be interrupted.
pub fn stint(row_work: usize) -> usize {
    (rayon::current_num_threads().saturating_mul(1 << 33) / row_work.max(1)).max(8 * MOST_TILE_ROWS)
}

/// The rows that a product takes at once.
pub fn panel_rows(dim: usize) -> usize {
    (PRODUCT_TILE / dim).next_multiple_of(64).min(MOST_TILE_ROWS)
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

/// Gives `work` each share, with its thread's buffers. A pool of one thread is not woken for that.
pub fn share_out<S: Send, Buffers: Default>(shares: Vec<S>, work: impl Fn(&mut Buffers, S) + Send + Sync) {
    let least = if rayon::current_num_threads() == 1 { shares.len() } else { 1 };
    shares.into_par_iter().with_min_len(least).for_each_init(Buffers::default, work);
}

/// About what a [`Scanner`] holds for this many queries, and the matrix product for itself.
pub(super) fn buffer_bytes(queries: usize, dim: usize) -> usize {
    let tile = if queries < FEWEST_FOR_PRODUCT { 0 } else { 4 * PRODUCT_TILE };
    (tile + (queries * dim).min(QUERY_PANEL) + queries.min(MOST_QUERIES) * MOST_TILE_ROWS) * size_of::<f32>()
}

/// One thread's buffers for scans.
#[derive(Default)]
pub struct Scanner {
    queries: QueryPanel,
    rows: RowPanel,
    products: Vec<f32>,
    keys: Vec<f64>,
    /// What each row of a tile adds to its scores, if they are estimates.
    shifts: Vec<f32>,
    /// Whether bytes have proved too coarse for the data.
    needs_floats: bool,
}

impl Scanner {
    /// Whether a scan by this many queries uses a matrix product. Only such a scan reads its centre's values.
    pub fn multiplies(metric: Metric, queries: usize) -> bool {
        metric.has_product_bound() && queries >= FEWEST_FOR_PRODUCT
    }

    /// Whether a scan by this many queries is quicker [in place](Self::scan_in_place). Many would crowd each other
    /// out of the cache.
    pub fn streams(queries: usize) -> bool {
        queries < FEWEST_FOR_PRODUCT
    }

    /// Like [`scan`](Self::scan) without a product, where `row` can lend each row as it lies in memory.
    pub fn scan_in_place<'s, 'q: 's, 'r>(
        &mut self,
        seekers: impl Iterator<Item = (&'s Seeker<'q>, u64)>,
        rows: Range<usize>,
        row: impl Fn(usize) -> &'r [f32],
    ) {
        let (seekers, stream) = (finite(seekers), rows.len().div_ceil(STREAMS));
        let numbers =
            |step: usize| std::array::from_fn::<_, STREAMS, _>(|turn| rows.start + turn * stream + step);
        for steps in batches(stream, MOST_TILE_ROWS / STREAMS) {
            self.keys.clear();
            for numbers in steps.clone().map(numbers) {
                let values = numbers.map(|number| row(number.min(rows.end - 1)));
                for (query, seeker, tag) in &seekers {
                    let own =
                        |turn: usize| seeker.key_of(tag + numbers[turn] as u64, || query.key(values[turn]));
                    self.keys.extend(if seeker.allowed.is_none() {
                        query.keys(values)
                    } else {
                        std::array::from_fn(own)
                    });
                }
            }
            for (index, (_, seeker, tag)) in seekers.iter().enumerate() {
                let (mut best, keys) =
                    (seeker.best(), self.keys.chunks(STREAMS).skip(index).step_by(seekers.len()));
                let offers = keys
                    .flatten()
                    .zip(steps.clone().flat_map(numbers))
                    .filter(|&(_, number)| number < rows.end);
                offers.for_each(|(&key, number)| best.offer(key, tag + number as u64));
            }
        }
    }

    /// Offers `rows` to each seeker. A row's tag is its number plus what stands beside the seeker.
    ///
    /// `read` passes a range of the rows, as `f32`, to its second argument. `centre` is any point near them
    /// (near their unit vectors under `cosine`): it affects only speed. There should be no more seekers than
    /// [`shares`] gives at once. `kept` is empty, or has room for each panel of rows around that centre.
    pub fn scan<'s, 'q: 's>(
        &mut self,
        metric: Metric,
        around: (&[f32], &[OnceLock<RowPanel>]),
        seekers: impl Iterator<Item = (&'s Seeker<'q>, u64)>,
        rows: Range<usize>,
        mut read: impl FnMut(Range<usize>, &mut dyn FnMut(&[f32])),
    ) {
        self.scan_rows::<false>(metric, around, seekers, rows, |rows, visit| {
            read(rows, &mut |tile| visit(tile, &[]))
        });
    }

    /// The same, or one whose keys are [`ESTIMATES`](Query::estimate). `read` then passes each row's correction too.
    pub fn scan_rows<'s, 'q: 's, const ESTIMATES: bool>(
        &mut self,
        metric: Metric,
        (centre, kept): (&[f32], &[OnceLock<RowPanel>]),
        seekers: impl Iterator<Item = (&'s Seeker<'q>, u64)>,
        rows: Range<usize>,
        mut read: impl FnMut(Range<usize>, &mut dyn FnMut(&[f32], &[f32])),
    ) {
        let seekers = finite(seekers);
        if seekers.is_empty() {
            return;
        }
        let (mut frame, dim) = (Frame::new(metric, centre, !self.needs_floats), centre.len());
        frame.estimates = ESTIMATES;
        let direct = !Self::multiplies(metric, seekers.len());
        let tile_rows = match direct {
            true => 1 << (DIRECT_TILE / dim).clamp(1, MOST_TILE_ROWS / 2).ilog2(),
            false => panel_rows(dim),
        };
        if !direct {
            self.queries.load(frame, seekers.iter().map(|(query, ..)| query.values()));
        }
        for start in rows.clone().step_by(tile_rows) {
            read(start..rows.end.min(start + tile_rows), &mut |tile, corrections| {
                let key = |query: &Query<'_>, row: usize| {
                    let values = &tile[row * dim..][..dim];
                    if ESTIMATES { query.estimate(values, corrections[row]) } else { query.key(values) }
                };
                if direct {
                    for (query, seeker, tag) in &seekers {
                        let tags = tag + start as u64..;
                        let rows = (0..tile.len() / dim).zip(tags.clone());
                        self.keys.clear();
                        self.keys.extend(rows.map(|(row, tag)| seeker.key_of(tag, || key(query, row))));
                        let mut best = seeker.best();
                        self.keys.iter().zip(tags).for_each(|(&key, tag)| best.offer(key, tag));
                    }
                    return;
                }
                let rows = self.rows.load_or_keep(frame, tile, kept.get(start / tile_rows));
                self.queries.multiply(frame, rows, &mut self.products);
                self.shifts.clear();
                self.shifts.extend(corrections.iter().map(|&correction| frame.shift(correction)));
                let mut wasted = 0;
                let products = self.products.chunks_exact_mut(rows.len());
                for (((query, seeker, tag), bound), products) in
                    seekers.iter().zip(&self.queries.bounds).zip(products)
                {
                    let rescore = |row: usize| {
                        let tag = tag + (start + row) as u64;
                        (seeker.key_of(tag, || key(query, row)), tag)
                    };
                    bound.score(rows, products);
                    if ESTIMATES {
                        vectorized(
                            #[inline(always)]
                            || {
                                products
                                    .iter_mut()
                                    .zip(&self.shifts)
                                    .for_each(|(score, shift)| *score += shift)
                            },
                        );
                    }
                    wasted += sift(products, |key| bound.limit(key), &mut seeker.best(), rescore);
                }
                if frame.is_too_coarse(wasted, self.products.len()) {
                    (self.needs_floats, frame.bytes) = (true, None);
                    self.queries.load(frame, seekers.iter().map(|(query, ..)| query.values()));
                }
            });
        }
    }
}

/// The seekers whose queries are finite, each after its query.
fn finite<'s, 'q>(
    seekers: impl Iterator<Item = (&'s Seeker<'q>, u64)>,
) -> Vec<(Query<'q>, &'s Seeker<'q>, u64)> {
    seekers.filter_map(|(seeker, tag)| Some((seeker.query()?, seeker, tag))).collect()
}

/// Offers `best` each row whose score is not above the limit of the worst key that it keeps, and returns
/// how many of those were too far.
pub(super) fn sift(
    scores: &[f32],
    limit_of: impl Fn(f64) -> f32,
    best: &mut Best,
    mut rescore: impl FnMut(usize) -> (f64, u64),
) -> usize {
    let mut wasted = 0;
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
                            wasted += usize::from(key > best.bound());
                            best.offer(key, tag);
                            limit = limit_of(best.bound());
                        }
                    },
                );
            }
        },
    );
    wasted
}
