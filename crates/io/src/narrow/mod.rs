//! From numbers wider than `f32` to `f32`, without losing what tells near rows apart.

mod earlier;
mod gaps;
mod sample;
mod stored;

use rayon::prelude::*;
use warpnear_core::{Error, Metric, Result};
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::MatrixView;

pub use self::earlier::{EarlierRows, StoredAs};
pub use self::stored::Nearest;
use crate::number::{Exact, Stored, to_f32};

/// A column's middle is judged from this many rows.
const SAMPLE_ROWS: usize = 64;

/// A column is moved if its middle is this many interquartile ranges from zero.
const FAR: f64 = 8.0;

/// How the owner of an array accepts a loss.
const ARRAY_CONSENT: &str = "convert the array to float32 first";
pub const FILE_CONSENT: &str = "use --round";

/// The point that is subtracted from each row before it is rounded.
#[derive(Clone, Debug, Default)]
pub enum Origin {
    /// Rows stay where they are.
    #[default]
    Zero,
    /// The rows' own middle, in those columns that lie far from zero.
    Middle,
    /// That of the rows with which these will be compared.
    At(Vec<f64>),
}

impl Origin {
    /// The middle, if moving all rows alike leaves their distances as they are.
    pub fn under(metric: Metric) -> Self {
        if metric.ignores_origin() { Self::Middle } else { Self::Zero }
    }
}

/// Rows as the user has them.
pub struct WideRows<F> {
    pub shape: [usize; 2],
    /// The number in a row and a column.
    pub number: F,
}

impl<F: Fn(usize, usize) -> Exact + Sync> WideRows<F> {
    /// Where `origin` is, unless it is zero.
    pub fn locate(&self, origin: &Origin) -> Option<Vec<f64>> {
        let point = match origin {
            Origin::Zero => return None,
            Origin::Middle => (0..self.shape[1]).map(|column| self.middle(column)).collect(),
            Origin::At(point) => point.clone(),
        };
        // The caller reports a wrong dimension.
        (point.len() == self.shape[1] && point.iter().any(|&value| value != 0.0)).then_some(point)
    }

    /// Each value counts once, or a common placeholder such as 1e9 would pull the others away from zero.
    fn middle(&self, column: usize) -> f64 {
        let values = sample(self.shape[0], SAMPLE_ROWS).map(|row| (self.number)(row, column).minus(0.0));
        let mut values: Vec<f64> = values.filter(|value| value.is_finite()).collect();
        values.sort_unstable_by(f64::total_cmp);
        values.dedup();
        let [low, middle, high] = [1, 2, 3].map(|part| *values.get(values.len() * part / 4).unwrap_or(&0.0));
        if middle.abs() > FAR * (high - low) { middle } else { 0.0 }
    }

    /// Writes each row less `origin`.
    fn round_into(&self, origin: Option<&[f64]>, out: &mut [f32]) -> Result<()> {
        let zeros = vec![0.0; self.shape[1]];
        let origin = origin.unwrap_or(&zeros);
        let round_row = |(row, values): (usize, &mut [f32])| {
            let moved =
                || origin.iter().enumerate().map(|(column, &start)| (self.number)(row, column).minus(start));
            values.iter_mut().zip(moved()).for_each(|(value, moved)| *value = moved as f32);
            if simd::is_finite(values) {
                return None;
            }
            let (column, cause) =
                moved().enumerate().find_map(|(column, moved)| Some((column, to_f32(moved).err()?)))?;
            Some(Error::InvalidInput(format!("row {row}, column {column}: {cause}")))
        };
        let rows = out.par_chunks_mut(self.shape[1].max(1)).enumerate().with_min_len(256);
        rows.find_map_first(round_row).map_or(Ok(()), Err)
    }

    /// Rounds into `out`, and returns what it has subtracted. With a `consent` to name, it checks the gaps,
    /// and those to any `earlier` rows.
    pub fn narrow(
        &self,
        origin: &Origin,
        (consent, earlier): (Option<&str>, Option<&EarlierRows>),
        out: &mut [f32],
    ) -> Result<Option<Vec<f64>>> {
        let origin = self.locate(origin);
        self.round_into(origin.as_deref(), out)?;
        let Some(consent) = consent else { return Ok(origin) };
        if let Some(gap) = self.lost_gap(out)? {
            return Err(gap.error(
                &format!("rows {} and {}", gap.rows[0], gap.rows[1]),
                origin.is_some(),
                consent,
            ));
        }
        earlier.map_or(Ok(()), |earlier| earlier.admit(self, out, consent))?;
        Ok(origin)
    }
}

/// Up to `count` rows, spread so that no period in their order can match.
fn sample(rows: usize, count: usize) -> impl Iterator<Item = usize> {
    const GOLDEN: f64 = 0.618_033_988_749_895;
    let spread = move |index: usize| ((index as f64 * GOLDEN).fract() * rows as f64) as usize;
    (0..rows.min(count)).map(move |index| if rows <= count { index } else { spread(index) })
}

/// Rounds host rows of 64-bit numbers into `out`, and returns the origin that it has subtracted.
///
/// With `check`, it is an error if that changes which rows are near each other.
pub fn narrow(
    (bits, stored): (MatrixView<'_, i64>, Stored),
    origin: &Origin,
    (check, earlier): (bool, Option<&EarlierRows>),
    out: &mut [f32],
) -> Result<Option<Vec<f64>>> {
    let (values, stride) = (bits.host_span(), bits.stride());
    let (shape, at) =
        ([bits.rows(), bits.columns()], |row: usize, column: usize| values[row * stride + column] as u64);
    let checks = (check.then_some(ARRAY_CONSENT), earlier);
    // The usual type gets a loop of its own, which is several times quicker.
    let float = |row, column| Exact { rounded: f64::from_bits(at(row, column)), rest: 0.0 };
    match stored {
        Stored::F64 => WideRows { shape, number: float }.narrow(origin, checks, out),
        _ => WideRows { shape, number: |row, column| stored.number(at(row, column)).exact() }
            .narrow(origin, checks, out),
    }
}
