//! Whether rounding has changed which rows are near each other.
//!
//! The size of the values says nothing of that, and among enough rows a few always lie too close for `f32`. So
//! rows are compared with their nearest, and it takes a share of those of one size, or more merged rows than chance
//! explains, to fail.

use rayon::prelude::*;
use warpnear_core::internal::{try_extend, try_vec};
use warpnear_core::{Device, Error, Result};
use warpnear_search::exact;
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::MatrixView;

use super::{SAMPLE_ROWS, WideRows, sample};
use crate::number::Exact;

/// The sizes of a first sample, which clears most data, and of the one that decides.
const PROBES: [usize; 2] = [32, 256];

/// How many of a row's nearest are measured. Its copies take up some.
pub(super) const CANDIDATES: usize = 32;

/// Up to one row in this many may be misled, this many may fall together, and that in this many places.
const TOLERATED: usize = 8;

/// A band of sizes spans this many powers of two.
const BAND_OCTAVES: usize = 4;

/// Without this many more bits, rows that meet by chance do so in about 16 times as many places.
const COARSER_BITS: u32 = 4;

/// If they meet in fewer than this many times as many, it is not by chance.
const LEAST_GROWTH: usize = 4;

/// Distances that differ by this part are a tie.
const TIE: f64 = 1e-3;

/// Rows within this part of the data's extent are copies, which differ by the noise of `f64` arithmetic.
const NOISE: f64 = 1e-13;

/// A row that is what another rounds to, in this many columns that rounding changes, is its copy.
const ROUNDED_COLUMNS: usize = 8;

/// Two rows, and their distance before and after rounding.
#[derive(Clone, Copy)]
pub(super) struct Gap {
    pub rows: [usize; 2],
    pub before: f64,
    pub after: f64,
}

impl Gap {
    pub fn is_lost(self) -> bool {
        (self.after - self.before).abs() > self.before / 2.0
    }

    /// `which` names the rows, and `consent` is how the user can accept the loss.
    pub fn error(self, which: &str, is_centred: bool, consent: &str) -> Error {
        let Self { before, after, .. } = self;
        let remedy = match is_centred {
            true => "they span too wide a range for their gaps, so search a narrower part at a time",
            false => "subtract one offset, such as each column's mean, from all rows and queries",
        };
        Error::InvalidInput(format!(
            "rounding to float32 loses the differences between near rows: {which} are {before:.3e} apart, and would \
             be {after:.3e}; {remedy}, or {consent} if such differences do not matter"
        ))
    }
}

struct Comparison<'a, F> {
    wide: &'a WideRows<F>,
    rounded: MatrixView<'a, f32>,
    noise: f64,
}

impl<F: Fn(usize, usize) -> Exact + Sync> WideRows<F> {
    /// An example, if `rounded` has other neighbours than these rows.
    pub(super) fn lost_gap(&self, rounded: &[f32]) -> Result<Option<Gap>> {
        if self.shape[0] < 2 || self.shape[1] == 0 || self.is_held_by(rounded) {
            return Ok(None);
        }
        let comparison = Comparison::new(self, MatrixView::from_slice(rounded, self.shape)?);
        match comparison.in_a_band()? {
            None => comparison.in_merged_groups(),
            lost => Ok(lost),
        }
    }

    fn is_held_by(&self, rounded: &[f32]) -> bool {
        rounded.chunks(self.shape[1]).enumerate().all(|(row, values)| {
            let is_held = |(column, &value): (usize, &f32)| {
                !value.is_finite() || (self.number)(row, column).minus(value.into()) == 0.0
            };
            values.iter().enumerate().all(is_held)
        })
    }
}

impl<'a, F: Fn(usize, usize) -> Exact + Sync> Comparison<'a, F> {
    fn new(wide: &'a WideRows<F>, rounded: MatrixView<'a, f32>) -> Self {
        let mut this = Self { wide, rounded, noise: 0.0 };
        let rows = Vec::from_iter(sample(rounded.rows(), SAMPLE_ROWS));
        let steps = rows.windows(2).map(|pair| this.gap(pair[0], pair[1]).before);
        let mut steps: Vec<f64> = steps.filter(|&step| step.is_finite() && step > 0.0).collect();
        steps.sort_unstable_by(f64::total_cmp);
        this.noise = NOISE * steps.get(steps.len() / 2).unwrap_or(&0.0);
        this
    }

    fn gap(&self, first: usize, second: usize) -> Gap {
        let (mut before, mut after, mut rounded_columns) = (0.0, 0.0, [0; 2]);
        let pairs = self.rounded.host_row(first).iter().zip(self.rounded.host_row(second));
        for (column, (&one, &other)) in pairs.enumerate() {
            let [from, to] = [first, second].map(|row| (self.wide.number)(row, column));
            before += (to.minus(from.rounded) - from.rest).powi(2);
            after += (f64::from(other) - f64::from(one)).powi(2);
            rounded_columns[0] += usize::from(from.minus(one.into()) != 0.0);
            rounded_columns[1] += usize::from(to.minus(other.into()) != 0.0);
        }
        let is_copy =
            after == 0.0 && matches!(rounded_columns, [0, count] | [count, 0] if count >= ROUNDED_COLUMNS);
        Gap { rows: [first, second], before: if is_copy { 0.0 } else { before.sqrt() }, after: after.sqrt() }
    }

