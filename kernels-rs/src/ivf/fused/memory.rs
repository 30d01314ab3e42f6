//! What a block keeps in shared memory, and which of it is a thread's own.

use crate::search::distance::TEAM;
use crate::search::screen::bounds::Visitor;
use crate::search::screen::products::Piece;
use crate::search::screen::{STEP_PIECES, TILE_ROWS, Terms};
use crate::simt::Shared;
use crate::simt::math::opaque;
use crate::simt::thread::thread_idx_x;

/// The shared memory of a block whose work has at most this many tiles.
pub fn shared_bytes(tiles: u32) -> u32 {
    let line = 2 * size_of::<Terms>() + size_of::<Visitor>() + 3 * size_of::<u32>();
    16 * 3 * STEP_PIECES + TILE_ROWS * (line as u32 + 8 * tiles)
}

/// One step. A second buffer would spare a barrier, but take the cache that PQ's codebooks need.
pub fn rows() -> Shared<Piece> {
    Shared::base()
}

/// Queries of up to two steps are copied only once.
pub fn queries(step: u32) -> Shared<Piece> {
    rows().offset((1 + step % 2) * STEP_PIECES)
}

/// Some warps write a tile's terms while others still read those of the one before.
pub fn terms(tile: u32) -> Shared<Terms> {
    rows().offset(3 * STEP_PIECES).cast().offset(tile % 2 * TILE_ROWS)
}

pub fn visitors() -> Shared<Visitor> {
    terms(0).offset(2 * TILE_ROWS).cast()
}

/// The first piece of each line's query.
pub fn query_pieces() -> Shared<u32> {
    visitors().offset(TILE_ROWS).cast()
}

/// What each line's row is multiplied by, which differs only under cosine.
pub fn row_scales() -> Shared<f32> {
    query_pieces().offset(TILE_ROWS).cast()
}

/// The bias of each line's row for having no direction, under cosine.
pub fn extra_biases() -> Shared<f32> {
    row_scales().offset(TILE_ROWS)
}

/// Where each line's row is. The centre stands in for an absent row, whose terms rule it out.
pub fn addresses(tile: u32) -> Shared<u64> {
    extra_biases().offset(TILE_ROWS).cast().offset(tile * TILE_ROWS)
}

/// This thread's number in its team.
pub fn member() -> u32 {
    thread_idx_x() % TEAM
}

/// The first of the team's four lines.
pub fn first_line() -> u32 {
    thread_idx_x() / TEAM * 4
}

/// The line whose terms this thread works out; two members have each. Hidden from the compiler, which would
/// else keep every address that follows from it in a register.
pub fn own_line() -> u32 {
    let thread = opaque(thread_idx_x());
    thread / TEAM * 4 + thread % 4
}
