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

use rayon::prelude::*;
use warpnear_core::internal::try_vec;
use warpnear_quant::internal::Hadamard;
use warpnear_search::internal::Table;
use warpnear_search::internal::cpu::isa::{BLOCK_ROWS, Isa};
use warpnear_tensor::Result;

pub(crate) use self::blocks::Block;
use self::blocks::Blocks;
use self::encode::{Encoder, Rotated};
pub(crate) use self::estimate::Estimator;
pub(crate) use self::layout::Layout;
use crate::codes::Codes;

/// Codes have a whole number of these bits.
const UNIT_BITS: usize = 64;

/// Half the dimension and one unit more is the quickest: fewer bits leave more rows to measure, and more take longer to
/// read. The sums of the longest must fit 16 bits.
fn bits_for(dim: usize) -> usize {
    (dim / 2 + UNIT_BITS).min(dim).min(2048) / UNIT_BITS * UNIT_BITS
}

/// The fewest rows that are worth a thread.
const LEAST_SHARE: usize = 64;

/// Mending is quicker with a rotated copy of all rows, once one in this many is new.
const ROWS_PER_NEW: usize = 48;

pub(crate) struct LinkCodes {
    rotation: Rotation,
    /// The blocks of each row in turn. A link keeps its slot there for as long as it lasts.
    blocks: Blocks,
    blocks_per_row: usize,
    rows: usize,
    hub: Hub,
}

/// The random rotation, of which only the first `bits` values are kept.
struct Rotation {
    hadamard: Hadamard,
    dim: usize,
    bits: usize,
}

/// A point amid the entries, with a link to each.
struct Hub {
    codes: Vec<u32>,
    blocks: Blocks,
    entries: Vec<u32>,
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
}

impl LinkCodes {
    fn new(source: Source<'_>, seed: u64) -> Result<Self> {
        let dim = source.codes.grid.centre.len();
        let rotation = Rotation { hadamard: Hadamard::random(dim, seed)?, dim, bits: bits_for(dim) };
        let (blocks, hub) =
            (Blocks::new(source.links.device(), rotation.bits, 0)?, Hub::new(&rotation, source)?);
        let blocks_per_row = source.links.columns.div_ceil(BLOCK_ROWS);
        let mut codes = Self { rotation, blocks, blocks_per_row, rows: 0, hub };
        codes.reserve(source.rows)?;
        codes.mend(source, &[]).map(|()| codes)
    }

    /// Makes room for this many rows in all.
    fn reserve(&mut self, rows: usize) -> Result<()> {
        self.blocks.reserve(self.rows * self.blocks_per_row, rows * self.blocks_per_row)
    }

    /// Follows a graph that has gained rows, for which there is room, and in which the `relinked` older ones may have other
    /// links. Those are ascending. Only new links are encoded.
    fn mend(&mut self, source: Source<'_>, relinked: &[u32]) -> Result<()> {
        if source.entries != self.hub.entries {
            self.hub = Hub::new(&self.rotation, source)?;
        }
        let (first, rotation) = (self.rows, &self.rotation);
        let is_bulk = (source.rows - first) * ROWS_PER_NEW >= source.rows;
        let all = is_bulk.then(|| rotation.of_all(source).ok()).flatten();
        let rotated = Rotated { rotation, codes: source.codes, all: all.as_deref() };
        let mend_row = |encoder: &mut Encoder, (row, mut blocks): (u32, blocks::Run<'_>)| {
            if row as usize >= first {
                blocks.clear();
            }
            let (own, links) = (source.codes.table.host_row(row), source.links.host_row(row));
            Isa::best(
                #[inline(always)]
                |isa| encoder.follow(isa, rotated, (own, Some(row)), links, &mut blocks),
            );
        };
        let (older, new) = self.blocks.runs(self.blocks_per_row, relinked, first..source.rows)?;
        older.into_par_iter().chain(new).with_min_len(LEAST_SHARE).for_each_init(Encoder::default, mend_row);
        self.rows = source.rows;
        Ok(())
    }

    /// None for a row that is still joining the graph.
    #[inline(always)]
    pub fn blocks_of(&self, row: u32) -> impl Iterator<Item = Block<'_>> {
        let count = if (row as usize) < self.rows { self.blocks_per_row } else { 0 };
        self.blocks.get(row as usize * count..(row as usize + 1) * count)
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
        self.blocks.bytes() + self.hub.blocks.bytes()
    }
}

impl Rotation {
    /// Returns the values that are kept.
    #[inline(always)]
    fn turn<'a>(&self, codes: impl Iterator<Item = i16>, values: &'a mut Vec<f32>) -> &'a [f32] {
        values.resize(self.dim, 0.0);
        values.iter_mut().zip(codes).for_each(|(value, code)| *value = code.into());
        self.hadamard.turn_on_host(values, false);
        &values[..self.bits]
    }

    fn of_all(&self, Source { rows, codes, .. }: Source<'_>) -> Result<Vec<i16>> {
        let mut all = try_vec(rows * self.bits)?;
        let each = all.par_chunks_exact_mut(self.bits).enumerate().with_min_len(LEAST_SHARE);
        each.for_each_init(Default::default, |buffer, (row, to)| {
            Isa::best(
                #[inline(always)]
                |_| encode::rotate(self, codes.table.host_row(row as u32), buffer, to),
            );
        });
        Ok(all)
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
            Rotated { rotation, codes, all: None },
        );
        let each = blocks.runs(1, &[], 0..count)?.1.zip(entries.par_chunks(BLOCK_ROWS));
        each.for_each_init(Encoder::default, |encoder, ((_, mut block), links)| {
            block.clear();
            Isa::best(
                #[inline(always)]
                |isa| encoder.follow(isa, rotated, (&mean, None), links, &mut block),
            );
        });
        Ok(Self { codes: mean, blocks, entries: entries.to_vec() })
    }
}
