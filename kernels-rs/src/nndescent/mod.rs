//! NN-Descent. Rows are numbered by *slot*: their place once the finite ones are sorted by cell.
//!
//! A round is four launches. [`sample`] chooses a set of rows around each row, [`join`] compares those with
//! each other and offers good pairs to their inboxes, and [`merge`] moves the inboxes into the lists.

pub mod join;
pub mod merge;
pub mod offers;
pub mod others;
pub mod pack;
pub mod products;
pub mod ranking;
pub mod results;
pub mod rules;
pub mod sample;
pub mod unite;
pub mod visits;

use bytemuck::{Pod, Zeroable};

use crate::simt::Global;

crate::kernels! {
    module "descent" for "sm_80";
    PACK: descent_pack(pack::Pack) = pack::pack, threads 256, blocks 4;
    LABEL: descent_label(visits::Label) = visits::label, threads 256, blocks 4;
    REVERSE: descent_reverse(NeighborLists) = sample::reverse, threads 256, blocks 6;
    SAMPLE: descent_sample(sample::Sample) = sample::sample, threads 256, blocks 6;
    MERGE: descent_merge(merge::Merge) = merge::merge, threads 256, blocks 6;
    EXPORT: descent_export(results::Export) = results::export, threads 256, blocks 4;
    OTHERS: descent_others(others::Others) = others::others, threads 256, blocks 4;
    FINISH: descent_finish(results::Finish) = results::finish::<false>, threads 128, blocks 5;
    UNITE: descent_unite(unite::Unite) = unite::unite, threads 64, blocks 16;
    PACK_BITS: descent_pack_bits(pack::Pack) = pack::pack_bits, threads 256, blocks 4;
    FINISH_BITS: descent_finish_bits(results::Finish) = results::finish::<true>, threads 128, blocks 5;
}

pub mod joins {
    use super::join::{Join, join};
    use super::products::{BitProducts, ByteGaps, ByteProducts, FloatGaps, HalfGaps, HalfProducts};

    crate::kernels! {
        module "joins" for "sm_80";
        DOT_BYTES: join_mma_i8(Join) = join::<ByteProducts>, threads 128, blocks 4;
        DOT_HALVES: join_mma_f16(Join) = join::<HalfProducts>, threads 128, blocks 4;
        L1_BYTES: join_l1_u8(Join) = join::<ByteGaps>, threads 128, blocks 4;
        L1_HALVES: join_l1_f16(Join) = join::<HalfGaps>, threads 128, blocks 3;
        FLOATS: join_f32(Join) = join::<FloatGaps>, threads 128, blocks 3;
        BITS: join_mma_bits(Join) = join::<BitProducts>, threads 128, blocks 4;
    }
}

/// What a join must know of a row, besides its values.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Terms {
    /// Part of each score that the row is in.
    pub bias: f32,
    /// Only scores below this can enter the row's list.
    pub limit: f32,
}

/// The graph as it grows. Each array has a part for each slot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NeighborLists {
    /// `kept` entries, best first.
    pub entries: Global<u64>,
    /// [`rules::INBOX`] keys. They are offers during a join, and reverse neighbours during sampling.
    pub inboxes: Global<u64>,
    /// A Bloom filter of the list's rows and its owner.
    pub known: Global<u32>,
    pub terms: Global<Terms>,
    pub count: u32,
    pub kept: u32,
    /// The words of a Bloom filter.
    pub words: u32,
    /// Changes with each merge, so that no two rows keep colliding.
    pub salt: u32,
}

impl NeighborLists {
    fn list(&self, slot: u32) -> Global<u64> {
        self.entries.offset(u64::from(slot) * u64::from(self.kept))
    }

    fn inbox(&self, slot: u32) -> Global<u64> {
        self.inboxes.offset(u64::from(slot) * u64::from(rules::INBOX))
    }

    fn bloom(&self, slot: u32) -> Global<u32> {
        self.known.offset(u64::from(slot) * u64::from(self.words))
    }
}

/// The rows that are joined around each slot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sets {
    /// `width` slots for each, active ones first. Any may be `NOWHERE`.
    pub members: Global<u32>,
    /// How many of each are active, and how many are in use.
    pub sizes: Global<[u16; 2]>,
    pub width: u32,
}

impl Sets {
    pub const NONE: Self = Self { members: Global::NULL, sizes: Global::NULL, width: 0 };

    fn set(&self, slot: u32) -> Global<u32> {
        self.members.offset(u64::from(slot) * u64::from(self.width))
    }
}
