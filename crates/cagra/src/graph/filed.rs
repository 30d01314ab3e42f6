//! Graphs whose links come from a file, or stay in it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use warpnear_core::internal::{
    Buffer, check_interrupt, piece_rows, pieces, try_collect, try_reserve, try_vec,
};
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::Table;
use warpnear_tensor::{Device, Error, MatrixView, Result, Vectors};

use super::Graph;
use crate::codes::{Codes, Grid};
use crate::params::Config;
use crate::walk::Entries;

/// A thread follows the links of this many rows at a time.
const SHARE_ROWS: usize = 1024;

impl Graph {
    /// A graph whose links, which name only rows, stay in their mapped file. It holds nothing for each row: walks read
    /// the rows themselves, and it must be [loaded](Self::loaded) to grow.
    pub fn mapped(
        rows: Vectors<'_>,
        links: MatrixView<'_, u32>,
        entries: &[u32],
        grid: Option<Grid>,
    ) -> Result<Self> {
        Ok(Self {
            links: Table {
                buffer: Buffer::mapped(rows.device(), links.host_span()),
                columns: links.columns(),
            },
            entries: Entries::new(rows, entries.iter().copied())?,
            spare_grid: grid,
            ..Self::empty(rows.slice_rows(0..0)?, links.columns())?
        })
    }

    pub fn is_mapped(&self) -> bool {
        self.links.buffer.mapping().is_some()
    }

    /// A whole copy of a mapped graph, for the same rows on any device.
    pub fn loaded(&self, rows: Vectors<'_>, config: Config) -> Result<Self> {
        let codes = self.spare_grid.clone().map_or(Ok(None), |grid| Codes::on(grid, rows, config))?;
        Self::restore(rows, self.links.view(rows.rows()), &self.entries.rows, codes)
    }
}

/// A copy of links that are in host memory.
pub(super) fn copy_links(device: &Device, links: MatrixView<'_, u32>) -> Result<Table<u32>> {
    let mut table = Table::unwritten(device, links.rows(), links.columns())?;
    for piece in pieces(links.rows(), links.bytes().columns()) {
        let piece = piece?;
        let own = links.slice_rows(piece.clone())?;
        table.write_bytes(piece.start, own.bytes())?;
        own.let_go();
    }
    Ok(table)
}

/// For each row, the lowest of those that link to it on a shortest way from an entry. An entry is its own.
///
/// Each step reads its rows in their order, so no more than a piece of a file is resident.
pub(super) fn parents(links: MatrixView<'_, u32>, entries: &[u32]) -> Result<Vec<u32>> {
    let (count, piece) = (links.rows(), piece_rows(links.rows(), links.bytes().columns()));
    let parents = try_collect((0..count).map(|_| AtomicU32::new(NOWHERE)))?;
    entries.iter().for_each(|&entry| parents[entry as usize].store(entry, Relaxed));
    let (mut is_reached, mut front) =
        (try_vec::<u64>(count.div_ceil(64))?, try_collect(entries.iter().copied())?);
    while !front.is_empty() {
        front.iter().for_each(|&row| is_reached[row as usize / 64] |= 1 << (row % 64));
        let follow = |rows: &[u32]| {
            let each = rows
                .iter()
                .flat_map(|&row| links.host_row(row as usize).iter().map(move |&link| (row, link)));
            let is_first = |&(row, link): &(u32, u32)| {
                link != NOWHERE
                    && is_reached[link as usize / 64] >> (link % 64) & 1 == 0
                    && parents[link as usize].fetch_min(row, Relaxed) == NOWHERE
            };
            try_collect(each.filter(is_first).map(|(_, link)| link))
        };
        let mut next = Vec::new();
        for rows in front.chunk_by(|&a, &b| a as usize / piece == b as usize / piece) {
            check_interrupt()?;
            for found in rows.par_chunks(SHARE_ROWS).map(follow).collect::<Result<Vec<_>>>()? {
                try_reserve(&mut next, found.len()).map(|()| next.extend(found))?;
            }
            links.slice_rows(rows[0] as usize..rows[rows.len() - 1] as usize + 1)?.let_go();
        }
        next.par_sort_unstable();
        front = next;
    }
    let parents = Vec::from_iter(parents.into_iter().map(AtomicU32::into_inner));
    match parents.iter().position(|&parent| parent == NOWHERE) {
        None => Ok(parents),
        Some(row) => {
            Err(Error::InvalidInput(format!("row {row} of the graph cannot be reached from its entries")))
        }
    }
}
