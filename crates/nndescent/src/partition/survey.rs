//! What samples of the rows say about how to divide them.

use std::cmp::Reverse;

use rayon::prelude::*;
use warpnear_core::internal::{check_interrupt, try_collect};
use warpnear_quant::internal::Sample;
use warpnear_search::internal::{Picked, Scan, Scratch};
use warpnear_tensor::{Device, Result, Vectors};

use super::Division;
use super::grouping::Grouping;
use super::guests::Guests;
use super::overlap::{Nearest, Overlap};
use crate::cells::Cells;

/// How many cells there are for as many rows as fill a part. With more, its border follows the gaps between clusters better.
/// The second figure will do where the first would make many, since every row meets them all.
const CELLS_PER_PART: [usize; 2] = [256, 64];
const MANY_CELLS: usize = 8192;
const MOST_CELLS: usize = 16_384;

/// Cells of fewer rows than the second figure take longer to train than they save, so only small parts get such.
const CELL_ROWS: [usize; 2] = [4, 256];

/// The sample that the parts are weighed by has this many rows for each cell.
const SAMPLED_PER_CELL: usize = 64;

/// Between so many rows are searched for, one in so many, and up to so many of their neighbours are looked at.
const QUERIES: [usize; 2] = [96, 512];
const ROWS_PER_QUERY: usize = 16;
const MOST_NEIGHBORS: usize = 64;

/// Parts are fitted to the sample, and so take in a little more of the other rows. They aim at this share of their room.
const FILLED: f64 = 0.97;

/// Copies are a crowd once they would take one place of a part in this many.
const CROWD_SHARE: usize = 8;

/// How the rows are to be divided.
pub(super) struct Survey {
    pub cells: Cells,
    /// As [`Nearest::confine`] takes them.
    pub crowds: Vec<u64>,
    pub overlap: Overlap,
    /// The part of each cell.
    pub parts: Vec<u16>,
    /// For each part, about how many rows it will have, and the guests that are its own, ascending.
    pub sizes: Vec<usize>,
    pub favorites: Vec<Vec<u32>>,
    pub guests: Guests,
}

/// What an overlap makes of the samples.
struct Trial {
    overlap: Overlap,
    grouping: Grouping,
    favorites: Vec<Vec<u32>>,
    coverage: f64,
}

/// Some rows and their true neighbours.
struct Pairs {
    /// The queries, and then their neighbours.
    rows: Vec<u32>,
    nearest: Nearest,
    /// The places in `rows` of a query and a neighbour.
    pairs: Vec<[usize; 2]>,
}

impl Division<'_> {
    /// About `count` rows, ascending. `kept` are not left out.
    fn sample(&self, total: usize, kept: usize, count: usize, seed: u64) -> Result<Vec<u32>> {
        let sample = Sample { count: count.saturating_mul(total).div_ceil(kept).min(total), seed };
        let row = |pick| if sample.count == total { pick } else { sample.row(pick, total) } as u32;
        try_collect((0..sample.count).map(row).filter(|&row| self.keeps(row)))
    }
}

