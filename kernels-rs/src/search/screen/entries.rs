//! Reading one query's entries.

use super::deal::Deal;
use super::{Entry, NEVER, TILE_ROWS, bits};
use crate::search::distance::Metric;
use crate::search::key::{NO_KEY, key, score};
use crate::simt::Global;
use crate::simt::math::sqrt;
use crate::simt::thread::block_dim_x;

/// The entries that each thread loads at once.
pub const LOADS: u32 = 8;

#[derive(Clone, Copy)]
pub struct Entries {
    pub entries: Global<Entry>,
    pub count: u32,
    pub group: u32,
    pub first_position: u32,
    pub deal: Deal,
    /// The query's part of every bound.
    pub bias: f32,
    pub metric: Metric,
    /// Whether bounds are those of [`bits`].
    pub of_bits: bool,
}

impl Entries {
    /// A lower bound on the key of a row at `position` or later.
    pub fn key(self, bound: f32, position: u32) -> u64 {
        // Numbering a row turns a bound of zero into a subnormal, and no slack covers that.
        let bound = if bound.abs() < f32::MIN_POSITIVE { 0.0 } else { bound };
        // A bound is raised to the least score there is, so that ties at zero are settled by position.
        let score = match self.metric {
            _ if self.of_bits => bits::value_of(bound) + self.bias,
            Metric::InnerProduct => bound + self.bias,
            Metric::Euclidean => sqrt((bound + self.bias).max(0.0)),
            _ => (bound + self.bias).max(0.0),
        };
        if bound < 0.5 * NEVER { key(score, position) } else { NO_KEY }
    }

    /// The position of a group's member, which the low bits of `member` name. Member 0 has the lowest.
    pub fn position(self, number: u32, member: u32) -> u32 {
        self.first_position.saturating_add(self.deal.row(number * self.group + (member & (self.group - 1))))
    }

    /// A quick test: no bound above this has a key below `limit`. It may be NaN where there is no limit.
    pub fn ceiling(self, limit: u64) -> f32 {
        let score = score(limit);
        if self.of_bits {
            return bits::ceiling_of(score - self.bias);
        }
        let sum = if self.metric == Metric::Euclidean { score * score } else { score };
        sum - self.bias + (sum.abs() + self.bias.abs()) / (1 << 20) as f32 + f32::MIN_POSITIVE
    }

    /// The number of a thread's load, when its first is of entry `first`.
    pub fn number(first: u32, turn: u32) -> u32 {
        first + turn * block_dim_x()
    }

    /// A thread's loads from `first` on. Those from `end` on hold no row.
    pub fn load_from(self, first: u32, end: u32) -> [Entry; LOADS as usize] {
        [0, 1, 2, 3, 4, 5, 6, 7].map(|turn| match Self::number(first, turn) {
            number if number < end => self.entries.load(number),
            _ => Entry { least: NEVER, second: NEVER },
        })
    }

    /// Notes that a group's most promising row is measured, and which member that is.
    pub fn strike_least(self, number: u32, member: u32) {
        self.entries.offset(number).cast().store(0u32, self.struck(member));
    }

    pub fn is_struck(self, entry: Entry, member: u32) -> bool {
        entry.least.to_bits() == self.struck(member)
    }

    fn struck(self, member: u32) -> u32 {
        NEVER.to_bits() & !(TILE_ROWS - 1) | member & (self.group - 1)
    }
}
