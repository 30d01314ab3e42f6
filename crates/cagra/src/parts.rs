//! A graph as plain data, for files.

use std::ops::ControlFlow;

use rayon::prelude::*;
use warpnear_core::internal::pieces;
use warpnear_index::Index as _;
use warpnear_index::internal::{Calibration, RowStore};
use warpnear_kernels::search::key::NOWHERE;
use warpnear_tensor::internal::finished;
use warpnear_tensor::{Device, Error, MAX_ROWS, MatrixView, Metric, Result};

use crate::codes::{Codes, Grid, SketchGrid};
use crate::graph::Graph;
use crate::params::Config;
use crate::{Index, IndexParams, Progress};

/// All that an index is made of, but for its store.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)] // the others are as the index and its parameters have them
pub struct Parts<'a> {
    pub metric: Metric,
    pub intermediate_degree: usize,
    pub seed: u64,
    pub built_rows: usize,
    /// The least width of a search that names no effort, if a Faiss file has set one.
    pub least_width: Option<usize>,
    /// `degree` distinct other rows for each row, padded at the end with `u32::MAX`.
    pub links: MatrixView<'a, u32>,
    /// Where walks start, ascending. Every row can be reached from one of them, but not from each.
    pub entries: &'a [u32],
    /// The centre and the step of the 8-bit copy that walks read, if there is one.
    pub grid: Option<(&'a [f32], f32)>,
    /// The origins and the spacing of the levels of a 4-bit copy, in steps of that grid, if there is one.
    pub levels: Option<(&'a [f32], f32)>,
}

impl Index {
    /// Copies nothing.
    #[doc(hidden)]
    pub fn parts(&self) -> Parts<'_> {
        let grid = self.graph.codes.as_ref().map(|codes| &codes.grid).or(self.graph.spare_grid.as_ref());
        Parts {
            metric: self.metric(),
            intermediate_degree: self.config.intermediate_degree,
            seed: self.config.seed,
            built_rows: self.built_rows,
            least_width: self.config.least_width,
            links: self.graph.links.view(self.store.rows().rows()),
            entries: &self.graph.entries.rows,
            grid: grid.map(|grid| (grid.centre.as_slice(), grid.step)),
            levels: grid
                .and_then(|grid| grid.levels.as_ref())
                .map(|levels| (levels.origins.as_slice(), levels.spacing)),
        }
    }

    #[doc(hidden)]
    pub fn store(&self) -> &RowStore {
        &self.store
    }

    /// Lets tests make a graph by hand. It checks every part, and work on a card may still be queued.
    #[doc(hidden)]
    pub fn from_parts(store: RowStore, parts: Parts<'_>) -> Result<Self> {
        Self::before_layout(store, parts).map(Self::laid_out)
    }

    pub(crate) fn before_layout(store: RowStore, parts: Parts<'_>) -> Result<Self> {
        let (
            Parts {
                metric,
                intermediate_degree,
                seed,
                built_rows,
                least_width,
                links,
                entries,
                grid,
                levels,
            },
            rows,
        ) = (parts, store.rows());
        let params = IndexParams::new().metric(metric).seed(seed).host_originals(store.stays_on_host());
        let config = params.degree(links.columns()).intermediate_degree(intermediate_degree).checked()?;
        let config = Config { least_width, ..config };
        rows.element_type().check_metric("rows", metric)?;
        let (count, mut copy) = (rows.rows(), None);
        require(links.rows() == count, "links for each row")?;
        let links = links.on(&Device::cpu(), &mut copy)?;
        check_links(links)?;
        let are_rows =
            entries.is_sorted_by(|a, b| a < b) && entries.last().is_none_or(|&last| (last as usize) < count);
        require(are_rows, "entries that are row numbers, in ascending order")?;
        let levels = levels.map(|(origins, spacing)| SketchGrid { origins: origins.to_vec(), spacing });
        let grid = grid.map(|(centre, step)| Grid { centre: centre.to_vec(), step, metric, levels });
        let suits = |grid: &Grid| grid.is_valid() && grid.centre.len() == rows.dim();
        require(
            grid.as_ref().is_none_or(suits),
            "a grid with a positive step, and a finite centre for each column",
        )?;
        require(
            grid.iter().all(|grid| grid.levels.iter().all(|levels| levels.suit(grid))),
            "levels that are 1 to 17 steps apart, with a finite origin for each column",
        )?;
        let graph = if store.mapping().is_some() {
            Graph::mapped(rows, links, entries, grid)?
        } else {
            let codes = grid.map_or(Ok(None), |grid| Codes::on(grid, rows, config))?;
            Graph::restore(rows, links, entries, codes)?
        };
        Ok(Self {
            config,
            store,
            graph,
            built_rows: built_rows.min(MAX_ROWS),
            calibration: Calibration::default(),
        })
    }

    /// Like [`build_with_progress`](Self::build_with_progress), of the rows that `fill` puts into an empty store.
    #[doc(hidden)]
    pub fn build_in(
        store: RowStore,
        params: &IndexParams,
        fill: impl FnOnce(RowStore) -> Result<RowStore>,
        mut progress: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Self> {
        let (config, device) = (params.checked()?, store.device().clone());
        store.element().check_metric("rows", config.metric)?;
        let build = |store: RowStore| {
            let mut graph = Graph::build(store.rows(), config, &mut progress)?;
            graph.lay_out(store.rows(), config);
            let index = Self {
                config,
                built_rows: store.visible(),
                store,
                graph,
                calibration: Calibration::default(),
            };
            index.efforts().map(drop).map(|()| index)
        };
        finished(&device, fill(store.staying_on_host(params.host_originals)).and_then(build))
    }

    /// An index on another program's links, which are in host memory, and as [`Parts`] has them. Its entries are these
    /// rows and more. Work on a card may still be queued.
    #[doc(hidden)]
    pub fn from_links(
        store: RowStore,
        metric: Metric,
        links: MatrixView<'_, u32>,
        entries: &[u32],
        least_width: usize,
    ) -> Result<Self> {
        let config = IndexParams::new().metric(metric).degree(links.columns()).checked()?;
        let config =
            Config { least_width: Some(least_width), host_originals: store.stays_on_host(), ..config };
        let mut graph = Graph::adopt(store.rows(), links, entries, config)?;
        graph.lay_out(store.rows(), config);
        Ok(Self { config, built_rows: store.visible(), store, graph, calibration: Calibration::default() })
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
    pieces(links.rows(), links.bytes().columns()).try_for_each(|piece| {
        let piece = piece?;
        match piece.clone().into_par_iter().find_first(|&row| !is_sound(row)) {
            None => links.slice_rows(piece).map(|piece| piece.let_go()),
            Some(row) => Err(Error::InvalidInput(format!(
                "the links of row {row} are not distinct others among the graph's {} rows",
                links.rows()
            ))),
        }
    })
}