impl Survey {
    /// Takes the least overlap under which enough neighbours share a part. `kept` rows are not left out.
    pub fn new(device: &Device, rows: Vectors<'_>, kept: usize, division: &Division<'_>) -> Result<Self> {
        let (&Division { metric, seed, capacity, .. }, scratch) = (division, Scratch::of(device));
        let [fine, coarse] = CELLS_PER_PART.map(|cells| cells * kept.div_ceil(capacity));
        let wanted = fine.min(MANY_CELLS).min(kept / CELL_ROWS[1]).max(coarse).min(MOST_CELLS);
        let drawn = |count, seed| division.sample(rows.rows(), kept, count, seed);
        let affordable = capacity + scratch.bytes / 2 / rows.bytes().columns();
        let training = Picked::new(rows, &drawn(affordable.min(SAMPLED_PER_CELL * wanted), seed)?)?;
        let count = |finite: usize| wanted.min(finite / CELL_ROWS[0]);
        let cells = Cells::train_some(device, training.vectors(), metric, seed, count)?;
        drop(training);
        let weighed = drawn(SAMPLED_PER_CELL * wanted, !seed)?;
        let mut sample = Nearest::of_some(scratch, &cells, rows, &weighed, Overlap::MOST_CELLS)?;
        let mut pairs = Pairs::new(
            scratch,
            rows,
            &cells,
            drawn((kept / ROWS_PER_QUERY).clamp(QUERIES[0], QUERIES[1]), seed)?,
            division,
        )?;

        let guests = division.has_guests.then(|| Guests::new(scratch, rows, &cells, division));
        let guests = guests.transpose()?.unwrap_or_default();
        let share = sample.rows() as f64 / kept as f64;
        let expected = share * (capacity - guests.most) as f64;
        // A part that comes out too large is cut in two, so three standard errors are left free.
        let room = (FILLED * expected - 3.0 * (expected * (1.0 - share).max(0.0)).sqrt()) as usize;
        let crowds = sample.crowds(room / CROWD_SHARE)?;
        [&mut sample, &mut pairs.nearest].into_iter().for_each(|nearest| nearest.confine(&crowds));

        let try_out = |overlap| {
            let grouping = Grouping::new(&sample, cells.count(), overlap, room)?;
            let favorites = guests.of_parts(&grouping)?;
            let coverage = pairs.coverage(overlap, &grouping.parts, &favorites, guests.of_all());
            Ok(Trial { overlap, grouping, favorites, coverage })
        };
        let Trial { overlap, grouping: Grouping { parts, loads }, favorites, .. } =
            best_trial(try_out, room, division.coverage)?;
        let sizes = Vec::from_iter(loads.into_iter().map(|load| (load as f64 / share) as usize));
        Ok(Self { cells, crowds, overlap, parts, sizes, favorites, guests })
    }
}

/// The cheapest of those with the fewest cells that reach this `coverage`, or else the one that comes closest.
fn best_trial(
    try_out: impl Fn(Overlap) -> Result<Trial> + Sync,
    room: usize,
    coverage: f64,
) -> Result<Trial> {
    let outgrown = |trial: &Trial| trial.grouping.loads.iter().filter(|&&load| load > room).count();
    let worth =
        |trial: &Trial| (trial.coverage.min(coverage), Reverse(trial.grouping.loads.iter().sum::<usize>()));
    let mut best = try_out(Overlap { cells: Overlap::CELLS[0], reach: Overlap::REACHES[0] })?;
    // An overlap under which more single cells outgrow a part loses more than it gains.
    let allowed = outgrown(&best);
    for cells in Overlap::CELLS {
        if best.coverage >= coverage {
            break;
        }
        check_interrupt()?;
        let trials = Overlap::REACHES.par_iter().map(|&reach| try_out(Overlap { cells, reach }));
        for trial in trials.collect::<Result<Vec<_>>>()? {
            if outgrown(&trial) <= allowed && worth(&trial) > worth(&best) {
                best = trial;
            }
        }
    }
    Ok(best)
}

impl Pairs {
    fn new(
        scratch: Scratch<'_>,
        all: Vectors<'_>,
        cells: &Cells,
        mut rows: Vec<u32>,
        division: &Division<'_>,
    ) -> Result<Self> {
        let (scan, k) = (Scan::new(all, division.metric.ranking()), 1 + division.k.min(MOST_NEIGHBORS));
        let found = scan.nearest(scratch, Picked::new(all, &rows)?.vectors(), k)?.ids.to_vec()?;
        let mut pairs = Vec::new();
        for (query, list) in found.chunks_exact(k).enumerate() {
            for row in list.iter().filter_map(|&row| u32::try_from(row).ok()) {
                if row != rows[query] && division.keeps(row) {
                    pairs.push([query, rows.len()]);
                    rows.push(row);
                }
            }
        }
        let nearest = Nearest::of_some(scratch, cells, all, &rows, Overlap::MOST_CELLS)?;
        Ok(Self { rows, nearest, pairs })
    }

    /// The share of the neighbours that are in one of their query's parts.
    fn coverage(&self, overlap: Overlap, parts: &[u16], favorites: &[Vec<u32>], common: &[u32]) -> f64 {
        let meet = |pair: [usize; 2]| {
            let [own, theirs] = pair.map(|place| self.nearest.shares(place, overlap, parts));
            let is_in = |guests: &[u32]| guests.binary_search(&self.rows[pair[1]]).is_ok();
            let is_guest = |part: u16| is_in(common) || is_in(&favorites[usize::from(part)]);
            own.parts().iter().any(|&part| theirs.parts().contains(&part) || is_guest(part))
        };
        let apart = self.pairs.iter().filter(|&&pair| !meet(pair)).count();
        1.0 - apart as f64 / self.pairs.len().max(1) as f64
    }
}
