//! Inverted lists: appending to them, and searching them through the kernels of `tensor`.

pub mod append;
pub mod bands;
pub mod bytes;
pub mod change;
pub mod cutoff;
pub mod doubt;
pub mod fused;
pub mod pages;
pub mod probed;
pub mod ranks;
pub mod read;
pub mod rerank;
pub mod visits;
pub mod works;

crate::kernels! {
    module "ivf" for "sm_80";
    EXTEND: ivf_extend(append::Append) = append::extend, threads 1024, blocks 1;
    PLACE: ivf_place(append::Append) = append::place, threads 256, blocks 4;
    SCATTER: ivf_scatter(append::Scatter) = append::scatter, threads 256, blocks 4;
    READ_CODES: ivf_read_codes(read::Read) = read::codes, threads 256, blocks 4;
    READ_IDS: ivf_read_ids(read::Read) = read::ids, threads 256, blocks 4;
    ENUMERATE: ivf_enumerate(read::Enumerate) = read::enumerate, threads 256, blocks 4;
    JOIN: ivf_join(read::Join) = read::join, threads 256, blocks 4;
    ADD_ORIGINS: ivf_add_origins(read::AddOrigins) = read::add_origins, threads 256, blocks 4;
    MARK: ivf_mark(change::Mark) = change::mark, threads 256, blocks 4;
    SHIFT: ivf_shift(change::Shift) = change::shift, threads 256, blocks 4;
    SPANS: ivf_spans(probed::Spans) = probed::spans, threads 256, blocks 4;
    LIFT: ivf_lift(bands::Lift) = bands::lift, threads 256, blocks 4;
    RANK: ivf_rank(ranks::Rank) = ranks::rank, threads 256, blocks 4;
    CUT: ivf_cut(works::Cut) = works::cut, threads 256, blocks 4;
    DOUBT: ivf_doubt(doubt::Doubt) = doubt::doubt, threads 256, blocks 4;
    INVERT: ivf_invert(visits::Invert) = visits::invert, threads 256, blocks 4;
}

pub mod of_bytes {
    use super::bytes::{Screen, prepare, screen, screen_in_turns};
    use crate::quant::bytes::{Codewords, Levels};
    use crate::quant::rabitq::Planes;

    crate::kernels! {
        module "ivf_bytes" for "sm_80";
        PREPARE: prepare_visits(prepare::Prepare) = prepare::prepare::<false, false>, threads 256, blocks 2;
        /// For queries of f32 that can be loaded by the quad.
        PREPARE_FLOATS: prepare_floats(prepare::Prepare) = prepare::prepare::<true, false>, threads 256, blocks 2;
        /// The same, where every step is 1 and every middle 0.
        PREPARE_EVEN: prepare_even(prepare::Prepare) = prepare::prepare::<true, true>, threads 256, blocks 4;
        LEVELS: screen_levels(Screen<Levels>) = screen::<_, 4>, threads 128, blocks 4;
        CODEWORDS: screen_codewords(Screen<Codewords>) = screen_in_turns::<_, 4>, threads 640, blocks 1;
        PLANES: screen_planes(Screen<Planes>) = screen::<_, 4>, threads 128, blocks 5;
        /// The same with half a pass, for lists that have few visits.
        FEW_LEVELS: screen_few_levels(Screen<Levels>) = screen::<_, 2>, threads 128, blocks 5;
        FEW_CODEWORDS: screen_few_codewords(Screen<Codewords>) = screen_in_turns::<_, 2>, threads 768, blocks 1;
        FEW_PLANES: screen_few_planes(Screen<Planes>) = screen::<_, 2>, threads 128, blocks 6;
    }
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
