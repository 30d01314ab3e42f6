//! Ruling out rows by a matrix product, with a bound on its rounding error.
//!
//! With a centre `c`, a query `a = q − c` and a row `b = x − c`, the squared distance is
//! ‖a‖² + ‖b‖² − 2 a·b, and in `f32` that is off by at most ε (‖a‖² + ‖b‖²) for any order of summation.
//! `cosine` is the same on unit vectors. Under `ip` the query is not centred: q·x = q·c + q·b, off by at most
//! ε ‖q‖ ‖b‖. Each pair gets a *score*, and a row is out if its score is above the query's *limit*. Whatever
//! cannot be bounded (overflow, a zero vector under `cosine`, a row that is not finite) gives a NaN, which is
//! above nothing. An upper bound on a·b does as well as a·b itself, and [`bytes`](super::bytes) gives one sooner.

use std::sync::OnceLock;

use warpnear_core::Metric;
use warpnear_core::internal::{Form, check_host_memory};

use super::bytes::{ByteQueries, ByteRows, SignedQuery, Unit};
use super::isa::{Isa, LANES, Words};
use super::simd::{dot, normalize, prefetch, read_ahead, squared_norm, vectorized, wide_dot};

/// More than underflow can take from any sum.
pub const UNDERFLOW: f32 = 1e-35;

/// Squared norms up to this keep every product and score finite.
const LARGEST_NORM: f32 = 1e37;

/// Underflow takes nothing from a value of a row whose step is at least this.
const LEAST_STEP: f32 = 1e-32;

/// In fewer dimensions than this, the product is a small part of a scan.
const FEWEST_BYTES: usize = 32;

/// ε: twice the relative error of an `f32` sum of `dim` rounded terms, with a few more roundings around it.
pub fn sum_error(dim: usize) -> f32 {
    (dim + 16) as f32 * f32::EPSILON * 1.01
}

/// The metric and the centre that both sides of a product are prepared for.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub(super) metric: Metric,
    pub(super) centre: &'a [f32],
    /// What multiplies both sides as bytes, unless they stay `f32`.
    pub(super) bytes: Option<Unit>,
    /// Whether keys are [estimates](super::Query::estimate), whose rows are never normalised.
    pub(super) estimates: bool,
}

impl<'a> Frame<'a> {
    /// With bytes if they are `wanted`, and the processor and the dimension suit them.
    pub(super) fn new(metric: Metric, centre: &'a [f32], wanted: bool) -> Self {
        Self { metric, centre, bytes: Self::unit(centre.len()).filter(|_| wanted), estimates: false }
    }

    pub(super) fn unit(dim: usize) -> Option<Unit> {
        Unit::detect().filter(|_| dim >= FEWEST_BYTES)
    }

    /// Replaces rows' squared norms from the centre with what each adds to a score, before the query's weight.
    #[inline(always)]
    pub(super) fn turn_into_offsets(self, norms: &mut [f32]) {
        let (each, epsilon) = (norms.iter_mut(), self.epsilon());
        match self.metric.is_similarity() {
            true => each.for_each(|norm| *norm = -epsilon * (*norm + UNDERFLOW).sqrt()),
            false => each.for_each(|norm| *norm *= 0.5 * (1.0 - epsilon)),
        }
    }

    /// Replaces rows' corrections with what each adds to a score, with its part in the rounding allowed for.
    #[inline(always)]
    pub(super) fn turn_into_shifts(self, corrections: &mut [f32]) {
        let (each, epsilon) = (corrections.iter_mut(), self.epsilon());
        let least = |correction: f32| correction - 2.0 * epsilon * correction.abs();
        match self.metric.normalizes() {
            true => each.for_each(|own| *own = least(*own) - 2.0 * epsilon * (2.0 * own.abs()).sqrt()),
            false if self.metric.is_similarity() => each.for_each(|own| *own = least(*own)),
            false => each.for_each(|own| *own = 0.5 * least(*own)),
        }
    }

    /// For a row that is whole numbers of `step`s, of this `length` in steps and off by at most `slack` of them: how far it
    /// may be from the true row in all, and a squared norm that weakens no bound.
    #[inline(always)]
    pub(super) fn residue_and_norm(self, [step, length, slack]: [f32; 3], centre_length: f32) -> [f32; 2] {
        let residue = slack + 4.0 * f32::EPSILON * (length + slack + centre_length / step);
        // Only a least length weakens a distance's bound, and only a greatest one a product's.
        let side = if self.metric.is_similarity() { 1.0 } else { -1.0 };
        let (weakest, most) = ((length + side * residue) * step, (length + residue) * step);
        let norm = if weakest > 0.0 { weakest * weakest } else { 0.0 };
        [residue, if (step >= LEAST_STEP) & (most * most <= LARGEST_NORM) { norm } else { f32::NAN }]
    }

