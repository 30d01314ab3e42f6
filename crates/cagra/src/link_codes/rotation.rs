//! The rotated values of rows, whose differences give links their signs.

use bytemuck::cast_slice;
use rayon::prelude::*;
use warpnear_core::internal::{try_collect, try_vec};
use warpnear_kernels::search::key::NOWHERE;
use warpnear_quant::internal::Hadamard;
use warpnear_search::internal::cpu::isa::Isa;
use warpnear_search::internal::cpu::simd::{prefetch, rounded};
use warpnear_tensor::Result;

use super::{LEAST_SHARE, Source};
use crate::codes::Codes;

/// Codes have a whole number of these bits, and no more than this many, whose sums fit 16 bits.
const UNIT_BITS: usize = 64;
const MOST_BITS: usize = 2048;

/// Rotated values are whole numbers of this part of a step.
pub(super) const FRACTIONS: f32 = 8.0;

/// None is larger, so that differences fit 16 bits. A random rotation leaves them far smaller.
const LARGEST: f32 = 8191.0;

/// A random rotation, of which only the first `bits` values are kept.
pub(super) struct Rotation {
    hadamard: Hadamard,
    pub dim: usize,
    pub bits: usize,
}

impl Rotation {
    /// Half the dimension and one unit more is the quickest. Fewer bits leave more rows to measure, and more are slower to read.
    pub fn new(dim: usize, seed: u64) -> Result<Self> {
        let bits = (dim / 2 + UNIT_BITS).min(dim).min(MOST_BITS) / UNIT_BITS * UNIT_BITS;
        Ok(Self { hadamard: Hadamard::random(dim, seed)?, dim, bits })
    }

    /// Returns the values that are kept.
    #[inline(always)]
    pub fn turn<'a>(&self, codes: &[impl Copy + Into<f32>], values: &'a mut Vec<f32>) -> &'a [f32] {
        values.resize(self.dim, 0.0);
        values.iter_mut().zip(codes).for_each(|(value, &code)| *value = code.into());
        self.hadamard.turn_on_host(values, false);
        &values[..self.bits]
    }

    #[inline(always)]
    fn turn_row(&self, codes: &[u32], buffer: &mut Vec<f32>, out: &mut [i16]) {
        for (to, value) in out.iter_mut().zip(self.turn(cast_slice::<u32, i8>(codes), buffer)) {
            *to = rounded((value * FRACTIONS).clamp(-LARGEST, LARGEST)) as i16;
        }
    }
}

/// The rotated values of the rows that many links share.
#[derive(Default)]
pub(super) struct Turned {
    /// Ascending, or empty for all.
    rows: Vec<u32>,
    values: Vec<i16>,
}

impl Turned {
    /// Those of the rows from `first` on and of their neighbours, or of all if those are many.
    pub fn around(rotation: &Rotation, source: Source<'_>, first: usize) -> Result<Self> {
        let (new, mut rows) = (first as u32..source.rows as u32, Vec::new());
        if new.len() * source.links.columns < source.rows {
            let neighbors =
                new.clone().flat_map(|row| source.links.host_row(row)).filter(|&&link| link != NOWHERE);
            rows = try_collect(neighbors.copied().chain(new))?;
            rows.sort_unstable();
            rows.dedup();
        }
        let mut values = try_vec(if rows.is_empty() { source.rows } else { rows.len() } * rotation.bits)?;
        let each = values.par_chunks_exact_mut(rotation.bits).enumerate().with_min_len(LEAST_SHARE);
        each.for_each_init(Vec::new, |buffer, (place, to)| {
            let codes = source.codes.table.host_row(rows.get(place).copied().unwrap_or(place as u32));
            Isa::best(
                #[inline(always)]
                |_| rotation.turn_row(codes, buffer, to),
            );
        });
        Ok(Self { rows, values })
    }
}

/// Where any row's rotated values come from.
#[derive(Clone, Copy)]
pub(super) struct Rotated<'a> {
    pub rotation: &'a Rotation,
    pub codes: &'a Codes,
    pub known: &'a Turned,
}

impl<'a> Rotated<'a> {
    #[inline(always)]
    fn known(self, row: u32) -> Option<&'a [i16]> {
        let (Turned { rows, values }, bits) = (self.known, self.rotation.bits);
        let place = if rows.is_empty() { row as usize } else { rows.binary_search(&row).ok()? };
        values.get(place * bits..(place + 1) * bits)
    }

    /// Those of some codes, which may be a row's. Unless they are known, they are made in `room`.
    #[inline(always)]
    pub fn of<'b>(
        self,
        (codes, row): (&[u32], Option<u32>),
        buffer: &mut Vec<f32>,
        room: &'b mut Vec<i16>,
    ) -> &'b [i16]
    where
        'a: 'b,
    {
        if let Some(known) = row.and_then(|row| self.known(row)) {
            return known;
        }
        room.resize(self.rotation.bits, 0);
        self.rotation.turn_row(codes, buffer, room);
        room
    }

    #[inline(always)]
    pub fn prefetch(self, row: u32) {
        prefetch(cast_slice(self.codes.table.host_row(row)));
        prefetch(cast_slice(self.known(row).unwrap_or_default()));
    }
}
