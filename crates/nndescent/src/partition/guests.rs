//! The rows that a part needs under `ip` besides its own. The largest products are with long rows, which may live far from it.

use rayon::prelude::*;
use warpnear_core::internal::{try_collect, try_extend};
use warpnear_search::internal::{Scan, Scratch, row_scales};
use warpnear_tensor::{Metric, Result, Vectors};

use super::Division;
use super::grouping::Grouping;
use crate::cells::{Cells, favorite_count};

/// Guests take up to one place of a part in this many.
const GUEST_SHARE: usize = 4;

/// The longest rows leave one of those places in this many to the favorites of the part's own cells.
const FAVORITE_SHARE: usize = 4;

/// A long row is this many times as long as a typical one.
const LONG: f32 = 1.1;

/// The rows that guests are chosen from. By default there are none.
#[derive(Default)]
pub(super) struct Guests {
    /// How many a part may have.
    pub most: usize,
    /// Those of every part.
    longest: Vec<u32>,
    /// For each cell, equally many rows that have the largest products with its centroid, or −1.
    favorites: Vec<i64>,
}

impl Guests {
    pub fn new(
        scratch: Scratch<'_>,
        rows: Vectors<'_>,
        cells: &Cells,
        division: &Division<'_>,
    ) -> Result<Self> {
        let (scan, most) = (Scan::new(rows, Metric::InnerProduct), division.capacity / GUEST_SHARE);
        let mut favorites =
            scan.nearest(scratch, cells.centroids(), favorite_count(division.k))?.ids.to_vec()?;
        favorites.iter_mut().filter(|row| !division.keeps(**row as u32)).for_each(|row| *row = -1);
        Ok(Self { most, longest: longest(rows, most - most / FAVORITE_SHARE, division)?, favorites })
    }

    /// Those of each part, ascending.
    pub fn of_parts(&self, Grouping { parts, loads }: &Grouping) -> Result<Vec<Vec<u32>>> {
        let (mut ranked, each) = (vec![Vec::new(); loads.len()], self.favorites.len() / parts.len());
        for (list, &part) in self.favorites.chunks(each.max(1)).zip(parts) {
            let rows = list.iter().filter_map(|&row| u32::try_from(row).ok());
            let others = rows.zip(0u32..).filter(|(row, _)| self.longest.binary_search(row).is_err());
            try_extend(&mut ranked[usize::from(part)], others)?;
        }
        let foremost = |mut ranked: Vec<(u32, u32)>| {
            ranked.sort_unstable();
            ranked.dedup_by_key(|&mut (row, _)| row);
            ranked.sort_unstable_by_key(|&(row, rank)| (rank, row));
            try_collect(ranked.into_iter().take(self.most - self.longest.len()).map(|(row, _)| row))
        };
        let sorted = |ranked| {
            foremost(ranked).map(|mut rows: Vec<u32>| {
                rows.sort_unstable();
                rows
            })
        };
        ranked.into_iter().map(sorted).collect()
    }

    /// Those that every part has besides, ascending.
    pub fn of_all(&self) -> &[u32] {
        &self.longest
    }
}

/// Up to `most` of the long rows, the longest, ascending.
fn longest(rows: Vectors<'_>, most: usize, division: &Division<'_>) -> Result<Vec<u32>> {
    // A scale is one over a length, and is not positive for a row that is zero or not finite.
    let scales = row_scales(rows, true)?.to_vec()?;
    let with_length = scales.iter().zip(0..).filter(|&(&scale, row)| scale > 0.0 && division.keeps(row));
    let mut keys = try_collect(with_length.map(|(scale, row)| (scale.to_bits(), row)))?;
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let middle = keys.len() / 2;
    let typical = f32::from_bits(keys.select_nth_unstable(middle).1.0);
    keys.truncate(middle);
    if most < middle {
        keys.select_nth_unstable(most);
    }
    let long = keys.into_iter().take(most).filter(|&(scale, _)| LONG * f32::from_bits(scale) < typical);
    let mut rows = try_collect(long.map(|(_, row)| row))?;
    rows.par_sort_unstable();
    Ok(rows)
}
