//! The search for batches. Tensor cores only rule rows out; every result is then measured in f32.
//!
//! 1. [`pack`] centres queries and rows, and stores each as a unit vector of halves with its [`Terms`];
//!    or as [`bytes`] or [`bits`].
//! 2. [`tiles`] multiplies them. For each query and group of rows it keeps an [`Entry`]: the two least lower
//!    bounds on a score, with every rounding error allowed for.
//! 3. [`finish`] measures the k most promising rows, and then all whose bound is within the k-th score.

pub mod assign;
pub mod bits;
pub mod bounds;
pub mod bytes;
pub mod centre;
pub mod deal;
mod entries;
pub mod finish;
pub mod nearest;
pub mod pack;
pub mod products;
pub mod resident;
mod shortlist;
pub mod tiles;
pub mod unit;

use bytemuck::{Pod, Zeroable};

use super::distance::Metric;

/// The rows in a tile. Packed rows come in whole tiles.
pub const TILE_ROWS: u32 = 128;

/// The bias of a row that is absent or not finite, and so never found.
pub const NEVER: f32 = 1e38;

/// The bias of a row that is too large or small to bound, and so always measured.
pub const ALWAYS: f32 = -1e37;

/// With `a` and `r` a centred query and row, and `u` their unit vectors' product, a score is at least
/// `a.bias + r.bias − weight × a.norm × r.norm × (u + slack)`.
///
/// Under the inner product the query is not centred. Under L1 a score is at least `a.bias + r.bias` plus the distance between the packed vectors.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Terms {
    pub norm: f32,
    pub bias: f32,
}

/// The least two bounds in a group of rows, without the query's bias.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Entry {
    /// Its low bits are replaced by the row's number in the group.
    pub least: f32,
    pub second: f32,
}

/// Covers the bits that an entry gives up, and the rounding of a few f32 sums, relative to their terms.
pub const ENTRY_ERROR: f32 = 1.0 / (1 << 15) as f32;

/// The factor of the product in a score.
pub fn weight(metric: Metric) -> f32 {
    if matches!(metric, Metric::L2 | Metric::Euclidean) { 2.0 } else { 1.0 }
}

/// The most that the product of two packed unit vectors can be off by: 2⁻¹¹ for each half's rounding, and
/// the truncations of a tensor core's sum.
pub fn slack(dim: u32) -> f32 {
    1.0 / 1024.0 + 2.0 * ENTRY_ERROR + dim as f32 / (1 << 25) as f32
}

/// The halves in a packed row: whole steps of a tensor core.
pub fn packed_dim(dim: u32) -> u32 {
    dim.next_multiple_of(16)
}

/// The 16-byte pieces of one step: 64 columns of a tile.
pub const STEP_PIECES: u32 = 8 * TILE_ROWS;

/// The steps in a tile. The last may be partly unused.
pub fn steps(dim: u32) -> u32 {
    dim.div_ceil(64)
}

/// A packed row's first piece. Rows are stored by tile, step and row, so a step's addresses have fixed gaps.
pub fn first_piece(row: u32, steps: u32) -> u64 {
    u64::from(row / TILE_ROWS) * u64::from(steps * STEP_PIECES) + u64::from(row % TILE_ROWS * 8)
}
