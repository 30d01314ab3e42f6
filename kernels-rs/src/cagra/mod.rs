//! The graph index: building its links and its codes, and walking them.

pub mod beam;
pub mod blend;
pub mod doubt;
pub mod fingerprint;
pub mod grid;
pub mod link;
mod list;
pub mod prune;
pub mod reach;
pub mod scorer;
pub mod sketch;
pub mod sketched;
pub mod spread;
pub mod starts;
pub mod task;
pub mod touch;
pub mod walk;

use scorer::{Bits, Coded, Exact};

/// How many of `0..count` are `before`; those come first.
fn partition_point(count: u32, before: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low + (high - low) / 2;
        if before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

crate::kernels! {
    module "cagra_search" for "sm_80";
    NEAREST_ENTRIES: nearest_entries(starts::Nearest) = starts::nearest, threads 256, blocks 3;
    /// For short codes: a team has several rows in flight.
    WALK_SHORT: walk_short(walk::Walk) = walk::walk::<Coded<4, 3, 2>>, threads 896, blocks 1;
    /// For long codes: a team has a whole row in flight.
    WALK_LONG: walk_long(walk::Walk) = walk::walk::<Coded<8, 1, 8>>, threads 768, blocks 1;
    WALK_EXACT: walk_exact(walk::Walk) = walk::walk::<Exact>, threads 512, blocks 1;
    WALK_BITS: walk_bits(walk::Walk) = walk::walk::<Bits>, threads 640, blocks 1;
    /// For long rows that have a sketch.
    WALK_SKETCH: walk_sketch(sketched::Sketched) = sketched::walk, threads 768, blocks 1;
}

pub mod build {
    use super::{blend, fingerprint, grid, link, prune, reach, sketch, touch};

    crate::kernels! {
        module "cagra_build" for "sm_80";
        RANGES: grid_ranges(grid::Scaled) = grid::ranges, threads 256, blocks 4;
        ENCODE: grid_encode(grid::Encode) = grid::encode, threads 256, blocks 4;
        SKETCH: sketch_rows(sketch::Encode) = sketch::encode, threads 256, blocks 4;
        FINGERPRINT: fingerprint_rows(fingerprint::Fingerprint) = fingerprint::fingerprint, threads 256, blocks 4;
        BLEND: blend_neighbors(blend::Blend) = blend::blend, threads 128, blocks 4;
        RENUMBER: renumber_links(blend::Renumber) = blend::renumber, threads 256, blocks 4;
        PRUNE: prune_links(prune::Prune) = prune::prune, threads 128, blocks 12;
        TOUCH: touch_rows(touch::Touch) = touch::touch, threads 256, blocks 4;
        OFFER: offer_links(link::Link) = link::offer, threads 256, blocks 4;
        ACCEPT: accept_links(link::Link) = link::accept, threads 256, blocks 4;
        REACH: reach_rows(reach::Reach) = reach::reach, threads 256, blocks 4;
    }
}
