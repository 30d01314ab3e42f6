//! Encoding on a card.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::cagra::build::{ENCODE, RANGES};
use warpnear_kernels::cagra::grid::{self, Encode, RANGE_ROWS};
use warpnear_kernels::simt::Global;
use warpnear_kernels::simt::math::from_ordered_bits;
use warpnear_search::internal::gpu::kernel_rows;
use warpnear_tensor::Result;

use super::{Codes, Scaled};

fn for_kernel(Scaled { rows, scales }: &Scaled<'_>, ranges: Global<u32>) -> grid::Scaled {
    let scales = scales.as_ref().map_or(Global::NULL, Buffer::global);
    grid::Scaled { rows: kernel_rows(*rows), count: rows.rows() as u32, scales, ranges }
}

pub(super) fn ranges(scaled @ Scaled { rows, .. }: &Scaled<'_>) -> Result<Vec<[f32; 2]>> {
    let quads = rows.dim().div_ceil(4);
    let bits = Buffer::<u32>::filled(rows.device(), 8 * quads, 0xff)?;
    let job = for_kernel(scaled, bits.global());
    let shape = Launch::covering(rows.rows().div_ceil(RANGE_ROWS as usize) * quads);
    // SAFETY: there are two words for each column of each quad.
    unsafe { rows.device().launch(&RANGES, shape, &job)? };
    let bits = bits.read(0..2 * rows.dim())?;
    Ok(bits.chunks_exact(2).map(|ends| [from_ordered_bits(ends[0]), -from_ordered_bits(ends[1])]).collect())
}

/// The table has room for the rows from `first` on.
pub(super) fn encode(
    codes: &mut Codes,
    scaled @ Scaled { rows, .. }: &Scaled<'_>,
    first: usize,
) -> Result<()> {
    let words = codes.table.columns;
    let to = codes.table.buffer.global().offset((first * words) as u64);
    let job = Encode { scaled: for_kernel(scaled, Global::NULL), grid: codes.kernel_grid(), codes: to };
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
