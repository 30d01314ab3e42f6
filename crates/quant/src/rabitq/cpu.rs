//! RaBitQ on the CPU. A group's 32 levels are eight words, which the compiler keeps in one vector register.

use warpnear_kernels::quant::rabitq::encode::{Grid, Score, Sums};
use warpnear_kernels::quant::rabitq::{GROUP, Planes};
use warpnear_search::internal::cpu::simd::{dot, squared_norm, vectorized};

use crate::batch::Batch;

const LEVELS: usize = GROUP as usize;

/// `rows` are those of `tile`, as the codec sees them.
pub(super) fn encode<'a>(
    grid: Grid,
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
    let mut levels = vec![[0; LEVELS]; planes.groups() as usize];
    vectorized(
        #[inline(always)]
        || {
            let middle = planes.half() as f32 - 0.5;
            for (row, code) in rows.chunks_mut(planes.dim as usize).zip(codes.chunks(stride)) {
                add_plane::<8>(planes, code, &mut levels);
                add_plane::<4>(planes, code, &mut levels);
                add_plane::<2>(planes, code, &mut levels);
                add_plane::<1>(planes, code, &mut levels);
                let [scale, _] = planes.host_factors(code);
                for (value, &level) in row.iter_mut().zip(levels.as_flattened()) {
                    *value = (f32::from(level) - middle) * scale;
                }
            }
        },
    );
}

/// Adds the bits of the plane of this width, if there is one. The first replaces what was there.
#[inline(always)]
fn add_plane<const WIDTH: usize>(planes: Planes, code: &[u8], levels: &mut [[u8; LEVELS]]) {
    let Some(plane) = planes.plane(WIDTH as u32) else { return };
    let groups = code.as_chunks::<4>().0[plane.first_word as usize..].as_chunks::<WIDTH>().0;
    let kept = if plane.lowest == 0 { 0 } else { u32::MAX };
    for (levels, words) in levels.iter_mut().zip(groups) {
        let mut quads: [[u8; 4]; 8] = bytemuck::cast(*levels);
        for (quad, bytes) in quads.iter_mut().enumerate() {
            let bits = u32::from_le_bytes(words[quad * WIDTH / 8]) >> (quad * WIDTH % 8) & plane.mask();
            *bytes = (u32::from_le_bytes(*bytes) & kept | bits << plane.lowest).to_le_bytes();
        }
        *levels = bytemuck::cast(quads);
    }
}
