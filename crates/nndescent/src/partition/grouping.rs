//! Gathering cells into parts, so that few rows are in several.
//!
//! A part grows by the cell that has the largest share of its rows in that part already, until no other fits.

use warpnear_core::internal::try_collect;
use warpnear_search::internal::cpu::Groups;
use warpnear_tensor::Result;

use super::overlap::{Nearest, Overlap};

const NO_PART: u16 = u16::MAX;

pub(super) struct Grouping {
    /// The part of each cell.
    pub parts: Vec<u16>,
    /// How many of the sample's rows each part has.
    pub loads: Vec<usize>,
}

impl Grouping {
    /// A part has at most `room` rows of the `sample`, unless one cell has more.
    pub fn new(sample: &Nearest, cells: usize, overlap: Overlap, room: usize) -> Result<Self> {
        let padded = |row| {
            let own = sample.cells(row, overlap).map(|cell| cell as u32);
            own.chain(std::iter::repeat(u32::MAX)).take(overlap.cells)
        };
        let labels = try_collect((0..sample.rows()).flat_map(padded))?;
        let groups = Groups::new(&labels, cells)?;
        let sizes = Vec::from_iter(groups.sizes().map(|size| size as usize));
        let mut latest_parts = try_collect(std::iter::repeat_n(NO_PART, sample.rows()))?;
        let (mut parts, mut loads, mut free) = (vec![NO_PART; cells], Vec::new(), Vec::from_iter(0..cells));
        while !free.is_empty() {
            // For each cell, how many of its rows this part has.
            let (part, mut load, mut shared) = (loads.len() as u16, 0, vec![0; cells]);
            let mut next = Some(0);
            while let Some(cell) = next.map(|place| free.remove(place)) {
                parts[cell] = part;
                for row in groups.members(cell).iter().map(|&label| label as usize / overlap.cells) {
                    if std::mem::replace(&mut latest_parts[row], part) != part {
                        load += 1;
                        sample.cells(row, overlap).for_each(|other| shared[other] += 1);
                    }
                }
                let fits = |cell: usize| load + sizes[cell] - shared[cell] <= room;
                let share = |cell: usize| (shared[cell] as f32 / sizes[cell].max(1) as f32).to_bits();
                let fitting = free.iter().enumerate().filter(|&(_, &cell)| fits(cell));
                next = fitting.max_by_key(|&(_, &cell)| share(cell)).map(|(place, _)| place);
            }
            loads.push(load);
        }
        Ok(Self { parts, loads })
    }
}