    /// Where in `values` a panel's vector is prepared. As bytes it is needed only until the next one is.
    fn room(self, values: &mut Vec<f32>, number: usize) -> &mut [f32] {
        let start = if self.bytes.is_some() { 0 } else { number * self.centre.len() };
        values.resize(values.len().max(start + self.centre.len()), 0.0);
        &mut values[start..][..self.centre.len()]
    }

    fn epsilon(self) -> f32 {
        sum_error(self.centre.len())
    }

    /// Writes `vector` as seen from the centre, and returns its squared norm.
    fn place(self, vector: &[f32], is_row: bool, out: &mut [f32]) -> f32 {
        if is_row {
            read_ahead(vector);
        }
        if self.metric.normalizes() && !(is_row && self.estimates) {
            out.copy_from_slice(vector);
            if !normalize(out) {
                return f32::NAN;
            }
            vectorized(
                #[inline(always)]
                || out.iter_mut().zip(self.centre).for_each(|(out, centre)| *out -= centre),
            );
        } else {
            vectorized(
                #[inline(always)]
                || out.iter_mut().zip(vector).zip(self.centre).for_each(|((out, x), c)| *out = x - c),
            );
        }
        bounded_norm(out)
    }
}

fn bounded_norm(values: &[f32]) -> f32 {
    Some(dot(values, values)).filter(|&norm| norm <= LARGEST_NORM).unwrap_or(f32::NAN)
}

/// What each row of a group has besides its bytes.
#[allow(missing_docs)] // as in `load_whole`
pub struct GroupFactors {
    pub steps: [f32; LANES],
    pub corrections: [f32; LANES],
}

/// Rows made ready for the product.
#[derive(Default)]
pub struct RowPanel {
    values: Vec<f32>,
    bytes: ByteRows,
    /// What each row adds to a score, before the query's weight.
    offsets: Vec<f32>,
    /// What each adds after that, if its keys are estimates.
    shifts: Vec<f32>,
    /// Whether `values` holds a dimension after another, not a row after another.
    transposed: bool,
}

impl RowPanel {
    /// A panel to keep, unless the host lacks the memory. Only bytes are worth keeping.
    pub(crate) fn kept<'a, 'r>(
        kept: &'a OnceLock<Self>,
        frame: Frame<'_>,
        count: usize,
        rows: impl FnOnce() -> &'r [f32],
    ) -> Option<&'a Self> {
        let make = || {
            let mut panel = Self::default();
            panel.load(frame, rows());
            panel
        };
        kept.get()
            .or_else(|| check_host_memory(count * frame.centre.len()).ok().map(|()| kept.get_or_init(make)))
    }

    fn clear(&mut self) {
        self.transposed = false;
        self.bytes.clear();
        self.offsets.clear();
        self.shifts.clear();
    }

    /// Gives the loaded rows a correction each.
    pub(super) fn correct(&mut self, frame: Frame<'_>, corrections: &[f32]) {
        self.shifts.extend(corrections);
        frame.turn_into_shifts(&mut self.shifts);
    }

    /// Loads `count` rows whose keys are estimates, and which as seen from the centre are already whole numbers of steps.
    ///
    /// `fill` gets the number of a group's first row, and writes its bytes. None is −128, and those past the end of a row are zero.
    /// Each may be off by `slack` steps, besides what `f32` loses in multiplying by the step and adding the centre.
    #[inline(always)]
    pub fn load_whole(
        &mut self,
        frame: Frame<'_>,
        (count, slack): (usize, f32),
        mut fill: impl FnMut(Isa, usize, &mut [Words]) -> GroupFactors,
    ) {
        let (unit, dim) = (frame.bytes.expect("only a scan of bytes asks for these"), frame.centre.len());
        let (slack, centre_length) = (slack * (dim as f32).sqrt(), squared_norm(frame.centre).sqrt() as f32);
        self.clear();
        Isa::best(
            #[inline(always)]
            |isa| {
                for first in (0..count).step_by(LANES) {
                    let words = self.bytes.next_group(dim);
                    let GroupFactors { steps, corrections } = fill(isa, first, words);
                    let ([sums, squares], held) = (isa.moments(words), LANES.min(count - first));
                    let [mut lengths, mut residues, mut norms] = [[0.0; LANES]; 3];
                    for lane in 0..LANES {
                        lengths[lane] = (squares[lane] as f32).sqrt();
                        [residues[lane], norms[lane]] =
                            frame.residue_and_norm([steps[lane], lengths[lane], slack], centre_length);
                    }
                    self.bytes.push_group(unit, held, sums, [steps, lengths, residues]);
                    self.offsets.extend(norms);
                    self.shifts.extend(corrections);
                }
                self.offsets.truncate(count);
                frame.turn_into_offsets(&mut self.offsets);
                frame.turn_into_shifts(&mut self.shifts);
            },
        );
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes.bytes() + size_of::<f32>() * (self.values.capacity() + self.offsets.capacity())
    }

    pub(crate) fn load(&mut self, frame: Frame<'_>, rows: &[f32]) {
        self.clear();
        for (number, row) in rows.chunks_exact(frame.centre.len()).enumerate() {
            let out = frame.room(&mut self.values, number);
            self.offsets.push(frame.place(row, true, out));
            if let Some(unit) = frame.bytes {
                self.bytes.push(unit, out);
            }
        }
        frame.turn_into_offsets(&mut self.offsets);
    }

    /// Lays `f32` rows out as the product reads them, which pays when they are used many times.
    pub(super) fn transpose(&mut self, dim: usize) {
        let rows = self.len();
        self.values = (0..rows * dim).map(|at| self.values[at % rows * dim + at / rows]).collect();
        self.transposed = true;
    }

    pub(super) fn len(&self) -> usize {
        self.offsets.len()
    }
}

