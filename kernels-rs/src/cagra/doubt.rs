//! Which rows of a beam their codes cannot tell apart.
//!
//! Rounding moves the difference between two rows' distances by about 0.6 steps of the grid, in any dimension. A row
//! whose score is that close to a result's may be the better one, so it must be measured exactly.

use super::beam::{beam_key, score_of};
use crate::simt::math::{mul_add, sqrt};

/// In place of a walk's count: rows that it had no room for may be better than its results.
pub const IN_DOUBT: u32 = u32::MAX;

/// Scores below this are whole numbers in a key. Larger ones have lost about this share.
const WHOLE_SCORES: f32 = (1 << 22) as f32;
const SCORE_ROUNDING: f32 = 1.0 / (1 << 20) as f32;

/// Which of a beam's wanted rows a walk returns, and when it is [`IN_DOUBT`].
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scrutiny {
    /// This many of the best are returned in any case.
    pub least: u32,
    /// So are the rivals of the row of this rank, counted from 1. Zero stands for none.
    pub rank: u32,
    /// The walk is in doubt if the rivals reach past this rank, or if the last row of a full beam is a close one.
    pub most: u32,
    /// Whether the rows and the queries are bytes, which the grid holds as they are.
    pub lossless: bool,
}

impl Scrutiny {
    /// For a walk whose scores are exact.
    pub fn none(kept: u32) -> Self {
        Self { least: kept, rank: 0, most: kept, lossless: false }
    }
}

/// The keys below which rows may be better than a certain one.
#[derive(Clone, Copy)]
pub struct Rivals {
    /// Within about 1.7 standard deviations of the error.
    pub close: u64,
    /// Within twice that.
    pub all: u64,
}

impl Rivals {
    pub const NONE: Self = Self { close: 0, all: 0 };
}

/// What the error of a query's scores depends on.
#[derive(Clone, Copy)]
pub struct Blur {
    pub dim: u32,
    /// Whether scores are sums of gaps.
    pub absolute: bool,
    /// The weight of x·x in a score, and the q·q that it lacks of a squared distance.
    pub square_weight: f32,
    pub query_squares: f32,
    pub lossless: bool,
}

impl Blur {
    /// Those of the row with this key.
    #[inline]
    pub fn rivals(self, key: u64) -> Rivals {
        let (score, dim) = (score_of(key), self.dim as f32);
        // The squared length of what the errors are multiplied by. A product lacks the query's own error.
        let (distance, lever) = match self.absolute {
            true => (score, score.min(0.2 * dim)),
            false => {
                let squares = mul_add(score, self.square_weight, self.query_squares).max(0.0);
                (squares, if self.square_weight == 0.0 { 0.5 * squares } else { squares })
            }
        };
        let steps = if self.lossless && self.square_weight == 1.0 {
            0.0
        } else if distance <= mul_add(dim, 1.0 / 3.0, 4.0) {
            // Rounding alone could put a copy of the query this far away.
            2.0
        } else {
            1.0
        };
        let lost = if score.abs() < WHOLE_SCORES { 0.0 } else { score.abs() * SCORE_ROUNDING };
        let limit = |steps: f32| beam_key(mul_add(steps, mul_add(2.0, sqrt(lever), steps), score + lost), 0);
        Rivals { close: limit(steps), all: limit(2.0 * steps) }
    }
}
