//! Encodes sub-vectors of any width. A warp takes one part of eight rows, with eight codewords in each lane,
//! so even a small batch fills the chip.

use super::{Encode, Tile};
use crate::quant::codecs::source::Row;
use crate::simt::math::mul_add;
use crate::simt::{thread, warp};

pub const TILE_ROWS: u32 = 8;

type Distances = [[f32; 8]; TILE_ROWS as usize];

pub fn encode(job: &Encode) {
    let (tile, lane) = (Tile::of_block(job, TILE_ROWS), warp::lane_id());
    let row = job.source.row(tile.source_row(lane / 4), job.scales);
    for part in thread::stepping(warp::warp_id(), tile.parts, thread::block_dim_x() / warp::LANES) {
        let distances = distances(job, row, tile.first_part + part);
        for row in 0..TILE_ROWS {
            let (mut least, mut nearest) = (f32::INFINITY, 0);
            for member in 0..8 {
                if distances[row as usize][member] < least {
                    (least, nearest) = (distances[row as usize][member], member as u32);
                }
            }
            // Distances are not negative, so their bits are in order.
            let winners = warp::ballot(least.to_bits() == warp::reduce_min(least.to_bits()));
            if lane == winners.trailing_zeros() {
                tile.record(job, row, part, 8 * lane + nearest, least);
            }
        }
    }
    tile.write_codes(job);
}

/// `row` is the one that this lane and three others read for the warp, a column each.
fn distances(job: &Encode, row: Row, part: u32) -> Distances {
    let (codebooks, lane) = (job.codebooks, warp::lane_id());
    let end = codebooks.split.start(part + 1);
    // With fewer than 256 codewords, higher lanes repeat lower ones, and lose the tie.
    let eight = lane & (codebooks.codewords / 8 - 1);
    let mut sums: Distances = [[0.0; 8]; _];
    for first in thread::stepping(codebooks.split.start(part), end, 4) {
        let codewords: [[f32; 8]; 4] =
            [0, 1, 2, 3].map(|step| codebooks.column((first + step).min(end - 1)).cast().read(eight));
        let held = job.source.value(row, (first + lane % 4).min(end - 1));
        for step in 0..4 {
            if first + step < end {
                for row in 0..TILE_ROWS {
                    let value = warp::shuffle(held, 4 * row + step);
                    for member in 0..8 {
                        let difference = value - codewords[step as usize][member];
                        sums[row as usize][member] =
                            mul_add(difference, difference, sums[row as usize][member]);
                    }
                }
            }
        }
    }
    sums
}
