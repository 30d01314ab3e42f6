//! The other end of a join, whose hosts are centroids: each visitor keeps the nearest, as the cells to visit.

use super::join::{Join, Member, Tile, workspace};
use super::products::{Product, Sums, pair_of};
use super::rules::MEMBERS;
use crate::search::key::NOWHERE;
use crate::simt::math::ordered_bits;
use crate::simt::thread::{stepping, sync_threads};
use crate::simt::{Global, warp};

/// A score gives up its last bits to say whose it is: a line's, or from [`MEMBERS`] on a cell's that was kept before.
const SOURCE_MASK: u32 = 2 * MEMBERS - 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Ranking {
    /// For each row, `count` cells and their scores, nearest first. They start as all ones.
    pub keys: Global<[u32; 2]>,
    pub stride: u32,
    /// At most one for each lane.
    pub count: u32,
    /// The row of each slot.
    pub order: Global<u32>,
}

impl Ranking {
    pub const NONE: Self = Self { keys: Global::NULL, stride: 0, count: 0, order: Global::NULL };
}

/// Writes each visitor's scores, in any order, as a piece for each lane.
fn share_scores<P: Product>(job: &Join, tile: Tile, sums: &Sums) {
    let lane = warp::lane_id();
    let lines = [0, 1, 4, 5, 8, 9, 12, 13].map(|number| Tile::first_other() + pair_of(number).1);
    let biases = lines.map(|line| Member::terms_on(line).bias);
    let share = |index: usize| {
        let (run, half) = (index / 2, index % 2);
        let visitor = pair_of((16 * run + 2 * half) as u32).0;
        let bias = Member::terms_on(tile.first_active + visitor).bias;
        for part in 0..2 {
            let keys = [0, 1, 2, 3].map(|at| {
                let (column, sum) = (4 * part + at, sums[run][8 * part + at / 2 * 4 + 2 * half + at % 2]);
                ordered_bits(P::score(sum, bias + biases[column], job.compact.metric)) & !SOURCE_MASK
                    | lines[column]
            });
            let piece = 8 * warp::warp_id() + (visitor + part as u32) % 2 * 4 + lane % 4;
            workspace().store(warp::LANES * visitor + piece, keys);
        }
    };
    crate::unrolled!(share: 0 1 2 3 4 5 6 7);
}

pub fn rank_hosts<P: Product>(job: &Join, tile: Tile, sums: &Sums) {
    share_scores::<P>(job, tile, sums);
    sync_threads();
    let (Ranking { keys, stride, count, order }, lane) = (job.ranking, warp::lane_id());
    for visitor in stepping(warp::warp_id(), tile.active, MEMBERS / warp::LANES) {
        let row = order.read(Member::slot_on(tile.first_active + visitor));
        let kept = keys.offset(u64::from(row) * u64::from(stride));
        let [old_cell, old_score] = if lane < count { kept.load(lane) } else { [NOWHERE; 2] };
        let fresh = workspace::<[u32; 4]>().load(warp::LANES * visitor + lane);
        let (old, mut floor, mut own) = (old_score & !SOURCE_MASK | (MEMBERS + lane), 0u32, 0);
        for rank in 0..count {
            // Keys below the floor wrap round, and so come last.
            let least =
                fresh.iter().fold(old.wrapping_sub(floor), |least, key| least.min(key.wrapping_sub(floor)));
            let next = floor + warp::reduce_min(least);
            (own, floor) = (if lane == rank { next } else { own }, next + 1);
        }
        let (source, mut cell) = (own & SOURCE_MASK, warp::shuffle(old_cell, own));
        if source < MEMBERS {
            let slot = Member::slot_on(source);
            cell = if slot == NOWHERE { slot } else { slot - job.visits.hosts.first };
        }
        if lane < count {
            kept.store(lane, [cell, own]);
        }
    }
}
