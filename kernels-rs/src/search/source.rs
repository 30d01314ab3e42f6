//! Where a search finds its rows: by position in a matrix, or in the lists that a query probes.

use core::ops::Range;

use super::bits::team_distances;
use super::distance::{Query, TEAM};
use super::id_set::IdSet;
use super::key::{NO_KEY, NOWHERE, key};
use super::rows::{Format, Plain, Quads, Rows};
use super::screen::deal::Deal;
use crate::simt::thread::{block_dim_x, stepping};
use crate::simt::{Global, warp};

/// A stored row.
#[derive(Clone, Copy)]
pub struct Row {
    /// Null where there is no row.
    pub values: Global<u8>,
    /// What the stored values are a residual of, or null.
    pub origin: Global<f32>,
}

impl Row {
    pub const ABSENT: Self = Self { values: Global::NULL, origin: Global::NULL };

    pub fn is_present(self) -> bool {
        !self.values.is_null()
    }

    /// Teams that read short rows have too few bytes in flight. Longer ones would evict each other from the cache.
    fn prefetch_if_short(self, bytes: u32) {
        for first in [0, 128, 256] {
            if self.is_present() && first < bytes && bytes <= 384 {
                self.values.offset(first).prefetch();
            }
        }
    }

    /// The row that `lane` holds. `has_origins` is the same in every lane.
    pub fn of_lane(self, lane: u32, has_origins: bool) -> Self {
        let origin = if has_origins { warp::shuffle(self.origin.address(), lane) } else { 0 };
        Self { values: Global::at(warp::shuffle(self.values.address(), lane)), origin: Global::at(origin) }
    }

    /// As [`Format::quads`], with the origin added.
    #[inline(always)]
    pub fn quads<F: Format>(self, format: F, first: u32, step: u32) -> Quads {
        let mut quads = format.quads(self.values, first, step);
        if F::MAY_BE_RESIDUAL && !self.origin.is_null() {
            let origin = Plain::floats(format.dim()).quads(self.origin.cast(), first, step);
            for index in 0..16 {
                quads[index / 4][index % 4] += origin[index / 4][index % 4];
            }
        }
        quads
    }
}

/// The rows that each query is compared with, numbered by position.
pub trait Source: Copy {
    type Format: Format;

    fn format(self) -> Self::Format;

    /// Whether rows may have an origin.
    fn has_origins(self) -> bool;

    /// The positions of a query. Not every one need hold a row.
    fn positions(self, query: u32) -> Range<u32>;

    fn row(self, query: u32, position: u32) -> Row;

    /// The id of a position that holds a row.
    fn id(self, query: u32, position: u32) -> i64;

    /// The order in which a query's positions are packed.
    fn deal(self) -> Deal {
        Deal::IN_ORDER
    }
}

/// Some rows of a matrix, whose positions and ids are their row numbers in the whole.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice {
    pub rows: Rows,
    pub first: u32,
    pub count: u32,
    pub allowed: IdSet,
    pub deal: Deal,
}

impl Source for Slice {
    type Format = Plain;

    fn format(self) -> Plain {
        self.rows.format
    }

    fn has_origins(self) -> bool {
        false
    }

    fn positions(self, _: u32) -> Range<u32> {
        self.first..self.first + self.count
    }

    fn row(self, _: u32, position: u32) -> Row {
        let row = position.wrapping_sub(self.first);
        let present = row < self.count && self.allowed.allows(position.into());
        if present { Row { values: self.rows.row(row), ..Row::ABSENT } } else { Row::ABSENT }
    }

    fn id(self, _: u32, position: u32) -> i64 {
        position.into()
    }

    fn deal(self) -> Deal {
        self.deal
    }
}

/// One query and its rows. Both hold numbers, or else packed `BITS`, which so cost other metrics no branch or register.
#[derive(Clone, Copy)]
pub struct Comparison<S, const BITS: bool = false> {
    pub source: S,
    pub number: u32,
    pub query: Query,
}

impl<S: Source, const BITS: bool> Comparison<S, BITS> {
    /// As [`Query::team_score`].
    #[inline(always)]
    fn team_score(self, row: Row) -> f32 {
        if !BITS {
            return self.query.team_score(self.source.format(), row);
        }
        let bytes = if row.is_present() { self.source.format().bytes() } else { 0 };
        let [distance] = team_distances(self.query.values, [row.values], bytes);
        if row.is_present() { distance } else { f32::NAN }
    }

    /// Gives `take` each item with the exact key of the row at its `position`, which may be `NOWHERE`.
    ///
    /// The whole block calls. Each thread looks up one item, so that those loads overlap, and then its warp's
    /// teams work through the rows. Items are dealt out so that even a few reach every warp.
    pub fn measure(self, items: Range<u32>, position: impl Fn(u32) -> u32, take: impl Fn(u32, u64)) {
        const TEAMS: u32 = warp::LANES / TEAM;
        let (lane, warps) = (warp::lane_id(), block_dim_x() / warp::LANES);
        let dealt = (lane / TEAMS * warps + warp::warp_id()) * TEAMS + lane % TEAMS;
        let count = items.end - items.start;
        for start in stepping(0, count, block_dim_x()) {
            let (item, exists) = (items.start.wrapping_add(start + dealt), start + dealt < count);
            let position = if exists { position(item) } else { NOWHERE };
            let row = if position == NOWHERE { Row::ABSENT } else { self.source.row(self.number, position) };
            row.prefetch_if_short(self.source.format().bytes());
            let (mut waiting, mut own) = (warp::ballot(row.is_present()), NO_KEY);
            while waiting != 0 {
                let first = waiting.trailing_zeros() / TEAMS * TEAMS;
                waiting &= !(((1 << TEAMS) - 1) << first);
                let shared = row.of_lane(first + lane / TEAM, self.source.has_origins());
                let score = warp::shuffle(self.team_score(shared), lane % TEAMS * TEAM);
                if lane / TEAMS * TEAMS == first {
                    own = key(score, position);
                }
            }
            if exists {
                take(item, own);
            }
        }
    }
}
