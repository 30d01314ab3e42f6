//! Making an index.

use std::ops::ControlFlow;

use rayon::prelude::*;
use warpnear_core::internal::{try_collect, try_vec};
use warpnear_index::internal::{Calibration, Change, RowShape, RowStore, warn_of_skipped};
use warpnear_index::{Ids, Index as _};
use warpnear_kernels::search::key::NOWHERE;
use warpnear_nndescent::Progress;
use warpnear_tensor::internal::{batches, finished};
use warpnear_tensor::{Device, Error, Matrix, MatrixView, Result, Vectors};

use crate::fit::Shape;
use crate::graph::Graph;
use crate::params::Config;
use crate::{Index, IndexParams};

impl Index {
    /// An empty index for rows of this length and element type. A graph learns nothing else from them.
    pub fn train<'a>(device: &Device, rows: impl Into<Vectors<'a>>, params: &IndexParams) -> Result<Self> {
        Self::build(device, rows.into().slice_rows(0..0)?, params)
    }

    /// Like [`build`](Self::build), with an id for each row. With no rows, the index is ready for [`add`](Self::add).
    pub fn build_with_ids<'a>(
        device: &Device,
        rows: impl Into<Vectors<'a>>,
        ids: impl Into<Ids<'a>>,
        params: &IndexParams,
    ) -> Result<Self> {
        Self::build_with_progress(device, rows, ids, params, |_| ControlFlow::Continue(()))
    }

    /// Like [`build_with_ids`](Self::build_with_ids), and calls `progress` after each step of the search for neighbours,
    /// which is most of the work. If that breaks, the result is [`Error::Cancelled`].
    pub fn build_with_progress<'a>(
        device: &Device,
        rows: impl Into<Vectors<'a>>,
        ids: impl Into<Ids<'a>>,
        params: &IndexParams,
        mut progress: impl FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Self> {
        assemble(device, rows.into(), ids.into(), params, &mut |rows, _, config| {
            Graph::build(rows, config, &mut progress)
        })
    }

    /// An index of a store without hidden rows.
    #[doc(hidden)]
    pub fn of(store: RowStore, params: &IndexParams) -> Result<Self> {
        Self::linked(params.checked()?, &Calibration::default(), store)
    }

    /// Like [`build_with_ids`](Self::build_with_ids), from the caller's nearest neighbours of each row.
    ///
    /// `graph` may be on any device. It has row numbers, the nearest first, with −1 for none. A row itself and repeats
    /// are ignored, and so is whatever comes after the [intermediate degree](IndexParams::intermediate_degree). For
    /// an index under `ip`, give the neighbours under `l2`; rows of very uneven lengths do better with [`build`](Self::build).
    pub fn from_graph<'a>(
        device: &Device,
        rows: impl Into<Vectors<'a>>,
        graph: impl Into<MatrixView<'a, i64>>,
        ids: impl Into<Ids<'a>>,
        params: &IndexParams,
    ) -> Result<Self> {
        let (rows, graph) = (rows.into(), graph.into());
        if graph.rows() != rows.rows() || graph.columns() == 0 {
            return Err(Error::InvalidInput(format!(
                "the graph is {} × {}, for {} vectors; supply a row of neighbours for each",
                graph.rows(),
                graph.columns(),
                rows.rows()
            )));
        }
        assemble(device, rows, ids.into(), params, &mut |rows, change, config| {
            let near = cleaned(device, graph, &change.places, config.intermediate_degree)?;
            Graph::from_neighbors(rows, near, config)
        })
    }
}

fn assemble(
    device: &Device,
    rows: Vectors<'_>,
    ids: Ids<'_>,
    params: &IndexParams,
    link: &mut dyn FnMut(Vectors<'_>, &Change, Config) -> Result<Graph>,
) -> Result<Index> {
    rows.check_limits()?;
    let config = params.checked()?;
    rows.element_type().check_metric("rows", config.metric)?;
    params.check_fit(device, rows.dim(), rows.element_type(), rows.rows())?;
    let mut make = || {
        let mut store =
            RowStore::new(device, rows.dim(), rows.element_type())?.staying_on_host(params.host_originals);
        let change = store.append(rows, ids)?;
        let mut graph = link(store.rows(), &change, config)?;
        graph.lay_out(store.rows(), config);
        warn_of_skipped(&change.report);
        let index =
            Index { config, built_rows: store.visible(), store, graph, calibration: Calibration::default() };
        index.efforts().map(drop).map(|()| index)
    };
    let shape =
        RowShape { dim: rows.dim(), element: rows.element_type(), stays_on_host: params.host_originals };
    finished(device, make()).map_err(|error| Shape::new(shape, config).explained(error, device, rows.rows()))
}

/// The caller's graph among the rows at the `kept` places, with up to `most` distinct others for each.
fn cleaned(device: &Device, graph: MatrixView<'_, i64>, kept: &[u32], most: usize) -> Result<Matrix<u32>> {
    let (rows, columns) = (graph.rows(), most.min(graph.columns()));
    let mut numbers = try_collect(std::iter::repeat_n(NOWHERE, rows))?;
    kept.iter().zip(0..).for_each(|(&place, number)| numbers[place as usize] = number);
    let (mut near, mut copy) = (Matrix::unwritten(device, [kept.len(), columns])?, None);
    for batch in batches(rows, device.scratch_budget() / (graph.columns() * size_of::<i64>())) {
        let given = graph.slice_rows(batch.clone())?.on(&Device::cpu(), &mut copy)?;
        let stray =
            |row| Some((row, given.host_row(row).iter().find(|link| !(-1..rows as i64).contains(link))?));
        if let Some((row, link)) = (0..batch.len()).into_par_iter().find_map_first(stray) {
            return Err(Error::InvalidInput(format!(
                "row {} of the graph has the neighbour {link}, but there are {rows} rows; \
                 neighbours are row numbers from 0, or -1 for none",
                batch.start + row
            )));
        }
        let [start, end] =
            [batch.start, batch.end].map(|row| kept.partition_point(|&place| place < row as u32));
        let mut lists = try_vec((end - start) * columns)?;
        lists.par_chunks_exact_mut(columns).zip(&kept[start..end]).for_each(|(list, &place)| {
            let own = given.host_row(place as usize - batch.start);
            let mut filled = 0;
            for link in own
                .iter()
                .filter(|&&link| link != -1 && link != place.into())
                .map(|&link| numbers[link as usize])
            {
                if link != NOWHERE && filled < columns && !list[..filled].contains(&link) {
                    list[filled] = link;
                    filled += 1;
                }
            }
            list[filled..].fill(NOWHERE);
        });
        near.buffer_mut().write(start * columns, &lists)?;
    }
    Ok(near)
}
