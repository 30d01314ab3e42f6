//! Encoding on a card.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::cagra::build::{ENCODE, RANGES, SCALES};
use warpnear_kernels::cagra::grid::{self, Encode, RANGE_ROWS, Survey};
use warpnear_kernels::simt::math::from_ordered_bits;
use warpnear_kernels::simt::{Global, warp};
use warpnear_tensor::internal::gpu::kernel_rows;
use warpnear_tensor::{Result, Vectors};

use super::{Codes, Scaled};

fn survey(rows: Vectors<'_>, scales: Option<&Buffer<f32>>) -> Survey {
    let scales = scales.map_or(Global::NULL, Buffer::global);
    Survey { rows: kernel_rows(rows), count: rows.rows() as u32, unit: false, scales, ranges: Global::NULL }
}

pub(super) fn row_scales(rows: Vectors<'_>, unit: bool) -> Result<Buffer<f32>> {
    let scales = Buffer::unwritten(rows.device(), rows.rows())?;
    let job = Survey { unit, ..survey(rows, Some(&scales)) };
    // SAFETY: there is a scale for each row.
    unsafe { rows.device().launch(&SCALES, Launch::covering(rows.rows() * warp::LANES as usize), &job)? };
    Ok(scales)
}

pub(super) fn ranges(Scaled { rows, scales }: &Scaled<'_>) -> Result<Vec<[f32; 2]>> {
    let quads = rows.dim().div_ceil(4);
    let bits = Buffer::<u32>::filled(rows.device(), 8 * quads, 0xff)?;
    let job = Survey { ranges: bits.global(), ..survey(*rows, scales.as_ref()) };
    let shape = Launch::covering(rows.rows().div_ceil(RANGE_ROWS as usize) * quads);
    // SAFETY: there are two words for each column of each quad.
    unsafe { rows.device().launch(&RANGES, shape, &job)? };
    let bits = bits.read(0..2 * rows.dim())?;
    Ok(bits.chunks_exact(2).map(|ends| [from_ordered_bits(ends[0]), -from_ordered_bits(ends[1])]).collect())
}

/// The table has room for the rows from `first` on.
pub(super) fn encode(codes: &mut Codes, Scaled { rows, scales }: &Scaled<'_>, first: usize) -> Result<()> {
    let words = codes.table.columns;
    let to = codes.table.buffer.global().offset((first * words) as u64);
    let job = Encode { survey: survey(*rows, scales.as_ref()), grid: codes.kernel_grid(), codes: to };
    // SAFETY: the table has room, and the centre has a value for each code.
    unsafe { rows.device().launch(&ENCODE, Launch::covering(rows.rows() * words), &job) }
}

impl Codes {
    pub(crate) fn kernel_grid(&self) -> grid::Grid {
        grid::Grid {
            centre: self.centre.global().cast(),
            inverse_step: self.grid.step.recip(),
            words: self.grid.words() as u32,
            unsigned: self.grid.is_unsigned(),
        }
    }
}
