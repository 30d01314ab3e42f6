//! Which cells, and so which parts, a row belongs to.

use rayon::prelude::*;
use warpnear_core::internal::{try_collect, try_extend};
use warpnear_search::Neighbors;
use warpnear_search::internal::{Picked, Scratch};
use warpnear_tensor::{Result, Vectors};

use crate::cells::Cells;

/// The most parts that a row is in.
const MOST_SHARES: usize = 8;

/// So many rows find their cells at once, however small the budget.
pub(super) const LEAST_BATCH: usize = 256;

/// A row belongs to its `cells` nearest, but to none that is over `reach` times as far as the nearest. So the rows of a
/// tight cluster stay at home.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overlap {
    pub cells: usize,
    pub reach: f32,
}

impl Overlap {
    /// The values that are tried.
    pub const CELLS: [usize; 7] = [2, 3, 4, 6, 8, 12, Self::MOST_CELLS];
    pub const REACHES: [f32; 4] = [1.1, 1.2, 1.5, f32::INFINITY];
    pub const MOST_CELLS: usize = 16;
}

/// The nearest cells of some rows, on the host. A row that is not finite has none.
pub(super) struct Nearest {
    cells: Vec<i64>,
    distances: Vec<f32>,
    columns: usize,
    /// Cosine distances and counts of bits grow as the square of a length.
    are_squared: bool,
}

/// The parts that a row is in, ascending.
#[derive(Clone, Copy, Default)]
pub(super) struct Shares {
    parts: [u16; MOST_SHARES],
    count: u8,
}

impl Shares {
    pub fn parts(&self) -> &[u16] {
        &self.parts[..self.count.into()]
    }
}

impl Nearest {
    /// `rows` may be on any device.
    pub fn new(scratch: Scratch<'_>, cells: &Cells, rows: Vectors<'_>, most: usize) -> Result<Self> {
        let (columns, metric) = (most.min(cells.count()), cells.scan().metric);
        let found = cells.scan().nearest(scratch, rows, columns)?;
        let are_squared = metric.normalizes() || metric.reads_bits();
        Ok(Self { cells: found.ids.to_vec()?, distances: found.distances.to_vec()?, columns, are_squared })
    }

    /// The same for the rows with these numbers.
    pub fn of_some(
        scratch: Scratch<'_>,
        cells: &Cells,
        rows: Vectors<'_>,
        numbers: &[u32],
        most: usize,
    ) -> Result<Self> {
        let mut all = Self::new(scratch, cells, rows.slice_rows(0..0)?, most)?;
        let bytes = rows.bytes().columns() + most * Neighbors::RESULT_BYTES;
        for numbers in numbers.chunks((scratch.bytes / 2 / bytes).max(LEAST_BATCH)) {
            let some = Self::new(
                scratch.less(scratch.bytes / 2),
                cells,
                Picked::new(rows, numbers)?.vectors(),
                most,
            )?;
            try_extend(&mut all.cells, some.cells)?;
            try_extend(&mut all.distances, some.distances)?;
        }
        Ok(all)
    }

    /// A row's nearest cell, above the bits of its distance.
    pub fn home(&self, row: usize) -> u64 {
        (self.cells[row * self.columns] as u64) << 32
            | u64::from(self.distances[row * self.columns].to_bits())
    }

    pub fn rows(&self) -> usize {
        self.cells.len() / self.columns
    }

    /// The [homes](Self::home) of over `least` rows, ascending. Those rows are copies of each other.
    pub fn crowds(&self, least: usize) -> Result<Vec<u64>> {
        let mut homes = try_collect((0..self.rows()).map(|row| self.home(row)))?;
        homes.par_sort_unstable();
        try_collect(homes.chunk_by(u64::eq).filter(|same| same.len() > least).map(|same| same[0]))
    }

    /// Keeps the rows of these crowds in their nearest cell, as they would flood any other too.
    pub fn confine(&mut self, crowds: &[u64]) {
        if self.columns == 1 || crowds.is_empty() {
            return;
        }
        for row in 0..self.rows() {
            if crowds.binary_search(&self.home(row)).is_ok() {
                self.cells[row * self.columns + 1] = -1;
            }
        }
    }

    /// Takes a row out of all cells.
    pub fn leave_out(&mut self, row: usize) {
        self.cells[row * self.columns] = -1;
    }

    /// The cells that a row belongs to, nearest first.
    pub fn cells(&self, row: usize, overlap: Overlap) -> impl Iterator<Item = usize> {
        let places = row * self.columns..row * self.columns + self.columns.min(overlap.cells);
        let limit = self.distances[places.start] * overlap.reach.powi(1 + i32::from(self.are_squared));
        // A row that lies on a centroid has a limit of NaN under an endless reach.
        let is_near = move |&place: &usize| {
            self.cells[place] >= 0 && (limit.is_nan() || self.distances[place] <= limit)
        };
        places.take_while(is_near).map(|place| self.cells[place] as usize)
    }

    /// `parts` has the part of each cell.
    pub fn shares(&self, row: usize, overlap: Overlap, parts: &[u16]) -> Shares {
        let mut shares = Shares::default();
        for part in self.cells(row, overlap).map(|cell| parts[cell]) {
            if usize::from(shares.count) < MOST_SHARES && !shares.parts().contains(&part) {
                shares.parts[usize::from(shares.count)] = part;
                shares.count += 1;
            }
        }
        shares.parts[..shares.count.into()].sort_unstable();
        shares
    }
}
