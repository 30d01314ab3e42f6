//! Product quantization on the CPU.

use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;
use warpnear_core::Result;
use warpnear_core::internal::{try_collect, try_vec};
use warpnear_search::internal::cpu::simd::vectorized;

use super::Shape;
use super::lloyd::Lloyd;
use crate::packing::{Unpacker, pack};
use crate::scheme::Family;
use crate::scheme::TILE_ROWS;

/// Finds the nearest codewords of a tile of rows, with a row in each SIMD lane.
struct Nearest<'a> {
    shape: Shape,
    codebooks: &'a [f32],
    rows: &'a [f32],
    /// A byte for each sub-vector of each row.
    nearest: &'a mut [u8],
}

impl WithSimd for Nearest<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { shape, codebooks, rows, nearest } = self;
        let group_rows = 2 * size_of::<S::f32s>() / size_of::<f32>();
        let mut transposed = vec![[simd.splat_f32s(0.0); 2]; shape.dim];
        for (rows, nearest) in
            rows.chunks(group_rows * shape.dim).zip(nearest.chunks_mut(group_rows * shape.codes))
        {
            for (lane, row) in rows.chunks(shape.dim).enumerate() {
                let columns = bytemuck::cast_slice_mut::<_, f32>(transposed.as_flattened_mut());
                columns
                    .chunks_exact_mut(group_rows)
                    .zip(row)
                    .for_each(|(column, &value)| column[lane] = value);
            }
            for part in 0..shape.codes {
                let (columns, codebook) =
                    (&transposed[shape.columns(part)], &codebooks[shape.codebook(part)]);
                // A constant width lets the compiler keep the sub-vectors in registers.
                let found = match columns.len() {
                    2 => nearest_codewords(simd, &columns[..2], codebook),
                    4 => nearest_codewords(simd, &columns[..4], codebook),
                    _ => nearest_codewords(simd, columns, codebook),
                };
                for (row, &codeword) in
                    nearest.chunks_mut(shape.codes).zip(bytemuck::cast_slice::<_, u32>(&found))
                {
                    row[part] = codeword as u8;
                }
            }
        }
    }
}

/// Takes four codewords at a time, so that eight sums are in flight.
#[inline(always)]
fn nearest_codewords<S: Simd>(simd: S, columns: &[[S::f32s; 2]], codebook: &[f32]) -> [S::u32s; 2] {
    let width = columns.len();
    let (mut least, mut nearest) = ([simd.splat_f32s(f32::INFINITY); 2], [simd.splat_u32s(0); 2]);
    for (group, four) in codebook.chunks_exact(4 * width).enumerate() {
        let codewords: [&[f32]; 4] = [
            &four[..width],
            &four[width..][..width],
            &four[2 * width..][..width],
            &four[3 * width..][..width],
        ];
        let mut sums = [[simd.splat_f32s(0.0); 2]; 4];
        for (column, values) in columns.iter().enumerate() {
            for (sums, codeword) in sums.iter_mut().zip(codewords) {
                for (sum, &values) in sums.iter_mut().zip(values) {
                    let difference = simd.sub_f32s(values, simd.splat_f32s(codeword[column]));
                    *sum = simd.mul_add_f32s(difference, difference, *sum);
                }
            }
        }
        for (index, sums) in sums.into_iter().enumerate() {
            let number = simd.splat_u32s((4 * group + index) as u32);
            for half in 0..2 {
                let nearer = simd.less_than_f32s(sums[half], least[half]);
                least[half] = simd.min_f32s(sums[half], least[half]);
                nearest[half] = simd.select_u32s(nearer, number, nearest[half]);
            }
        }
    }
    nearest
}

pub(super) fn encode(shape: Shape, codebooks: &[f32], rows: &[f32], codes: &mut [u8], stride: usize) {
    let mut nearest = vec![0; rows.len() / shape.dim * shape.codes];
    Arch::new().dispatch(Nearest { shape, codebooks, rows, nearest: &mut nearest });
    for (nearest, code) in nearest.chunks(shape.codes).zip(codes.chunks_mut(stride)) {
        pack(nearest, shape.bits, code);
    }
}

