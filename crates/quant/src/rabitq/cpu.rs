//! RaBitQ on the CPU.

use warpnear_kernels::quant::rabitq::Planes;
use warpnear_kernels::quant::rabitq::encode::{Rounding, Score, Sums};
use warpnear_search::internal::cpu::simd::{dot, squared_norm, vectorized};

use crate::batch::Batch;

/// `rows` are those of `tile`, as the codec sees them.
pub(super) fn encode<'a>(
    grid: Rounding,
    score: Score,
    tile: &Batch,
    rows: &[f32],
    codes: impl Iterator<Item = &'a mut [u8]>,
) {
    let dim = grid.planes.dim as usize;
    let (mut levels, [mut steps, mut points, origin]) = (vec![0; dim], [(); 3].map(|()| vec![0.0; dim]));
    for (number, (row, code)) in rows.chunks(dim).zip(codes).enumerate() {
        let (squares, centre) = (squared_norm(row), tile.host_centroid(number).unwrap_or(&origin));
        let to_steps = vectorized(
            #[inline(always)]
            || {
                // Magnitudes have the order of their bits, whose maximum is vectorised.
                let largest = row.iter().map(|value| value.abs().to_bits()).fold(0, u32::max);
                let to_steps = grid.to_steps(squares, f32::from_bits(largest));
                for (((value, steps), point), to) in
                    row.iter().zip(&mut steps).zip(&mut points).zip(&mut levels)
                {
                    *steps = value * to_steps;
                    let level;
                    (level, *point) = grid.level(*steps);
                    *to = level as u8;
                }
                to_steps
            },
        );
        let sums = Sums {
            wy: dot(&steps, &points),
            yy: dot(&points, &points),
            cw: dot(centre, &steps),
            cy: dot(centre, &points),
            is_zero: row.iter().zip(centre).all(|(&value, &centre)| value == -centre),
        };
        write_code(grid.planes, &levels, sums.factors(score, squares, to_steps), code);
    }
}

/// Fills a RaBitQ code from a level for each dimension, its scale and its correction.
pub fn write_code(planes: Planes, levels: &[u8], factors: [f32; 2], code: &mut [u8]) {
    let (words, ending) = code.split_at_mut(planes.factors_offset() as usize);
    ending[..8].copy_from_slice(factors.map(f32::to_le_bytes).as_flattened());
    words.fill(0);
    let (words, (quads, rest)) = (words.as_chunks_mut().0, levels.as_chunks());
    let last = (!rest.is_empty()).then(|| std::array::from_fn(|part| rest.get(part).copied().unwrap_or(0)));
    for plane in [8, 4, 2, 1].into_iter().filter_map(|width| planes.plane(width)) {
        quads.iter().chain(&last).enumerate().for_each(|(quad, &levels)| {
            let (word, shift) = plane.place(quad as u32);
            let bits = (u32::from_le_bytes(levels) >> plane.lowest & plane.mask()) << shift;
            words[word as usize] = (u32::from_le_bytes(words[word as usize]) | bits).to_le_bytes();
        });
    }
}

pub(super) fn decode(planes: Planes, codes: &[u8], stride: usize, rows: &mut [f32]) {
    let (middle, all) = (planes.half() as f32 - 0.5, [8, 4, 2, 1].map(|width| planes.plane(width)));
    for (row, code) in rows.chunks_mut(planes.dim as usize).zip(codes.chunks(stride)) {
        let (done, words, [scale, _]) =
            (decode_groups(planes, code, row), code.as_chunks().0, planes.host_factors(code));
        for (quad, values) in row.chunks_mut(4).enumerate().skip(done / 4) {
            let levels = all.iter().flatten().fold(0, |levels, plane| {
                let (word, shift) = plane.place(quad as u32);
                levels | (u32::from_le_bytes(words[word as usize]) >> shift & plane.mask()) << plane.lowest
            });
            for (value, level) in values.iter_mut().zip(levels.to_le_bytes()) {
                *value = (f32::from(level) - middle) * scale;
            }
        }
    }
}

/// Decodes as many of a row's first values as the processor has a quicker way for, and returns their number.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn decode_groups(planes: Planes, code: &[u8], row: &mut [f32]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has the instructions.
        return unsafe { super::avx2::decode_groups(planes, code, row) };
    }
    0
}
