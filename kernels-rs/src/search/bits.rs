//! The Hamming distance between rows of packed bits.
//!
//! It is the L1 distance between their bits, and jobs name it so. Only the kernels that read rows differ.

use super::distance::TEAM;
use crate::simt::math::opaque;
use crate::simt::thread::stepping;
use crate::simt::{Global, warp};

/// The distances from the query to the rows that this lane's team shares, whose loads overlap. The whole warp calls.
///
/// Rows are read in the widest loads that their addresses allow, and what is left of them in narrower ones.
#[inline(always)]
pub fn team_distances<const N: usize>(query: Global<u8>, rows: [Global<u8>; N], bytes: u32) -> [f32; N] {
    let alignment = rows.into_iter().fold(query.address(), |all, row| all | row.address());
    let pieces = if alignment.is_multiple_of(16) { bytes / 16 } else { 0 };
    let words = if alignment.is_multiple_of(4) { bytes / 4 } else { 0 };
    let (member, mut sums) = (warp::lane_id() % TEAM, [0; N]);
    // With a step that it knows, ptxas unrolls these loops until it spills. Most rows take a single turn.
    let step = opaque(TEAM);
    for piece in stepping(member, pieces, step) {
        let read = |row: Global<u8>| row.cast::<[u32; 4]>().read(piece);
        let (own, others) = (read(query), rows.map(read));
        for index in 0..4 * N {
            sums[index / 4] += (own[index % 4] ^ others[index / 4][index % 4]).count_ones();
        }
    }
    let mut add = |read: &dyn Fn(Global<u8>) -> u32| {
        let (own, others) = (read(query), rows.map(read));
        for row in 0..N {
            sums[row] += (own ^ others[row]).count_ones();
        }
    };
    for word in stepping(4 * pieces + member, words, step) {
        add(&|row| row.cast().read(word));
    }
    for byte in stepping(4 * words + member, bytes, step) {
        add(&|row| row.read(byte).into());
    }
    // The longest row has 2¹⁹ bits, so these sums are exact.
    warp::group_sums(sums.map(|sum| sum as f32), TEAM)
}

/// Sixteen bytes of a row of any alignment. Those past its end are zero.
pub fn piece_of_row(row: Global<u8>, bytes: u32, piece: u32) -> [u32; 4] {
    let (start, left) = (row.offset(16 * piece), bytes.saturating_sub(16 * piece));
    if left >= 16 && row.address().is_multiple_of(16) {
        return start.cast().read(0u32);
    }
    let mut words = [0; 4];
    for byte in 0..16 {
        if byte < left {
            words[byte as usize / 4] |= u32::from(start.read(byte)) << (byte % 4 * 8);
        }
    }
    words
}

/// How many bits of a piece are set.
pub fn ones(piece: [u32; 4]) -> u32 {
    piece.into_iter().map(u32::count_ones).sum()
}
