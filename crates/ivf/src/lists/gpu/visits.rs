//! The lists that a batch of queries probes and, where those are screened, the visits to each.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::ivf::bands::Band;
use warpnear_kernels::ivf::cutoff::Cutoff;
use warpnear_kernels::ivf::probed::{Grain, Probes, Spans};
use warpnear_kernels::ivf::visits::{Inversion, Invert, VisitCounts};
use warpnear_kernels::ivf::works::{Cut, WorkSize};
use warpnear_kernels::ivf::{CUT, INVERT, SPANS};
use warpnear_kernels::search::screen::tiles::{Visit, Work};
use warpnear_kernels::search::screen::{TILE_ROWS, Terms};
use warpnear_kernels::simt::Global;
use warpnear_search::Neighbors;
use warpnear_tensor::Result;

use super::extent::Extent;

/// The running totals of tiles, works and visits, and a word that aligns what follows.
const TOTALS: usize = 4;

pub(super) struct Probing<'a> {
    extent: Extent<'a>,
    pub probes: Probes,
    pub counted: VisitCounts,
    lists: Buffer<u32>,
    /// Each query's starts; and for a screen each probe's place, each query's first tile and each party's first visit.
    _written: Buffer<u32>,
    pub first_visits: Global<u32>,
    /// For a screen: the totals, terms of zero for each query, and the size of each party. One fill clears them all.
    zeroed: Buffer<u32>,
}

/// What a screen's buffers are sized by.
pub(super) struct Counts {
    /// The visits of each party.
    pub parties: Vec<u32>,
    /// The tiles that visits read, and the tiles of positions that their entries need.
    pub tiles: usize,
    pub entry_tiles: usize,
    /// How many visits the average tile of a visited list has.
    pub mean: usize,
}

/// Each query's nearest lists, before any are cut off.
#[derive(Clone, Copy)]
struct Choice {
    lists: Global<u32>,
    stride: u32,
    distances: Global<f32>,
    cutoff: Cutoff,
    band: Band,
}

impl Counts {
    pub fn visits(&self) -> usize {
        self.parties.iter().map(|&count| count as usize).sum()
    }
}

impl<'a> Probing<'a> {
    /// From the nearest lists of this many queries, and their distances, which are unwritten if they are `given`. A batch with a `grain` is screened.
    pub fn new(
        extent: Extent<'a>,
        queries: usize,
        (lists, own_distances): (Buffer<u32>, Buffer<f32>),
        given: Option<&Neighbors>,
        grain: Option<Grain>,
    ) -> Result<Self> {
        let (cutoff, band) = (extent.scope.cutoff, Band::ALL);
        let own =
            Choice { lists: lists.global(), stride: 1, distances: own_distances.global(), cutoff, band };
        // An id's low word is its list, or `NOWHERE`.
        let choice = given.map_or(own, |Neighbors { ids, distances, .. }| Choice {
            lists: ids.view().global().cast(),
            stride: 2,
            distances: distances.view().global(),
            ..own
        });
        Self::of(extent, queries, lists, choice, grain)
    }

    /// The same probes, but for those outside a band.
    pub fn within(&self, band: Band) -> Result<Self> {
        let Probes { lists, count, queries, grain, .. } = self.probes;
        let choice = Choice { lists, stride: 1, distances: Global::NULL, cutoff: Cutoff::after(count), band };
        let lists = Buffer::unwritten(self.lists.device(), self.items())?;
        Self::of(self.extent, queries as usize, lists, choice, Some(grain))
    }

    fn of(
        extent: Extent<'a>,
        queries: usize,
        lists: Buffer<u32>,
        choice: Choice,
        grain: Option<Grain>,
    ) -> Result<Self> {
        let (device, items) = (&extent.model.device, lists.len());
        let parties = grain.map_or(0, |grain| grain.parties_per_list() as usize * extent.model.lists());
        let written =
            Buffer::unwritten(device, (items + queries) * (1 + usize::from(grain.is_some())) + parties)?;
        let zeroed = Buffer::filled(device, grain.map_or(0, |_| TOTALS + 2 * queries + parties), 0)?;
        let probes = Probes {
            lists: lists.global(),
            starts: written.global(),
            count: extent.scope.probes as u32,
            queries: queries as u32,
            grain: grain.unwrap_or_default(),
        };
        let places = written.global().offset((items + queries) as u64);
        let counted = VisitCounts {
            sizes: grain.map_or(Global::NULL, |_| zeroed.global().offset((TOTALS + 2 * queries) as u64)),
            places,
            tiles: zeroed.global(),
            first_tiles: places.offset(items as u64),
        };
        let (Choice { lists: given, stride: given_stride, distances, cutoff, band }, lengths) =
            (choice, extent.lists.pages().lengths);
        let job = Spans { probes, given, given_stride, band, lengths, distances, cutoff, counted };
        // SAFETY: every probe is a list or none, and the other buffers are sized for the queries and the parties.
        unsafe { device.launch(&SPANS, Launch::covering(32 * queries), &job)? };
        let first_visits = counted.first_tiles.offset(queries as u64);
        Ok(Self { extent, probes, counted, lists, _written: written, first_visits, zeroed })
    }

