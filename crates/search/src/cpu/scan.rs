//! Offering many rows to many queries.

use std::ops::Range;

use warpnear_core::Metric;
use warpnear_core::internal::Spare;
use warpnear_tensor::internal::batches;

use super::bytes::SignedQuery;
use super::screen::{
    Frame, QueryBound, QueryPanel, RowPanel, for_each_survivor, is_out, low_score, survivors,
};
use super::simd::{squared_norm, vectorized};
use super::sums::RowSums;
use super::waste::Waste;
use super::{Best, Buffers, Query, Seeker};

/// With fewer queries than this, preparing rows for a product costs more than the product saves.
const FEWEST_FOR_PRODUCT: usize = 10;

/// The values in a tile of rows for a product, which should stay in the second-level cache.
const PRODUCT_TILE: usize = 128 << 10;

/// The values in a tile of rows for direct distances, which should stay in the first-level cache.
const DIRECT_TILE: usize = 6 << 10;

/// The most rows in a tile, and the most queries that meet it at once.
const MOST_TILE_ROWS: usize = 512;
const MOST_QUERIES: usize = 1024;

/// Products take a multiple of this many queries without waste, and packed rows of this many bytes stay in a cache.
const QUERY_BLOCK: usize = 12;
const CACHED_BYTES: usize = 4 << 20;

/// A query without a bound measures fewer rows if it first has the scores of several tiles: of up to this many rows, and of
/// this many pairs for all queries.
const OPENING_ROWS: usize = 4096;
const OPENING_PAIRS: usize = 256 << 10;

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
    shares_of_at_most(MOST_QUERIES, [queries, rows, dim], wanted)
}

/// The same for rows that are packed already. While those fit a cache, each query stays with one thread, which then has its
/// best rows to itself.
pub(crate) fn packed_shares(
    queries: usize,
    rows: usize,
    dim: usize,
    wanted: usize,
) -> impl Iterator<Item = Share> {
    match rows * dim <= CACHED_BYTES && queries > QUERY_BLOCK {
        true => shares_of_at_most(
            queries.div_ceil(wanted).next_multiple_of(QUERY_BLOCK).min(8 * QUERY_BLOCK),
            [queries, rows, dim],
            wanted / 8,
        ),
        false => shares_of_at_most(MOST_QUERIES, [queries, rows, dim], wanted),
    }
}

fn shares_of_at_most(
    most: usize,
    [queries, rows, dim]: [usize; 3],
    wanted: usize,
) -> impl Iterator<Item = Share> {
    let blocks = batches(queries, (QUERY_PANEL / dim).min(MOST_QUERIES).min(most));
    let pieces = wanted.div_ceil(blocks.clone().count().max(1)).max(1);
    let piece_rows = rows.div_ceil(pieces).max(LEAST_SHARE / (dim * queries.max(1))).next_multiple_of(64);
    blocks.flat_map(move |queries| {
        let starts = (0..rows).step_by(piece_rows.max(1));
        starts.map(move |start| Share { queries: queries.clone(), rows: start..rows.min(start + piece_rows) })
    })
}

/// About what a [`Scanner`] holds for this many queries, and the matrix product for itself.
pub(super) fn buffer_bytes(queries: usize, dim: usize) -> usize {
    let tile = if queries < FEWEST_FOR_PRODUCT { 0 } else { 4 * PRODUCT_TILE };
    let scores = queries.min(MOST_QUERIES) * MOST_TILE_ROWS + (queries * OPENING_ROWS).min(OPENING_PAIRS);
    (tile + (queries * dim).min(QUERY_PANEL) + scores) * size_of::<f32>()
}

/// One thread's buffers for scans.
#[derive(Default)]
pub struct Scanner {
    queries: QueryPanel,
    rows: RowPanel,
    signed: SignedQuery,
    sums: RowSums,
    products: Vec<f32>,
    opening: Vec<f32>,
    keys: Vec<f64>,
    floats: Vec<f32>,
    waste: Waste,
}

impl Buffers for Scanner {
    fn restart(&mut self) {
        self.waste = Waste::default();
    }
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
                for (query, seeker, tag) in seekers.iter() {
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
    /// [`shares`] gives at once.
    pub fn scan<'s, 'q: 's>(
        &mut self,
        metric: Metric,
        centre: &[f32],
        seekers: impl Iterator<Item = (&'s Seeker<'q>, u64)>,
        rows: Range<usize>,
        mut read: impl FnMut(Range<usize>, &mut dyn FnMut(&[f32])),
    ) {
        self.scan_rows::<false>(metric, centre, seekers, rows, |rows, visit| {
            read(rows, &mut |tile| visit(tile, &[]))
        });
    }