/// What turns a query's products into scores, and a key into its limit.
#[derive(Clone, Copy)]
pub(super) struct QueryBound {
    metric: Metric,
    epsilon: f64,
    pub weight: f32,
    bias: f64,
}

impl QueryBound {
    /// A row whose score is above this has a key above `key`, rounding of that key included.
    #[inline]
    pub fn limit(&self, key: f64) -> f32 {
        let reach = match self.metric.form() {
            Form::Product => key,
            // Rounding moves each unit vector by less than ε / 4, here and in the key.
            Form::Angle => 0.5 * (1.0 + self.epsilon) * ((2.0 * key).sqrt() + self.epsilon).powi(2),
            Form::Squares => 0.5 * (1.0 + self.epsilon) * key,
            Form::Gaps | Form::Bits => f64::INFINITY,
        };
        ((reach + self.bias) as f32).next_up() + UNDERFLOW
    }

    /// Turns the query's products with `rows` into scores.
    #[inline(always)]
    pub fn score(&self, rows: &RowPanel, products: &mut [f32]) {
        let weight = self.weight;
        vectorized(
            #[inline(always)]
            || {
                let each = products.iter_mut().zip(&rows.offsets);
                match rows.shifts.is_empty() {
                    true => each.for_each(|(product, offset)| *product = offset * weight - *product),
                    false => each
                        .zip(&rows.shifts)
                        .for_each(|((product, offset), shift)| *product = offset * weight - *product + shift),
                }
            },
        );
    }
}

/// Queries made ready for the product.
#[derive(Default)]
pub(super) struct QueryPanel {
    values: Vec<f32>,
    bytes: ByteQueries,
    pub bounds: Vec<QueryBound>,
}

