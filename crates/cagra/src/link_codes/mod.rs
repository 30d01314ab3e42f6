//! A short code for each link, from which a CPU estimates the scores of all of a row's neighbours in one read.
//!
//! A link leads from a row's 8-bit codes `c` to `c + r`. Its code `y` has the signs of the first values of `r`, once that
//! is rotated at random, and `s y` with `s = ‖r‖² / ⟨r, y⟩` stands for `r` without bias, as in RaBitQ. Where x·x has the
//! weight `w` in a score, the neighbour's is that of the row plus `w (‖r‖² + 2s ⟨y, c⟩) − 2s ⟨y, q⟩`.
//!
//! The estimates only choose which rows a walk measures. All of it follows from the links, the 8-bit codes and the seed, so
//! no file holds it.

mod blocks;
mod encode;
mod estimate;
mod layout;
mod rotation;

use rayon::prelude::*;
use warpnear_search::internal::Table;
use warpnear_search::internal::cpu::isa::{BLOCK_ROWS, Isa};
use warpnear_tensor::Result;

pub(crate) use self::blocks::Block;
use self::blocks::{Blocks, Line, Run};
use self::encode::Encoder;
pub(crate) use self::estimate::Estimator;
pub(crate) use self::layout::Layout;
use self::rotation::{Rotated, Rotation, Turned};
use crate::codes::Codes;

/// The fewest rows that are worth a thread.
const LEAST_SHARE: usize = 64;

pub(crate) struct LinkCodes {
    rotation: Rotation,
    /// The blocks of each row in turn.
    blocks: Blocks,
    blocks_per_row: usize,
    rows: usize,
    hub: Hub,
}

/// A point amid the entries, with a link to each.
struct Hub {
    codes: Vec<u32>,
    blocks: Blocks,
    entries: Vec<u32>,
    /// Every walk reads some of these, so they lie together.
    entry_codes: Table<u32>,
}

/// The parts of a graph in host memory that link codes follow from.
#[derive(Clone, Copy)]
struct Source<'a> {
    rows: usize,
    links: &'a Table<u32>,
    codes: &'a Codes,
    entries: &'a [u32],
}

/// Link codes as a walk uses them.
#[derive(Clone, Copy)]
pub(crate) struct Screen<'a> {
    pub codes: &'a LinkCodes,
    /// How many of the beam's first rows are results. The others only lead to those, so less care is taken to find them.
    pub results: usize,
    /// On trial no row has its blocks yet, and a walk makes those of each row that it follows.
    trial: Option<&'a Maker<'a>>,
}

/// What makes any row's blocks.
struct Maker<'a> {
    links: &'a Table<u32>,
    rotated: Rotated<'a>,
}

/// One thread's room for the blocks of a row on trial.
#[derive(Default)]
pub(crate) struct Draft {
    encoder: Encoder,
    lines: Vec<Line>,
}

impl<'a> Screen<'a> {
    /// None for a row that is still joining the graph.
    #[inline(always)]
    pub fn blocks_of(self, row: u32, draft: &'a mut Draft) -> impl Iterator<Item = Block<'a>> {
        let block_bytes = self.codes.blocks.block_bytes();
        let mut bytes = match self.trial {
            None => self.codes.bytes_of(row),
            Some(maker) => maker.draft(self.codes, row, draft),
        };
        std::iter::from_fn(move || bytes.split_off(..block_bytes).map(Block))
    }
}

impl Maker<'_> {
    fn mend(&self, encoder: &mut Encoder, row: u32, blocks: &mut Run<'_>) {
        let (own, links) = (self.rotated.codes.table.host_row(row), self.links.host_row(row));
        Isa::best(
            #[inline(always)]
            |isa| encoder.follow(isa, self.rotated, (own, Some(row)), links, blocks),
        );
    }

    #[cold]
    fn draft<'a>(&self, codes: &LinkCodes, row: u32, Draft { encoder, lines }: &'a mut Draft) -> &'a [u8] {
        self.mend(encoder, row, &mut codes.blocks.empty_run(codes.blocks_per_row, lines));
        bytemuck::cast_slice(lines)
    }
}

impl LinkCodes {
    /// Those of the hub alone.
    fn new(source: Source<'_>, seed: u64) -> Result<Self> {
        let rotation = Rotation::new(source.codes.grid.centre.len(), seed)?;
        let (blocks, hub) =
            (Blocks::new(source.links.device(), rotation.bits, 0)?, Hub::new(&rotation, source)?);
        let blocks_per_row = source.links.columns.div_ceil(BLOCK_ROWS);
        Ok(Self { rotation, blocks, blocks_per_row, rows: 0, hub })
    }