    /// The probes of all queries, cut off or not.
    pub fn items(&self) -> usize {
        self.lists.len()
    }

    fn parties(&self) -> usize {
        self.probes.grain.parties_per_list() as usize * self.extent.model.lists()
    }

    /// For queries that have no part of their own in the bounds.
    pub fn no_terms(&self) -> Global<Terms> {
        self.zeroed.global().offset(TOTALS as u64).cast()
    }

    /// How many works and visits there are, once they are [cut](Self::cut).
    pub fn totals(&self) -> [Global<u32>; 2] {
        [1u32, 2].map(|total| self.zeroed.global().offset(total))
    }

    /// Each query's entries start where a spread tile could.
    pub fn entry_tiles(&self, tiles: usize, near_tiles: usize) -> usize {
        tiles + (self.probes.grain.spread(0) - 1) as usize * (near_tiles + self.probes.queries as usize)
    }

    /// No fewer than [`Counts::entry_tiles`], without a wait.
    pub fn most_entry_tiles(&self) -> usize {
        let (queries, near) = (self.probes.queries as usize, self.probes.grain.near_probes as usize);
        let tiles = self.extent.most_positions() / TILE_ROWS as usize;
        self.entry_tiles(queries * tiles, queries * tiles.min(near * self.extent.lists.census.most_tiles))
    }

    /// Waits for the card.
    pub fn count(&self) -> Result<Counts> {
        let words = self.zeroed.len();
        self.zeroed.read(words - self.parties()..words).map(|parties| self.counts_of(parties))
    }

    /// For parties of these sizes.
    pub fn counts_of(&self, parties: Vec<u32>) -> Counts {
        let per_list = self.probes.grain.parties_per_list() as usize;
        let (mut tiles, mut near_tiles, mut visited) = (0, 0, 0);
        for (length, counts) in self.extent.lists.census.lengths.iter().zip(parties.chunks_exact(per_list)) {
            let (own, count) = (length.div_ceil(TILE_ROWS) as usize, counts.iter().sum::<u32>() as usize);
            tiles += own * count;
            near_tiles += own * counts[0] as usize;
            visited += own * count.min(1);
        }
        Counts {
            parties,
            tiles,
            entry_tiles: self.entry_tiles(tiles, near_tiles),
            mean: tiles / visited.max(1),
        }
    }

    /// How many works of this size the visits make, if they were counted, and otherwise no fewer.
    fn works(&self, size: WorkSize, counts: Option<&Counts>) -> usize {
        let (census, grain) = (&self.extent.lists.census, self.probes.grain);
        let Some(counts) = counts else {
            let tiles = self.probes.queries as usize * (self.extent.most_positions() / TILE_ROWS as usize);
            return tiles
                .min(grain.parties_per_list() as usize * census.tiles + tiles / size.visits as usize);
        };
        let works_of = |(party, &count): (usize, &u32)| {
            let [runs, batches] =
                size.runs_and_batches(census.lengths[grain.list_and_group(party as u32).0 as usize], count);
            runs as usize * batches as usize
        };
        counts.parties.iter().enumerate().filter(|(_, count)| **count > 0).map(works_of).sum()
    }

    /// Queues the cutting of the visits into works, which also writes `first_visits`. It is done at most once.
    pub fn cut(&self, size: WorkSize, counts: Option<&Counts>) -> Result<Buffer<Work>> {
        let works = Buffer::unwritten(self.lists.device(), self.works(size, counts))?;
        let job = Cut {
            parties: self.parties() as u32,
            grain: self.probes.grain,
            size,
            lengths: self.extent.lists.pages().lengths,
            visits: self.counted.sizes,
            totals: self.totals()[0],
            first_visits: self.first_visits,
            works: works.global(),
        };
        // SAFETY: there is room for as many works as the kernel cuts.
        unsafe { works.device().launch(&CUT, Launch::covering(32 * self.parties()), &job)? };
        Ok(works)
    }

    /// Queues the listing of the visits.
    ///
    /// # Safety
    ///
    /// `first_visits` must lay the parties end to end, in any order.
    pub unsafe fn invert(&self, first_visits: Global<u32>) -> Result<Buffer<Visit>> {
        let visits = Buffer::unwritten(self.lists.device(), self.items())?;
        let inversion = Inversion { probes: self.probes, counted: self.counted, first_visits };
        let job = Invert { inversion, visits: visits.global() };
        // SAFETY: each probe then has a place of its own.
        unsafe { visits.device().launch(&INVERT, Launch::covering(self.items()), &job)? };
        Ok(visits)
    }
}