impl QueryPanel {
    pub fn load<'a>(&mut self, frame: Frame<'_>, queries: impl Iterator<Item = &'a [f32]> + Clone) {
        let (Frame { metric, centre, .. }, epsilon) = (frame, f64::from(frame.epsilon()));
        // What the `f64` sums in q·c and in a key can be off by, for each unit of ‖q‖.
        let wide_error = 4.0 * centre.len() as f64 * f64::EPSILON * squared_norm(centre).sqrt();
        self.bytes.clear();
        self.bounds.clear();
        // Those that visit one list lie far apart.
        let mut later = queries.clone().skip(2);
        for (number, query) in queries.enumerate() {
            prefetch(bytemuck::cast_slice(later.next().unwrap_or_default()));
            let out = frame.room(&mut self.values, number);
            let (weight, bias) = if metric.is_similarity() {
                out.copy_from_slice(query);
                let weight = (bounded_norm(out) + UNDERFLOW).sqrt();
                (weight, wide_dot(query, centre) + wide_error * f64::from(weight))
            } else {
                (1.0, -0.5 * (1.0 - epsilon) * f64::from(frame.place(query, false, out)))
            };
            self.bounds.push(QueryBound { metric, epsilon, weight, bias });
            if let Some(unit) = frame.bytes {
                self.bytes.push(unit, out);
            }
        }
    }

    /// Loads one query, and writes it as signed bytes.
    pub fn load_signed(&mut self, frame: Frame<'_>, query: &[f32], bytes: &mut SignedQuery) -> QueryBound {
        self.load(Frame { bytes: None, ..frame }, std::iter::once(query));
        bytes.load(frame.bytes.expect("only a scan of bytes asks for these"), &self.values[..query.len()]);
        self.bounds[0]
    }

    /// Fills `products` with a row for each query and a column for each of `rows`, which share their frame.
    pub fn multiply(&self, frame: Frame<'_>, rows: &RowPanel, products: &mut Vec<f32>) {
        let (m, n, dim) = (rows.len(), self.bounds.len(), frame.centre.len());
        products.resize(m * n, 0.0);
        if let Some(unit) = frame.bytes {
            return unit.multiply(&self.bytes, &rows.bytes, dim, products);
        }
        assert!(rows.values.len() >= m * dim && self.values.len() >= n * dim);
        let (dim_step, row_step) = if rows.transposed { (m, 1) } else { (1, dim) };
        // SAFETY: the three slices hold m × n, m × dim and dim × n values at these strides.
        unsafe {
            gemm::gemm(
                m,
                n,
                dim,
                products.as_mut_ptr(),
                m as isize,
                1,
                false,
                rows.values.as_ptr(),
                dim_step as isize,
                row_step as isize,
                self.values.as_ptr(),
                dim as isize,
                1,
                0.0,
                1.0,
                false,
                false,
                false,
                gemm::Parallelism::None,
            );
        }
    }
}

/// Whether a score rules its row out. A NaN on either side does not.
#[inline(always)]
pub(super) fn is_out(score: f32, limit: f32) -> bool {
    score > limit
}

/// How many scores `limit` does not rule out.
#[inline(always)]
pub(super) fn survivors(scores: &[f32], limit: f32) -> u32 {
    scores.iter().map(|&score| u32::from(!is_out(score, limit))).sum()
}

/// Calls `visit` with the position and score of each row that `limit` does not rule out.
#[inline(always)]
pub(super) fn for_each_survivor(scores: &[f32], limit: f32, mut visit: impl FnMut(usize, f32)) {
    const GROUP: usize = 32;
    let (groups, tail) = scores.as_chunks::<GROUP>();
    for (index, group) in groups.iter().enumerate() {
        let mut survivors = 0u32;
        for (lane, &score) in group.iter().enumerate() {
            survivors |= u32::from(!is_out(score, limit)) << lane;
        }
        while survivors != 0 {
            let lane = survivors.trailing_zeros() as usize;
            visit(index * GROUP + lane, group[lane]);
            survivors &= survivors - 1;
        }
    }
    for (lane, &score) in tail.iter().enumerate().filter(|&(_, &score)| !is_out(score, limit)) {
        visit(groups.len() * GROUP + lane, score);
    }
}

/// A score that at least `count` of the scores do not exceed, close to the lowest such; or +∞.
///
/// It is chosen among the minima of interleaved groups, which is far cheaper than among all the scores.
#[inline(always)]
pub(super) fn low_score(scores: &[f32], count: usize) -> f32 {
    match count {
        ..=24 => low_among::<32>(scores, count),
        25..=192 => low_among::<256>(scores, count),
        _ => f32::INFINITY,
    }
}

#[inline(always)]
fn low_among<const GROUPS: usize>(scores: &[f32], count: usize) -> f32 {
    let lower = |least: f32, score: f32| if score < least { score } else { least };
    let mut minima = [f32::INFINITY; GROUPS];
    let (groups, tail) = scores.as_chunks::<GROUPS>();
    for group in groups {
        for lane in 0..GROUPS {
            minima[lane] = lower(minima[lane], group[lane]);
        }
    }
    minima.iter_mut().zip(tail).for_each(|(least, &score)| *least = lower(*least, score));
    match count {
        0 | 1 => minima.into_iter().fold(f32::INFINITY, lower),
        _ => *minima.select_nth_unstable_by(count - 1, f32::total_cmp).1,
    }
}
