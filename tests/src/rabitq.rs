//! RaBitQ as the docs describe it, in plain f64.

use std::f64::consts::SQRT_2;

use warpnear_tensor::Metric;

/// The sum of the products of two vectors' values.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `a − b`.
pub fn minus(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

/// A row after the rotation that has these signs, which may be none.
pub fn rotated(signs: &[f32], row: &[f32]) -> Vec<f64> {
    let (mut row, dim) = (Vec::from_iter(row.iter().copied().map(f64::from)), row.len());
    let size = 1 << dim.ilog2();
    for (round, signs) in signs.chunks(dim).enumerate() {
        row.iter_mut().zip(signs).for_each(|(value, &sign)| *value *= f64::from(sign));
        hadamard(&mut row[round % 2 * (dim - size)..][..size]);
        if size < dim {
            let (first, second) = row.split_at_mut(dim.div_ceil(2));
            mix(first, second);
        }
    }
    row
}

fn hadamard(values: &mut [f64]) {
    if values.len() > 1 {
        let (first, second) = values.split_at_mut(values.len() / 2);
        hadamard(first);
        hadamard(second);
        mix(first, second);
    }
}

fn mix(first: &mut [f64], second: &mut [f64]) {
    first.iter_mut().zip(second).for_each(|(a, b)| (*a, *b) = ((*a + *b) / SQRT_2, (*a - *b) / SQRT_2));
}

/// A rotated row as `metric` sees it.
pub fn prepared(metric: Metric, signs: &[f32], row: &[f32]) -> Vec<f64> {
    let row = rotated(signs, row);
    let length = if metric == Metric::Cosine { dot(&row, &row).sqrt().max(f64::MIN_POSITIVE) } else { 1.0 };
    row.into_iter().map(|value| value / length).collect()
}

/// The parts of a code.
pub struct Code {
    /// Its point of the grid.
    pub point: Vec<f64>,
    /// What that is multiplied by.
    pub scale: f64,
    /// What is added to a score.
    pub correction: f64,
}

impl Code {
    /// Reads a code bit by bit, and asserts that every spare bit is zero.
    pub fn read(code: &[u8], dim: usize, bits: usize) -> Self {
        let padded = dim.next_multiple_of(32);
        let (planes, factors) = code.split_at(code.len() - 8);
        assert_eq!(planes.len(), (padded * bits / 8).next_multiple_of(8));
        let (mut levels, mut lowest) = (vec![0; padded], 0);
        for width in [8, 4, 2, 1].into_iter().filter(|width| bits & width != 0) {
            let plane = &planes[lowest * padded / 8..];
            for (column, level) in levels.iter_mut().enumerate() {
                let (quad, per_word) = (column / 4, 8 / width);
                let byte = usize::from(plane[quad / per_word * 4 + column % 4]);
                *level |= (byte >> (quad % per_word * width) & ((1 << width) - 1)) << lowest;
            }
            lowest += width;
        }
        assert!(levels[dim..].iter().all(|&level| level == 0));
        assert!(planes[padded * bits / 8..].iter().all(|&byte| byte == 0));
        let [scale, correction] = [0, 1].map(|at| f32::from_le_bytes(factors.as_chunks().0[at]).into());
        let point =
            levels[..dim].iter().map(|&level| level as f64 - f64::from((1 << bits) - 1) / 2.0).collect();
        Self { point, scale, correction }
    }

    /// RaBitQ's estimate of a prepared query's distance to a prepared row, which uses neither of the code's factors.
    pub fn estimate(&self, metric: Metric, query: &[f64], [row, centroid]: [&[f64]; 2]) -> f64 {
        let (residual, away) = (minus(row, centroid), minus(query, centroid));
        let squares = dot(&residual, &residual);
        let product =
            if squares > 0.0 { squares * dot(&self.point, &away) / dot(&self.point, &residual) } else { 0.0 };
        let gap = (squares + dot(&away, &away) - 2.0 * product).max(0.0);
        match metric {
            Metric::InnerProduct => dot(query, centroid) + dot(&residual, centroid) + product,
            Metric::Cosine if dot(query, query) == 0.0 => 1.0,
            Metric::Cosine => (1.0 - dot(query, centroid) - dot(&residual, centroid) - product).max(0.0),
            Metric::Euclidean => gap.sqrt(),
            _ => gap,
        }
    }
}
