//! Turns a warp's sums for a pass into entries.

use super::rows::RowTerms;
use super::{Screen, Sums};
use crate::ivf::probed::{COARSE, FINE};
use crate::quant::bytes::Codes;
use crate::search::screen::bounds::{NUMBER_MASK, least_two, merged};
use crate::search::screen::tiles::Work;
use crate::search::screen::{Entry, TILE_ROWS};
use crate::simt::math::{mul_add, opaque};
use crate::simt::{Global, warp};

/// Where a warp's entries go, but for each visit's first tile.
pub struct Place {
    start: Global<Entry>,
    group: u32,
    end: u32,
}

/// Half as many entries, each merged with those of the lane that differs in `bit`. That lane gets the other half.
fn fold<const HALF: usize>(entries: &[Entry], bit: u32) -> [Entry; HALF] {
    core::array::from_fn(|at| {
        let (low, high) = (entries[2 * at], entries[2 * at + 1]);
        let (kept, given) = if warp::lane_id() & bit == 0 { (low, high) } else { (high, low) };
        let [least, second] = [given.least, given.second].map(|bound| warp::shuffle_xor(bound, bit));
        merged(kept, Entry { least, second })
    })
}

impl Place {
    pub fn new(entries: Global<Entry>, work: Work, row: u32) -> Self {
        Self {
            start: entries.offset(row >> work.group.trailing_zeros()),
            group: work.group,
            end: work.first_visit + work.visits,
        }
    }

    /// For the pass from visit `first` on. Returns where the work's visits end.
    #[inline(always)]
    pub fn write<C: Codes, const EIGHTS: usize>(
        &self,
        job: &Screen<C>,
        first: u32,
        sums: &[Sums; EIGHTS],
    ) -> u32 {
        let (visitors, rows) = (job.visitors, RowTerms::load(job.codes));
        let (lane, mask) = (opaque(warp::lane_id()), opaque(NUMBER_MASK));
        let visit_at = |at: u32| first + 8 * (at / 2) + 2 * (lane % 4) + at % 2;
        let entries: [Entry; 8] = core::array::from_fn(|at| {
            // Those past the pass repeat its own, and are never stored.
            let at = at % (2 * EIGHTS);
            let visit = visitors.terms.offset(visit_at(0)).read(8 * (at as u32 / 2) + at as u32 % 2);
            let bounds = [0, 1, 2, 3].map(|number| {
                let (sum, row) = (sums[at / 2][number / 2][2 * (number % 2) + at % 2], rows[number]);
                let rest = mul_add(visit.slack, row.norm, mul_add(visit.bias, row.weight, row.bias));
                mul_add(mul_add(sum as f32, visit.factor, visit.offset), row.scale, rest)
            });
            least_two(bounds, mask, 1)
        });
        let store = |visit: u32, group: u32, number: u32, entry: Entry| {
            if visit < self.end {
                let tile = u64::from(visitors.first_tiles.read(visit));
                self.start.offset(tile * u64::from(TILE_ROWS / group)).store(number, entry);
            }
        };
        if self.group == FINE {
            (0..2 * EIGHTS).for_each(|at| store(visit_at(at as u32), FINE, lane / 4, entries[at]));
            return self.end;
        }
        let numbered =
            entries.map(|entry| Entry { least: f32::from_bits(entry.least.to_bits() | lane & 28), ..entry });
        let quarters = match EIGHTS {
            4 => fold::<2>(&fold::<4>(&numbered, 4), 8),
            _ => [fold::<1>(&fold::<2>(&numbered, 4), 8)[0]; 2],
        };
        let [entry] = fold(&quarters, 16);
        if lane < 8 * EIGHTS as u32 {
            store(visit_at(lane / 4), COARSE, 0, entry);
        }
        self.end
    }
}