    /// An example, if too many rows of one size are misled. Rounding is coarser for large rows, however few they are.
    fn in_a_band(&self) -> Result<Option<Gap>> {
        let mut bands = vec![Vec::new(); 256 / BAND_OCTAVES];
        for row in 0..self.rounded.rows() {
            let exponents = self.rounded.host_row(row).iter().map(|value| (value.to_bits() >> 23) as u8);
            // The highest exponent is that of a NaN or an infinity.
            if let Some(exponent) = exponents.max().filter(|&exponent| exponent < u8::MAX) {
                try_extend(&mut bands[usize::from(exponent) / BAND_OCTAVES], [row])?;
            }
        }
        let mut bands = bands.iter().filter(|band| !band.is_empty());
        bands.find_map(|band| self.in_a_sample(band).transpose()).transpose()
    }

    /// An example, if too many of a sample of `rows` are misled.
    fn in_a_sample(&self, rows: &[usize]) -> Result<Option<Gap>> {
        let (mut misled, mut probed) = (Vec::new(), 0);
        for count in PROBES {
            let probes = Vec::from_iter(sample(rows.len(), count).map(|place| rows[place]));
            let queries = Vec::from_iter(probes.iter().flat_map(|&row| self.rounded.host_row(row)).copied());
            let queries = MatrixView::from_slice(&queries, [probes.len(), self.rounded.columns()])?;
            let params = exact::SearchParams::new();
            let found =
                exact::search(&Device::cpu(), self.rounded, queries, CANDIDATES, &params)?.ids.to_vec()?;
            let nearest = probes.iter().zip(found.chunks(CANDIDATES));
            misled = nearest.filter_map(|(&row, candidates)| self.misleading(row, candidates)).collect();
            probed = probes.len();
            if misled.is_empty() {
                break;
            }
        }
        Ok(misled.first().copied().filter(|_| misled.len() * TOLERATED > probed))
    }

    /// The gap to the row that now seems nearest, if another is nearer or little of that gap is left.
    fn misleading(&self, row: usize, candidates: &[i64]) -> Option<Gap> {
        let others = candidates.iter().filter_map(|&other| usize::try_from(other).ok());
        let gaps: Vec<Gap> =
            others.map(|other| self.gap(row, other)).filter(|gap| gap.before > self.noise).collect();
        let seeming = *gaps.iter().min_by(|a, b| a.after.total_cmp(&b.after))?;
        let is_overtaken = gaps.iter().any(|gap| gap.before * (1.0 + TIE) < seeming.before);
        (is_overtaken || seeming.is_lost()).then_some(seeming)
    }

    /// An example, if too many different rows have become one. A sample would miss a few small groups.
    fn in_merged_groups(&self) -> Result<Option<Gap>> {
        let equal = self.cells(0)?;
        if let Some(gap) = groups(&equal).find_map(|group| self.merging(group)) {
            return Ok(Some(gap));
        }
        let mut merged = groups(&equal).filter_map(|group| self.difference(group));
        let (example, places) = (merged.next(), 1 + merged.count());
        if places <= TOLERATED {
            return Ok(None);
        }
        let near = groups(&self.cells(COARSER_BITS)?).filter_map(|group| self.difference(group)).count();
        Ok(example.filter(|_| near < LEAST_GROWTH * places))
    }

    /// Sorted pairs of a hash and a row, in which rows that are equal but for their lowest bits lie together.
    fn cells(&self, dropped_bits: u32) -> Result<Vec<[u64; 2]>> {
        let mut keys: Vec<[u64; 2]> = try_vec(self.rounded.rows())?;
        keys.par_iter_mut()
            .enumerate()
            .for_each(|(row, key)| *key = [hash(self.rounded.host_row(row), dropped_bits), row as u64]);
        keys.par_sort_unstable();
        Ok(keys)
    }

    /// The gap from a group's first row to one that is no copy of it.
    fn difference(&self, mut group: impl Iterator<Item = usize>) -> Option<Gap> {
        let first = group.next().filter(|&row| self.is_finite(row))?;
        group.map(|row| self.gap(first, row)).find(|gap| gap.before > self.noise)
    }

    fn merging(&self, group: impl Iterator<Item = usize>) -> Option<Gap> {
        let mut different = Vec::new();
        for row in group.filter(|&row| self.is_finite(row)) {
            let is_merged = |gap: Gap| gap.before > self.noise && gap.after == 0.0;
            if different.iter().all(|&other| is_merged(self.gap(other, row))) {
                different.push(row);
            }
            if different.len() > TOLERATED {
                return Some(self.gap(different[0], row));
            }
        }
        None
    }

    fn is_finite(&self, row: usize) -> bool {
        simd::is_finite(self.rounded.host_row(row))
    }
}

/// The rows of each cell that has several.
fn groups(cells: &[[u64; 2]]) -> impl Iterator<Item = impl Iterator<Item = usize>> {
    let shared = cells.chunk_by(|a, b| a[0] == b[0]).filter(|cell| cell.len() > 1);
    shared.map(|cell| cell.iter().map(|&[_, row]| row as usize))
}

fn hash(row: &[f32], dropped_bits: u32) -> u64 {
    row.iter().fold(0, |hash: u64, value| {
        (hash.rotate_left(29) ^ u64::from(value.to_bits() >> dropped_bits))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}
