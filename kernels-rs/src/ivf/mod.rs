//! Inverted lists: appending to them, and searching them through the kernels of `tensor`.

pub mod append;
pub mod change;
pub mod cutoff;
pub mod doubt;
pub mod fused;
pub mod pages;
pub mod probed;
pub mod ranks;
pub mod read;
pub mod rerank;

crate::kernels! {
    module "ivf" for "sm_80";
    EXTEND: ivf_extend(append::Append) = append::extend, threads 1024, blocks 1;
    PLACE: ivf_place(append::Append) = append::place, threads 256, blocks 4;
    SCATTER: ivf_scatter(append::Scatter) = append::scatter, threads 256, blocks 4;
    READ_CODES: ivf_read_codes(read::Read) = read::codes, threads 256, blocks 4;
    READ_IDS: ivf_read_ids(read::Read) = read::ids, threads 256, blocks 4;
    ENUMERATE: ivf_enumerate(read::Enumerate) = read::enumerate, threads 256, blocks 4;
    ADD_ORIGINS: ivf_add_origins(read::AddOrigins) = read::add_origins, threads 256, blocks 4;
    MARK: ivf_mark(change::Mark) = change::mark, threads 256, blocks 4;
    SHIFT: ivf_shift(change::Shift) = change::shift, threads 256, blocks 4;
    SPANS: ivf_spans(probed::Spans) = probed::spans, threads 256, blocks 4;
    RANK: ivf_rank(ranks::Rank) = ranks::rank, threads 256, blocks 4;
    CUT: ivf_cut(fused::works::Cut) = fused::works::cut, threads 256, blocks 4;
    DOUBT: ivf_doubt(doubt::Doubt) = doubt::doubt, threads 256, blocks 4;
    INVERT: ivf_invert(probed::Invert) = probed::invert, threads 256, blocks 4;
}

pub mod flat {
    crate::searchers! {
        module "ivf_flat" of super::probed::Probed<crate::search::rows::Plain>;
        scan_flat merge_flat rank_flat pack_flat finish_flat
    }

    pub mod hopper {
        use crate::ivf::fused::{Fused, fused};

        crate::kernels! {
            module "ivf_flat_hopper" for "sm_90a";
            FUSED: fused_flat(Fused<crate::search::rows::Plain>) = fused, threads 256, blocks 2;
        }
    }
}

pub mod coded {
    crate::searchers! {
        module "ivf_coded" of super::probed::Probed<crate::quant::codecs::Decoder>;
        scan_coded merge_coded rank_coded pack_coded finish_coded
    }

    pub mod hopper {
        use crate::ivf::fused::{Fused, fused};

        crate::kernels! {
            module "ivf_coded_hopper" for "sm_90a";
            FUSED: fused_coded(Fused<crate::quant::codecs::Decoder>) = fused, threads 256, blocks 2;
        }
    }
}

pub mod rabitq {
    crate::searchers! {
        module "ivf_rabitq" of super::probed::Probed<crate::quant::rabitq::Planes>;
        scan_planes merge_planes rank_planes pack_planes finish_planes
    }

    pub mod hopper {
        use crate::ivf::fused::{Fused, fused};

        crate::kernels! {
            module "ivf_rabitq_hopper" for "sm_90a";
            FUSED: fused_planes(Fused<crate::quant::rabitq::Planes>) = fused, threads 256, blocks 2;
        }
    }
}
