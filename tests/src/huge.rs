//! A data set that 32-bit offsets cannot address.

use rand::RngCore;
use rayon::prelude::*;
use warpnear_tensor::{Device, Matrix, Metric, Result};

use crate::{Found, Rows, distance, random};

/// Random bytes: more than 2³² of them, in 4.4 GB.
pub struct HugeRows {
    /// The rows.
    pub matrix: Matrix<u8>,
}

impl HugeRows {
    /// The rows and columns.
    pub const SHAPE: [usize; 2] = [4_400_000, 1_000];

    /// The same rows on any device.
    pub fn on(device: &Device) -> Result<Self> {
        let mut values = vec![0; Self::SHAPE[0] * Self::SHAPE[1]];
        values
            .par_chunks_mut(Self::SHAPE[1])
            .enumerate()
            .for_each(|(row, bytes)| random(row as u64).fill_bytes(bytes));
        Ok(Self { matrix: Matrix::from_vec(device, values, Self::SHAPE)? })
    }

    /// `count` row numbers: the one that holds byte 2³², and others spread evenly from the last row down.
    pub fn landmarks(count: usize) -> Vec<usize> {
        let [rows, dim] = Self::SHAPE;
        [(1 << 32) / dim].into_iter().chain((0..rows).rev().step_by(rows / count)).take(count).collect()
    }

    /// Some of the rows, made afresh on the host.
    pub fn select(rows: &[usize]) -> Rows {
        let mut bytes = vec![0; rows.len() * Self::SHAPE[1]];
        for (&row, bytes) in rows.iter().zip(bytes.chunks_mut(Self::SHAPE[1])) {
            random(row as u64).fill_bytes(bytes);
        }
        Rows::from_values(bytes.into_iter().map(f32::from).collect(), Self::SHAPE[1])
    }

    /// Asserts that an `l2` search for `rows` found each itself, and then others at their true distances.
    #[track_caller]
    pub fn assert_found(rows: &[usize], found: impl Into<Found>) {
        let found = found.into();
        for (query, &row) in rows.iter().enumerate() {
            let (ids, distances) = found.row(query);
            assert_eq!(ids[0], row as i64);
            for (&id, &given) in ids.iter().zip(distances) {
                let pair = Self::select(&[row, id as usize]);
                let truth = distance(Metric::L2, pair.row(0), pair.row(1));
                assert!(
                    (f64::from(given) - truth).abs() <= 1e-4 * truth,
                    "{row} to {id}: {given}, not {truth}"
                );
            }
        }
    }
}
