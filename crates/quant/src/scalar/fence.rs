//! Telling a few far rows from the others, so that they do not stretch a range.

use rayon::prelude::*;

use crate::Codec;

/// How many rows a fence is set from.
pub(crate) const FENCE_SAMPLE: usize = 512;

/// How many of those give each column's middle and spread.
const COLUMN_SAMPLE: usize = 64;

/// At most one row in this many is an outlier.
const RAREST: usize = 16;

/// Sorting fewer columns, or reading fewer values, is not worth another thread.
const COLUMNS_PER_TASK: usize = 64;
const VALUES_PER_TASK: usize = 1 << 15;

/// Bounds for each column that all rows but a few far ones keep to.
pub(crate) struct Fence {
    middles: Vec<f64>,
    reaches: Vec<f64>,
}

impl Fence {
    /// Any leading part of the `sample` should stand for all of it. There is no fence around rows that are all equal.
    ///
    /// A row is judged by its furthest value, so the rare values of sparse columns are no outliers: most rows have one.
    pub fn around(codec: Codec, sample: &[&[f32]]) -> Option<Self> {
        let (dim, few) = (sample.first()?.len(), &sample[..sample.len().min(COLUMN_SAMPLE)]);
        let (middles, spreads): (Vec<f64>, Vec<f64>) = (0..dim)
            .into_par_iter()
            .with_min_len(COLUMNS_PER_TASK)
            .map_init(Vec::new, |values, column| {
                values.clear();
                values.extend(few.iter().map(|row| row[column]));
                values.sort_unstable_by(f32::total_cmp);
                let [low, middle, high] = [1, 4, 7].map(|eighths| f64::from(values[few.len() * eighths / 8]));
                (middle, high - low)
            })
            .unzip();
        // A narrow column may stretch as far as the usual one before it adds much to a row's rounding.
        let usual = (spreads.iter().map(|spread| spread * spread).sum::<f64>() / dim as f64).sqrt();
        let units =
            Vec::from_iter(spreads.iter().map(|&spread| if usual > 0.0 { spread.max(usual) } else { 1.0 }));
        let scales = Vec::from_iter(units.iter().map(|unit| unit.recip()));
        let furthest = |row: &&[f32]| {
            let offsets = row.iter().zip(&middles).map(|(&value, middle)| (f64::from(value) - middle).abs());
            offsets
                .zip(&scales)
                .map(|(offset, scale)| offset * scale)
                .fold(0.0, |a, b| if b > a { b } else { a })
        };
        let rows = sample.par_iter().with_min_len(VALUES_PER_TASK.div_ceil(dim));
        let mut furthest: Vec<f64> = rows.map(furthest).filter(|&units| units > 0.0).collect();
        furthest.sort_unstable_by(|a, b| b.total_cmp(a));
        let reach = furthest.get(furthest.len() / RAREST)? * stretch(codec);
        Some(Self { middles, reaches: units.iter().map(|unit| reach * unit).collect() })
    }

    pub fn holds(&self, column: usize, value: f32) -> bool {
        (f64::from(value) - self.middles[column]).abs() <= self.reaches[column]
    }

    pub fn holds_row(&self, row: &[f32]) -> bool {
        row.iter().enumerate().all(|(column, &value)| self.holds(column, value))
    }
}

/// How many times as wide as most rows need it a range may be, before they lose many neighbours.
pub(crate) fn stretch(codec: Codec) -> f64 {
    match codec.bits() {
        8 => 4.0,
        6 => 2.5,
        _ => 2.0,
    }
}