pub(super) fn decode(shape: Shape, codebooks: &[f32], codes: &[u8], stride: usize, rows: &mut [f32]) {
    let mut unpacker = Unpacker::new(shape.codes, shape.bits);
    let even_width = shape.dim.is_multiple_of(shape.codes).then_some(shape.dim / shape.codes);
    vectorized(
        #[inline(always)]
        || {
            for (index, row) in rows.chunks_mut(shape.dim).enumerate() {
                let numbers = unpacker.unpack(&codes[index * stride..]);
                match even_width {
                    Some(1) => copy_codewords::<1>(shape, codebooks, numbers, row),
                    Some(2) => copy_codewords::<2>(shape, codebooks, numbers, row),
                    Some(4) => copy_codewords::<4>(shape, codebooks, numbers, row),
                    Some(8) => copy_codewords::<8>(shape, codebooks, numbers, row),
                    Some(16) => copy_codewords::<16>(shape, codebooks, numbers, row),
                    _ => {
                        for (part, &number) in numbers.iter().enumerate() {
                            let to = &mut row[shape.columns(part)];
                            let start = shape.codebook(part).start + usize::from(number) * to.len();
                            to.copy_from_slice(&codebooks[start..][..to.len()]);
                        }
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn copy_codewords<const WIDTH: usize>(shape: Shape, codebooks: &[f32], numbers: &[u8], row: &mut [f32]) {
    let codewords = codebooks.as_chunks::<WIDTH>().0;
    for (part, (to, &number)) in row.as_chunks_mut().0.iter_mut().zip(numbers).enumerate() {
        *to = codewords[(part << shape.bits) + usize::from(number)];
    }
}

pub(super) struct Training<'a> {
    shape: Shape,
    sample: &'a [f32],
    codebooks: Vec<f32>,
    /// The nearest codewords of the rows that were last assigned.
    nearest: Vec<u8>,
    perfect: Vec<bool>,
    refilled: bool,
}

impl<'a> Training<'a> {
    pub fn new(shape: Shape, sample: &'a [f32], start: Option<&[f32]>) -> Result<Self> {
        let codebooks = start
            .map_or_else(|| try_vec(shape.parameter_count()), |start| try_collect(start.iter().copied()))?;
        Ok(Self {
            shape,
            sample,
            codebooks,
            nearest: Vec::new(),
            perfect: vec![false; shape.codes],
            refilled: false,
        })
    }
}

impl Lloyd for Training<'_> {
    fn assign(&mut self, rows: usize) -> Result<()> {
        let Self { shape, sample, ref codebooks, .. } = *self;
        self.nearest = try_vec(rows * shape.codes)?;
        let tiles = sample[..rows * shape.dim]
            .par_chunks(TILE_ROWS * shape.dim)
            .zip(self.nearest.par_chunks_mut(TILE_ROWS * shape.codes));
        tiles.for_each(|(rows, nearest)| Arch::new().dispatch(Nearest { shape, codebooks, rows, nearest }));
        Ok(())
    }

    fn update(&mut self, to_means: bool) -> Result<()> {
        let Self { shape, sample, ref nearest, .. } = *self;
        let mut rest = self.codebooks.as_mut_slice();
        let codebooks: Vec<_> =
            (0..shape.codes).filter_map(|part| rest.split_off_mut(..shape.codebook(part).len())).collect();
        let parts = codebooks.into_par_iter().zip(&mut self.perfect).enumerate();
        let refilled = parts.filter(|(_, (_, perfect))| !**perfect).map(|(part, (codebook, perfect))| {
            let columns = shape.columns(part);
            let sub_vectors = sample.chunks_exact(shape.dim).map(|row| &row[columns.clone()]);
            let numbers = nearest.chunks_exact(shape.codes).map(|row| usize::from(row[part]));
            let mut codewords: Vec<_> = codebook.chunks_mut(columns.len()).collect();
            let counts = tally(&mut codewords, numbers.zip(sub_vectors.clone()), to_means);
            *perfect = !refill(codewords, &counts, sub_vectors);
            counts.contains(&0) && !*perfect
        });
        self.refilled = refilled.reduce(|| false, |a, b| a | b);
        Ok(())
    }

    fn refilled(&self) -> Result<bool> {
        Ok(self.refilled)
    }

    fn nearest(&self, rows: usize) -> Result<Vec<u8>> {
        try_collect(self.nearest[..rows * self.shape.codes].iter().copied())
    }

    fn codebooks(&self) -> Result<Vec<f32>> {
        try_collect(self.codebooks.iter().copied())
    }
}

/// Counts each codeword's members, and moves it to their mean if `to_means`.
fn tally<'a>(
    codewords: &mut [&mut [f32]],
    members: impl Iterator<Item = (usize, &'a [f32])>,
    to_means: bool,
) -> Vec<u32> {
    let width = codewords[0].len();
    let (mut counts, mut sums) = (vec![0u32; codewords.len()], vec![0f64; codewords.len() * width]);
    for (number, values) in members {
        counts[number] += 1;
        sums[number * width..].iter_mut().zip(values).for_each(|(sum, &value)| *sum += f64::from(value));
    }
    for ((codeword, sums), &count) in codewords.iter_mut().zip(sums.chunks(width)).zip(&counts) {
        if to_means && count > 0 {
            codeword.iter_mut().zip(sums).for_each(|(value, sum)| *value = (sum / f64::from(count)) as f32);
        }
    }
    counts
}

/// Moves each empty codeword to the next candidate that equals no other. False if the candidates ran out.
fn refill<'a>(
    codewords: Vec<&mut [f32]>,
    counts: &[u32],
    mut candidates: impl Iterator<Item = &'a [f32]>,
) -> bool {
    let (mut taken, empty): (Vec<_>, Vec<_>) =
        codewords.into_iter().zip(counts).partition(|(_, count)| **count > 0);
    for (codeword, count) in empty {
        let is_new = |candidate: &&[f32]| taken.iter().all(|(other, _)| other != candidate);
        let Some(candidate) = candidates.find(is_new) else { return false };
        codeword.copy_from_slice(candidate);
        taken.push((codeword, count));
    }
    true
}
