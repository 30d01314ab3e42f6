//! Telling whether the caller's original vectors are the rows that an index holds.

use std::f64::consts::SQRT_2;

use warpnear_search::internal::cpu::simd;
use warpnear_tensor::{ElementType, Error, Result};

/// Distances are in spreads of the stored rows, and unrelated rows are √2 of those apart. Rows this near are the same.
const NEAR: f64 = 0.05;

/// An index may hold a rough copy of the originals, as long as their codes are typically this near.
const ROUGH: f64 = 0.6;

/// A row stands out of such a copy if it is off by this many times as much as the typical one.
const UNUSUAL: f64 = 4.0;

/// A sample of an index's rows beside the originals of their ids. All are in host memory, in the codec's space.
pub struct Comparison<'a> {
    /// The id of each row.
    pub ids: &'a [i64],
    /// The rows as the index has them.
    pub stored: &'a [f32],
    /// The originals.
    pub given: &'a [f32],
    /// What the index would make of the originals.
    pub reencoded: &'a [f32],
    /// The length of each original, which its rounding grows with.
    pub lengths: &'a [f64],
    /// The types that the rows may have been rounded to.
    pub elements: [ElementType; 2],
    /// How much further than its best code a row may be from the code that it has.
    pub slack: f64,
}

impl<'a> Comparison<'a> {
    /// The places in the sample of the rows that are not their originals. One that is not finite passes, since
    /// no search returns it.
    pub fn misfits(&self) -> Vec<usize> {
        let Some(dim) = self.stored.len().checked_div(self.ids.len()) else { return Vec::new() };
        let rounding = self.elements.into_iter().map(rounding).fold(0.0, f64::max);
        let row = |rows: &'a [f32], row: usize| &rows[row * dim..][..dim];
        let count = self.ids.len();
        let spread =
            median((0..count).map(|at| distance(row(self.stored, at), row(self.stored, (at + 1) % count))))
                / SQRT_2;
        let finite = Vec::from_iter((0..count).filter(|&at| simd::is_finite(row(self.given, at))));
        // How much further the original is from the stored code than from its best one.
        let excess = |&at: &usize| {
            let given = row(self.given, at);
            let allowed = self.slack + rounding * self.lengths[at];
            (distance(given, row(self.stored, at)) - distance(given, row(self.reencoded, at)) - allowed)
                .max(0.0)
        };
        let drift = median(finite.iter().map(|&at| distance(row(self.stored, at), row(self.reencoded, at))));
        let usual = if drift <= ROUGH * spread { median(finite.iter().map(excess)) } else { 0.0 };
        finite.into_iter().filter(|at| excess(at) > NEAR * spread + UNUSUAL * usual).collect()
    }

    /// The error for these [`misfits`](Self::misfits), unless there are none.
    pub fn refuse(&self, misfits: &[usize]) -> Result<()> {
        let Some(&first) = misfits.first() else { return Ok(()) };
        let id = self.ids[first];
        Err(Error::InvalidInput(format!(
            "the original vectors are not the index's rows: row {id} is not what the index holds under the id {id}, \
             and {} of {} sampled rows differ; supply vectors whose row numbers are the index's ids, \
             with every row that was replaced since",
            misfits.len(),
            self.ids.len()
        )))
    }
}

/// Twice the most that rounding to a type moves a vector, as a share of its length; for `f32`, with a rotation's.
fn rounding(element: ElementType) -> f64 {
    match element {
        ElementType::F16 => 0.5f64.powi(10),
        ElementType::Bf16 => 0.5f64.powi(7),
        _ => 1e-5,
    }
}

fn distance(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum::<f64>().sqrt()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}
