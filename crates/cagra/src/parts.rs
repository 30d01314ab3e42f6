//! An index as plain data, for files.

use rayon::prelude::*;
use warpnear_index::internal::Numbering;
use warpnear_kernels::cagra::wanted::REMOVED;
use warpnear_kernels::tensor::key::NOWHERE;
use warpnear_tensor::internal::finished;
use warpnear_tensor::{Device, Error, MatrixView, Metric, Result, Vectors};

use crate::codes::{Codes, Grid};
use crate::graph::Graph;
use crate::store::Store;
use crate::{Index, IndexParams};

/// All that an index is made of. The views may be on any device, and may have gaps between their rows.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)] // the others are as the index and its parameters have them
pub struct Parts<'a> {
    pub metric: Metric,
    pub intermediate_degree: usize,
    pub seed: u64,
    pub numbering: Numbering,
    /// The removed ones too.
    pub rows: Vectors<'a>,
    /// A column. −1 marks a removed row, which walks still pass through.
    pub ids: MatrixView<'a, i64>,
    /// `degree` distinct other rows for each row, padded at the end with `u32::MAX`.
    pub links: MatrixView<'a, u32>,
    /// Where walks start, ascending. Every row can be reached from one of them, but not from each.
    pub entries: &'a [u32],
    /// The centre and the step of the 8-bit copy that walks read, if there is one.
    pub grid: Option<(&'a [f32], f32)>,
}

impl Index {
    /// Copies nothing.
    #[doc(hidden)]
    pub fn parts(&self) -> Parts<'_> {
        Parts {
            metric: self.metric(),
            intermediate_degree: self.settings.intermediate_degree,
            seed: self.settings.seed,
            numbering: self.numbering,
            rows: self.store.rows(),
            ids: self.store.ids.view(self.store.count),
            links: self.graph.links.view(self.store.count),
            entries: &self.graph.entries.rows,
            grid: self.graph.codes.as_ref().map(|codes| (codes.grid.centre.as_slice(), codes.grid.step)),
        }
    }

    /// Checks every part.
    #[doc(hidden)]
    pub fn from_parts(device: &Device, parts: Parts<'_>) -> Result<Self> {
        let Parts { metric, intermediate_degree, seed, numbering, rows, ids, links, entries, grid } = parts;
        let params = IndexParams::new().metric(metric).seed(seed);
        let settings = params.degree(links.columns()).intermediate_degree(intermediate_degree).checked()?;
        rows.check_limits()?;
        let (count, mut copy) = (rows.rows(), None);
        require(
            [ids.rows(), ids.columns(), links.rows()] == [count, 1, count],
            "an id and links for each row",
        )?;
        let links = links.on(&Device::cpu(), &mut copy)?;
        check_links(links)?;
        let are_rows =
            entries.is_sorted_by(|a, b| a < b) && entries.last().is_none_or(|&last| (last as usize) < count);
        require(are_rows, "entries that are row numbers, in ascending order")?;
        let grid = grid.map(|(centre, step)| Grid { centre: centre.to_vec(), step, metric });
        let suits = |grid: &Grid| grid.is_valid() && grid.centre.len() == rows.dim();
        require(
            grid.as_ref().is_none_or(suits),
            "a grid with a positive step, and a finite centre for each column",
        )?;
        let held = ids.to_vec()?;
        let removed = held.iter().filter(|&&id| id == REMOVED).count();
        let numbering = held.into_iter().fold(numbering, Numbering::past);

        let restore = || {
            let mut store = Store::new(device, rows)?;
            store.write_rows(rows)?;
            store.write_ids(ids)?;
            require(!store.finite(count)?.contains(&false), "finite rows")?;
            store.count = count;
            let codes = grid.map_or(Ok(None), |grid| Codes::on(grid, store.rows(), settings))?;
            let graph = Graph::restore(store.rows(), links, entries, codes)?;
            Ok(Self { removed, ..Self::new(settings, store, graph, numbering)? })
        };
        finished(device, restore())
    }
}

fn require(holds: bool, what: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::InvalidInput(format!("a graph index must have {what}"))) }
}

/// The links are in host memory.
fn check_links(links: MatrixView<'_, u32>) -> Result<()> {
    let is_sound = |row: usize| {
        let list = links.host_row(row);
        let (used, padding) =
            list.split_at(list.iter().position(|&link| link == NOWHERE).unwrap_or(list.len()));
        let is_other_row = |link: &u32| (*link as usize) < links.rows() && *link as usize != row;
        let is_new = |place: usize| !used[..place].contains(&used[place]);
        used.iter().all(is_other_row)
            && (0..used.len()).all(is_new)
            && padding.iter().all(|&link| link == NOWHERE)
    };
    match (0..links.rows()).into_par_iter().find_first(|&row| !is_sound(row)) {
        None => Ok(()),
        Some(row) => Err(Error::InvalidInput(format!(
            "the links of row {row} are not distinct others among the graph's {} rows",
            links.rows()
        ))),
    }
}
