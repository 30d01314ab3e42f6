//! The blocks in which a fast-scan index keeps its 4-bit PQ codes.

use warpnear_core::internal::try_vec;
use warpnear_store::internal::damaged;
use warpnear_tensor::Result;

/// A run of this many bytes has two codes for as many rows: 16 bytes of the first, and then 16 of the second.
const RUN: usize = 32;

/// The codes of the first `rows` rows, one row after another. A block of `block_rows` rows has the runs of the first
/// byte of their codes, then those of the second, and so on.
pub fn unpack(blocks: &[u8], block_rows: usize, rows: usize, code_bytes: usize) -> Result<Vec<u8>> {
    let padded = rows.checked_next_multiple_of(block_rows).filter(|_| block_rows.is_multiple_of(RUN));
    if padded.is_none_or(|padded| padded > blocks.len() / code_bytes) {
        let bytes = blocks.len();
        return Err(damaged(format!("{bytes} bytes in blocks of {block_rows} do not hold {rows} codes")));
    }
    let mut codes = try_vec(rows * code_bytes)?;
    for (row, code) in codes.chunks_exact_mut(code_bytes).enumerate() {
        let (within, lane) = (row % block_rows, row % RUN);
        // Rows 0 to 7 take turns with rows 8 to 15. The other 16 have the high halves of the same bytes.
        let first = (row - within) * code_bytes + (within - lane) + 2 * (lane % 8) + lane / 8 % 2;
        let nibble = |at: usize| blocks[at] >> (4 * (lane / 16)) & 15;
        for (byte, at) in code.iter_mut().zip((first..).step_by(block_rows)) {
            *byte = nibble(at) | nibble(at + RUN / 2) << 4;
        }
    }
    Ok(codes)
}
