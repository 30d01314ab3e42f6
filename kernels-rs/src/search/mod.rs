//! Distances, selection and the tensor-core screen, on which every search is built.

pub mod best;
pub mod bits;
pub mod distance;
mod estimate;
pub mod group;
pub mod id_set;
pub mod job;
pub mod key;
pub mod output;
pub mod pick;
pub mod rows;
pub mod scales;
pub mod scan;
pub mod screen;
pub mod source;
pub mod subsets;
pub mod top_k;
pub mod transfer;
pub mod wanted;

use screen::{centre, nearest, products, tiles};

crate::kernels! {
    module "select" for "sm_80";
    TOP_K: top_k(top_k::TopK) = top_k::top_k, threads 256, blocks 4;
    CENTRE: find_centre(centre::Centre) = centre::centre, threads 1024, blocks 1;
    NEAREST: pick_nearest(nearest::Nearest) = nearest::nearest, threads 256, blocks 6;
}

pub mod matrix {
    crate::searchers! {
        module "matrix" of super::source::Slice;
        scan_rows merge_rows rank_rows pack_rows finish_rows
    }
}

pub mod grouping {
    use super::group;

    crate::kernels! {
        module "group" for "sm_80";
        COUNT: group_count(group::Grouping) = group::count, threads 256, blocks 4;
        SUM: group_sum(group::Grouping) = group::sum, threads 256, blocks 4;
        FEW: group_few(group::Grouping) = group::few, threads 256, blocks 6;
        STARTS: group_starts(group::Order) = group::starts, threads 1024, blocks 1;
        ORDER: group_order(group::Order) = group::order, threads 256, blocks 4;
    }
}

pub mod baseline {
    use super::{products, tiles};

    crate::kernels! {
        module "tiles" for "sm_80";
        TILES: tiles_mma(tiles::Tiles) = tiles::tiles::<products::WarpProduct>, threads 256, blocks 1;
    }
}

pub mod hopper {
    use super::screen::resident;
    use super::{products, tiles};

    crate::kernels! {
        module "tiles_hopper" for "sm_90a";
        TILES: tiles_wgmma(tiles::Tiles) = tiles::tiles::<products::WarpgroupProduct>, threads 256, blocks 1;
        RESIDENT: tiles_resident(tiles::Tiles) = resident::resident, threads 384, blocks 1;
    }
}

/// The nearest of a few rows for each of very many queries.
pub mod assign_hopper {
    use super::screen::assign::{self, Assign, operands};

    crate::kernels! {
        module "assign_hopper" for "sm_90a";
        LAY_OUT: assign_lay_out(Assign) = operands::lay_out, threads 128, blocks 4;
        SHORT: assign_short(Assign) = assign::assign::<2, 8>, threads 512, blocks 1;
        LONG: assign_long(Assign) = assign::assign::<6, 4>, threads 384, blocks 1;
    }
}

pub mod l1 {
    use super::{products, tiles};

    crate::kernels! {
        module "tiles_l1" for "sm_80";
        TILES: tiles_l1(tiles::Tiles) = tiles::tiles::<products::AbsoluteDifferences>, threads 256, blocks 1;
    }
}

/// The search of a matrix that is screened as bytes.
pub mod bytes {
    use super::screen::bytes::OfBytes;
    use super::screen::{finish, pack, products, tiles};
    use super::source::Slice;

    crate::kernels! {
        module "bytes" for "sm_80";
        PACK: pack_bytes(pack::Pack<Slice>) = pack::pack::<_, true>, threads 128, blocks 6;
        TILES: tiles_mma_bytes(tiles::Tiles) = tiles::tiles::<products::ByWarps<OfBytes>>, threads 256, blocks 1;
        FINISH: finish_bytes(finish::Attempt) = finish::attempt, threads 128, blocks 4;
    }
}

pub mod bytes_hopper {
    use super::screen::bytes::OfBytes;
    use super::{products, tiles};

    crate::kernels! {
        module "bytes_hopper" for "sm_90a";
        TILES: tiles_wgmma_bytes(tiles::Tiles) = tiles::tiles::<products::ByWarpgroups<OfBytes>>, threads 256, blocks 1;
    }
}

/// The search of a matrix of packed bits.
pub mod hamming {
    use super::scan;
    use super::screen::bits::{self, OfBits};
    use super::screen::{finish, pack, products, tiles};
    use super::source::Slice;

    crate::kernels! {
        module "hamming" for "sm_80";
        SCAN: scan_bits(scan::Scan<Slice>) = scan::scan::<_, true>, threads 256, blocks 3;
        PACK: pack_bits(pack::Pack<Slice>) = bits::pack, threads 128, blocks 8;
        TILES: tiles_mma_bits(tiles::Tiles) = tiles::tiles::<products::ByWarps<OfBits>>, threads 256, blocks 1;
        FINISH: finish_bits(finish::Finish<Slice>) = finish::finish::<_, true>, threads 128, blocks 4;
    }

    #[cfg(not(target_arch = "nvptx64"))]
    pub static SEARCHERS: super::job::Searchers<Slice> = super::job::Searchers {
        scan: &SCAN,
        merge: &super::matrix::MERGE,
        rank: &super::matrix::RANK,
        pack: &PACK,
        finish: &FINISH,
    };
}

pub mod hamming_hopper {
    use super::screen::bits::OfBits;
    use super::{products, tiles};

    crate::kernels! {
        module "hamming_hopper" for "sm_90a";
        TILES: tiles_wgmma_bits(tiles::Tiles) = tiles::tiles::<products::ByWarpgroups<OfBits>>, threads 256, blocks 1;
    }
}
