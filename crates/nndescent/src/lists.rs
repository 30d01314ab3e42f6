//! The graph as it grows, and the steps that each back end takes on it.

use warpnear_core::internal::Buffer;
use warpnear_kernels::nndescent::Terms;
use warpnear_kernels::nndescent::rules::{FORWARD, INBOX, hash};
use warpnear_tensor::{Device, Matrix, MatrixView, Result};

use crate::cells::Cells;

/// The finite rows, sorted by cell. A row's place in that order is its *slot*.
pub(crate) struct Layout {
    pub count: usize,
    /// The row in each slot.
    pub order: Buffer<u32>,
    /// Each row's slot, or `u32::MAX`.
    pub slots: Buffer<u32>,
    /// Each cell's first slot, and its size.
    pub starts: Buffer<u32>,
    pub sizes: Buffer<u32>,
}

impl Layout {
    /// The most rows of a cell that one visitor sees. It keeps a cell of identical rows from costing their square.
    pub fn most_visited(&self) -> u32 {
        (8 * self.count.div_ceil(self.sizes.len())).min(u32::MAX as usize) as u32
    }
}

/// The kernels' `NeighborLists` says what each array holds.
pub(crate) struct NeighborLists {
    pub layout: Layout,
    pub entries: Buffer<u64>,
    pub inboxes: Buffer<u64>,
    pub known: Buffer<u32>,
    pub terms: Buffer<Terms>,
    pub kept: usize,
    pub words: usize,
    pub salt: u32,
}

impl NeighborLists {
    /// Empty lists of `kept` entries. Their Bloom filters and limits are written by the first merge.
    pub fn new(layout: Layout, terms: Buffer<Terms>, kept: usize, seed: u64) -> Result<Self> {
        // About 20 bits for each entry, in whole sectors of the cache.
        let (device, count, words) = (terms.device(), layout.count, (kept * 5 / 8).next_multiple_of(8));
        Ok(Self {
            entries: Buffer::filled(device, count * kept, 0xff)?,
            inboxes: Buffer::filled(device, count * INBOX as usize, 0xff)?,
            known: Buffer::unwritten(device, count * words)?,
            salt: hash(seed as u32, (seed >> 32) as u32),
            layout,
            terms,
            kept,
            words,
        })
    }

    pub fn device(&self) -> &Device {
        self.terms.device()
    }

    /// Unwritten sets, wide enough for any that are sampled from these lists.
    pub fn room_for_sets(&self) -> Result<Sets> {
        let (count, width) = (self.layout.count, self.kept.min(FORWARD as usize) + 1 + INBOX as usize);
        let members = Buffer::unwritten(self.device(), count * width)?;
        Ok(Sets { members, sizes: Buffer::unwritten(self.device(), count)?, width })
    }
}

/// The rows that are joined around each slot, as in the kernels' `Sets`.
pub(crate) struct Sets {
    pub members: Buffer<u32>,
    pub sizes: Buffer<[u16; 2]>,
    pub width: usize,
}

/// What a merge did.
#[derive(Clone, Copy, Default)]
pub(crate) struct MergeCounts {
    /// The entries that came in.
    pub changes: u64,
    /// The lists that have fewer entries than are wanted.
    pub short: u64,
}

/// Which cells each of some rows visits.
#[derive(Clone, Copy)]
pub(crate) enum Visits<'a> {
    /// Every row visits its own cell, which this gives.
    Home(&'a Buffer<u32>),
    /// The rows from `first` on visit these cells, or none for −1. Residents are offered their visitors too.
    Away { first: usize, cells: MatrixView<'a, i64> },
}

/// A back end with its rows, their layout, and their terms.
pub(crate) type Prepared<'a> = (Box<dyn Steps + 'a>, Layout, Buffer<Terms>);

/// A back end, which holds the rows in the form that its joins read. A join leaves offers in the inboxes, and must
/// be followed by a merge.
pub(crate) trait Steps {
    /// Compares rows with the residents of the cells that they visit, or with the slots that `hosts` has for those.
    fn join_cells(
        &self,
        lists: &mut NeighborLists,
        visits: Visits<'_>,
        hosts: Option<&Matrix<i64>>,
    ) -> Result<()>;
    /// Nearly [`Cells::nearest`] for all rows, if the back end has a shortcut to that. Only [`Steps::join_cells`]
    /// may read it, from its second column on.
    fn rank_cells(
        &self,
        _: &mut NeighborLists,
        _: &Cells,
        _homes: &Buffer<u32>,
        _probes: usize,
    ) -> Result<Option<Matrix<i64>>> {
        Ok(None)
    }
    /// Compares the active rows of each set with all its rows.
    fn join_sets(&self, lists: &mut NeighborLists, sets: &Sets) -> Result<()>;
    /// Makes each row's set from its neighbours and reverse neighbours, with up to `active` new ones active.
    fn sample(&self, lists: &mut NeighborLists, active: u32) -> Result<Sets>;
    /// Empties the inboxes into the lists, and hashes the Bloom filters with the lists' salt. A list is short with fewer
    /// than `wanted` entries, which is not zero. With `renew`, every entry becomes new.
    fn merge(&self, lists: &mut NeighborLists, wanted: usize, renew: bool) -> Result<MergeCounts>;
    /// The first `width` entries, as row numbers, of the lists of the rows in `picks`, or of all.
    fn export(&self, lists: &NeighborLists, picks: Option<&Buffer<u32>>, width: usize)
    -> Result<Matrix<u32>>;
}