    /// The same, or one whose keys are [`ESTIMATES`](Query::estimate). `read` then passes each row's correction too.
    pub fn scan_rows<'s, 'q: 's, const ESTIMATES: bool>(
        &mut self,
        metric: Metric,
        centre: &[f32],
        seekers: impl Iterator<Item = (&'s Seeker<'q>, u64)>,
        rows: Range<usize>,
        mut read: impl FnMut(Range<usize>, &mut dyn FnMut(&[f32], &[f32])),
    ) {
        let seekers = finite(seekers);
        if seekers.is_empty() {
            return;
        }
        let (mut frame, dim) = (Frame::new(metric, centre, !self.waste.needs_floats()), centre.len());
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
                    for (query, seeker, tag) in seekers.iter() {
                        let tags = tag + start as u64..;
                        let rows = (0..tile.len() / dim).zip(tags.clone());
                        self.keys.clear();
                        self.keys.extend(rows.map(|(row, tag)| seeker.key_of(tag, || key(query, row))));
                        let mut best = seeker.best();
                        self.keys.iter().zip(tags).for_each(|(&key, tag)| best.offer(key, tag));
                    }
                    return;
                }
                self.rows.load(frame, tile);
                self.rows.correct(frame, corrections);
                let product = (&self.queries, &self.rows, &mut self.products);
                let wasted =
                    offer_panel(frame, product, &seekers, start, |query, row| key(query, row - start));
                self.waste.note(frame, wasted, self.products.len());
                if frame.bytes.take_if(|_| self.waste.needs_floats()).is_some() {
                    self.queries.load(frame, seekers.iter().map(|(query, ..)| query.values()));
                }
            });
        }
    }

    /// Whether this processor can [scan bytes](Self::scan_bytes) under this metric, for rows of this length.
    pub fn has_bytes(metric: Metric, dim: usize) -> bool {
        metric.has_product_bound() && Frame::unit(dim).is_some()
    }

    /// Like [`scan_rows`](Self::scan_rows) for any number of seekers, where rows can be had as bytes without being read.
    ///
    /// `panel` returns a kept panel of `tile_rows` rows, or else loads the one that it is given. `key` measures one row, with a
    /// buffer. This returns the rows that are left for another scan, because bytes do not suit them.
    pub fn scan_bytes<'s, 'q: 's, 'k, const ESTIMATES: bool>(
        &mut self,
        (metric, centre): (Metric, &[f32]),
        seekers: impl Iterator<Item = (&'s Seeker<'q>, u64)>,
        (mut rows, tile_rows): (Range<usize>, usize),
        mut panel: impl FnMut(Frame<'_>, Range<usize>, &mut RowPanel) -> Option<&'k RowPanel>,
        key: impl Fn(&Query<'_>, usize, &mut Vec<f32>) -> f64,
    ) -> Range<usize> {
        let (frame, seekers) =
            (Frame { estimates: ESTIMATES, ..Frame::new(metric, centre, true) }, finite(seekers));
        if self.waste.needs_floats() || seekers.is_empty() || !Self::has_bytes(metric, centre.len()) {
            return rows;
        }
        self.queries.load(frame, seekers.iter().map(|(query, ..)| query.values()));
        let count = rows.len().min(OPENING_ROWS.min(OPENING_PAIRS / seekers.len()) / tile_rows * tile_rows);
        if count > tile_rows && seekers.iter().any(|(_, seeker, _)| !seeker.has_bound()) {
            self.opening.resize(seekers.len() * count, 0.0);
            for tile in (0..count).step_by(tile_rows).map(|start| start..count.min(start + tile_rows)) {
                let panel = panel(frame, rows.start + tile.start..rows.start + tile.end, &mut self.rows);
                let panel = panel.unwrap_or(&self.rows);
                self.queries.multiply(frame, panel, &mut self.products);
                let own =
                    self.products.chunks_exact_mut(tile.len()).zip(self.opening.chunks_exact_mut(count));
                for (bound, (products, scores)) in self.queries.bounds.iter().zip(own) {
                    bound.score(panel, products);
                    scores[tile.clone()].copy_from_slice(products);
                }
            }
            let own = self.queries.bounds.iter().zip(self.opening.chunks_exact(count));
            let wasted = seekers.iter().zip(own).map(|(visitor, scored)| {
                offer_scored(visitor, scored, rows.start, |query, row| key(query, row, &mut self.floats))
            });
            self.waste.note(frame, wasted.sum(), self.opening.len());
            rows.start += count;
        }
        while !rows.is_empty() && !self.waste.needs_floats() {
            let tile = rows.start..rows.end.min(rows.start + tile_rows);
            let panel = panel(frame, tile.clone(), &mut self.rows).unwrap_or(&self.rows);
            let (product, floats) = ((&self.queries, panel, &mut self.products), &mut self.floats);
            let wasted =
                offer_panel(frame, product, &seekers, tile.start, |query, row| key(query, row, floats));
            self.waste.note(frame, wasted, self.products.len());
            rows.start = tile.end;
        }
        rows
    }

    /// Like [`scan_bytes`](Self::scan_bytes) of estimates for one seeker, for which laying the rows out would not pay.
    ///
    /// `sum` gets some rows and the query's bytes, and fills in each row's sums.
    pub fn scan_sums(
        &mut self,
        (metric, centre): (Metric, &[f32]),
        (seeker, tag): (&Seeker<'_>, u64),
        mut rows: Range<usize>,
        mut sum: impl FnMut(Range<usize>, &[[i8; 32]], &mut RowSums),
        key: impl Fn(&Query<'_>, usize, &mut Vec<f32>) -> f64,
    ) -> Range<usize> {
        let frame = Frame { estimates: true, ..Frame::new(metric, centre, true) };
        let Some(query) = seeker.query().filter(|_| Self::has_bytes(metric, centre.len())) else {
            return rows;
        };
        let (bound, centre_length) = (
            self.queries.load_signed(frame, query.values(), &mut self.signed),
            squared_norm(centre).sqrt() as f32,
        );
        while !rows.is_empty() && !self.waste.needs_floats() {
            let tile = rows.start..rows.end.min(rows.start + MOST_TILE_ROWS);
            self.sums.resize(tile.len());
            sum(tile.clone(), self.signed.bytes(), &mut self.sums);
            self.sums.score(frame, centre_length, &self.signed, bound.weight);
            let measure = |query: &Query<'_>, row| key(query, row, &mut self.floats);
            let wasted = usize::from(seeker.has_bound())
                * offer_scored(&(query, seeker, tag), (&bound, &self.sums.products), tile.start, measure);
            self.waste.note(frame, wasted, tile.len());
            rows.start = tile.end;
        }
        rows
    }
}

/// Multiplies a panel whose rows are numbered from `first`, and offers each seeker those that are not ruled out. Returns how
/// many of those were too far.
fn offer_panel(
    frame: Frame<'_>,
    (queries, rows, products): (&QueryPanel, &RowPanel, &mut Vec<f32>),
    seekers: &[(Query<'_>, &Seeker<'_>, u64)],
    first: usize,
    mut key: impl FnMut(&Query<'_>, usize) -> f64,
) -> usize {
    queries.multiply(frame, rows, products);
    let mut wasted = 0;
    for ((visitor, bound), products) in
        seekers.iter().zip(&queries.bounds).zip(products.chunks_exact_mut(rows.len()))
    {
        bound.score(rows, products);
        // Without a bound, many of a tile's rows are measured in vain however fine the scores are.
        wasted +=
            usize::from(visitor.1.has_bound()) * offer_scored(visitor, (bound, products), first, &mut key);
    }
    wasted
}

/// The same for one seeker, which has its scores.
#[inline]
fn offer_scored(
    (query, seeker, tag): &(Query<'_>, &Seeker<'_>, u64),
    (bound, scores): (&QueryBound, &[f32]),
    first: usize,
    mut key: impl FnMut(&Query<'_>, usize) -> f64,
) -> usize {
    let rescore = |row: usize| {
        let tag = tag + (first + row) as u64;
        (seeker.key_of(tag, || key(query, first + row)), tag)
    };
    seeker.sift(scores, |key| bound.limit(key), rescore)
}

/// The seekers whose queries are finite, each after its query.
fn finite<'s, 'q>(
    seekers: impl Iterator<Item = (&'s Seeker<'q>, u64)>,
) -> Spare<(Query<'q>, &'s Seeker<'q>, u64)> {
    Spare::of(seekers.size_hint().0, seekers.filter_map(|(seeker, tag)| Some((seeker.query()?, seeker, tag))))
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
            let survivors = survivors(scores, limit);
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