    /// The rotated values that the rows without blocks need. Without the memory for those, a row is rotated for each link to it.
    fn turned(&self, source: Source<'_>) -> Turned {
        Turned::around(&self.rotation, source, self.rows).unwrap_or_default()
    }

    /// Lends `judge` a screen that needs no memory for the rows' blocks.
    fn try_out<T>(
        &self,
        source: Source<'_>,
        known: &Turned,
        results: usize,
        judge: impl FnOnce(Screen<'_>) -> T,
    ) -> T {
        let rotated = Rotated { rotation: &self.rotation, codes: source.codes, known };
        judge(Screen { codes: self, results, trial: Some(&Maker { links: source.links, rotated }) })
    }

    /// Makes room for this many rows in all.
    fn reserve(&mut self, rows: usize) -> Result<()> {
        self.blocks.reserve(self.rows * self.blocks_per_row, rows * self.blocks_per_row)
    }

    /// Follows a graph that has gained rows, for which there is room, and in which the `relinked` older ones may have other
    /// links. Those are ascending. Only new links are encoded.
    fn mend(&mut self, source: Source<'_>, relinked: &[u32], known: &Turned) -> Result<()> {
        if source.entries != self.hub.entries {
            self.hub = Hub::new(&self.rotation, source)?;
        }
        let rotated = Rotated { rotation: &self.rotation, codes: source.codes, known };
        let (first, maker) = (self.rows, Maker { links: source.links, rotated });
        let mend_row = |encoder: &mut Encoder, (row, mut blocks): (u32, Run<'_>)| {
            if row as usize >= first {
                blocks.clear();
            }
            maker.mend(encoder, row, &mut blocks);
        };
        let (older, new) = self.blocks.runs(self.blocks_per_row, relinked, first..source.rows)?;
        older.into_par_iter().chain(new).with_min_len(LEAST_SHARE).for_each_init(Encoder::default, mend_row);
        self.rows = source.rows;
        Ok(())
    }

    /// The blocks that it has for a row, as they lie in memory.
    #[inline(always)]
    pub fn bytes_of(&self, row: u32) -> &[u8] {
        let count = if (row as usize) < self.rows { self.blocks_per_row } else { 0 };
        self.blocks.bytes_of(row as usize * count..(row as usize + 1) * count)
    }

    /// The 8-bit codes of the entry at this place, which is also the place of the hub's link to it.
    #[inline(always)]
    pub fn entry(&self, place: u32) -> &[u32] {
        self.hub.entry_codes.host_row(place)
    }

    /// The 8-bit codes of a point that links to every entry, and its blocks.
    #[inline(always)]
    pub fn hub(&self) -> (&[u32], impl Iterator<Item = Block<'_>>) {
        (&self.hub.codes, self.hub.blocks.get(0..self.hub.entries.len().div_ceil(BLOCK_ROWS)))
    }

    /// What following a row reads.
    pub fn row_bytes(&self) -> usize {
        self.blocks.block_bytes() * self.blocks_per_row
    }

    fn bytes(&self) -> usize {
        self.blocks.bytes() + self.hub.blocks.bytes() + self.hub.entry_codes.buffer.bytes()
    }
}

impl Hub {
    fn new(rotation: &Rotation, Source { codes, entries, .. }: Source<'_>) -> Result<Self> {
        let mut sums = vec![0i64; 4 * codes.table.columns];
        for &entry in entries {
            let own: &[i8] = bytemuck::cast_slice(codes.table.host_row(entry));
            sums.iter_mut().zip(own).for_each(|(sum, &code)| *sum += i64::from(code));
        }
        let mean = Vec::from_iter(sums.into_iter().map(|sum| (sum / entries.len().max(1) as i64) as i8));
        let (mean, count) = (bytemuck::pod_collect_to_vec(&mean), entries.len().div_ceil(BLOCK_ROWS));
        let (mut blocks, rotated) = (
            Blocks::new(codes.table.device(), rotation.bits, count)?,
            Rotated { rotation, codes, known: &Turned::default() },
        );
        let each = blocks.runs(1, &[], 0..count)?.1.zip(entries.par_chunks(BLOCK_ROWS));
        each.for_each_init(Encoder::default, |encoder, ((_, mut block), links)| {
            block.clear();
            Isa::best(
                #[inline(always)]
                |isa| encoder.follow(isa, rotated, (&mean, None), links, &mut block),
            );
        });
        let entry_codes =
            Table { buffer: codes.table.copy_of(entries)?.values, columns: codes.table.columns };
        Ok(Self { codes: mean, blocks, entries: entries.to_vec(), entry_codes })
    }
}
