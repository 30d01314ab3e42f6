//! k-nearest-neighbour graphs, by NN-Descent.
//!
//! ```
//! use warpnear_nndescent::{Device, GraphParams, MatrixView, build};
//!
//! let rows = MatrixView::from_slice(&[0.0f32, 1.0, 3.0, 7.0], [4, 1])?;
//! let graph = build(&Device::auto(), rows, 2, &GraphParams::new())?;
//! assert_eq!(graph.neighbors.ids.to_vec()?, [1, 2, 0, 2, 1, 0, 2, 1]);
//! assert_eq!(graph.neighbors.distances.to_vec()?[..2], [1.0, 9.0]);
//! # Ok::<(), warpnear_nndescent::Error>(())
//! ```

mod bit_means;
mod cells;
mod cpu;
mod descent;
mod estimate;
mod gpu;
mod in_parts;
mod lists;
mod params;
mod partition;
mod progress;
mod seeds;
mod small;
mod space;

use std::ops::ControlFlow;

use warpnear_core::internal::Buffer;
use warpnear_search::internal::non_finite_rows;
use warpnear_tensor::internal::{Staging, finished};

pub use params::{GraphParams, Start};
use partition::Room;
pub use progress::Progress;
use progress::Reporter;
#[doc(no_inline)]
pub use warpnear_search::Neighbors;
#[doc(no_inline)]
pub use warpnear_tensor::{Device, Error, Matrix, MatrixView, Metric, Result, Vectors, bf16, f16};

/// Each row's nearest rows.
#[derive(Debug)]
#[non_exhaustive]
pub struct Graph {
    /// A row of `k` for each row, nearest first and with exact distances, on the device that built it.
    pub neighbors: Neighbors,
    /// The share of the true neighbours that the graph has, estimated from a sample of its rows. It is `None`
    /// if the sample was switched off.
    pub recall: Option<f64>,
    /// The rounds of descent that it took; or the most that a part took, if it was built in parts.
    pub rounds: usize,
}

/// A graph, and how many of its rows are finite.
struct Built {
    graph: Graph,
    finite: usize,
}

/// What a search leaves: other rows for each row, roughly nearest first, padded with `u32::MAX`.
struct Draft {
    candidates: Matrix<u32>,
    /// Every row once, with near ones close together.
    order: Option<Buffer<u32>>,
    /// How many rows are finite, if the search has counted them.
    finite: Option<usize>,
    recall: Option<f64>,
    rounds: usize,
}

/// Finds the `k` nearest other rows of each row. Ids are row numbers.
///
/// `rows` may be on any device. Over about ten million, or fewer under a small scratch budget, are searched in parts, and need
/// not fit on `device`. A row with a NaN or an infinity has no neighbours and
/// is nobody's, and a `tracing` warning counts those. A row with fewer than `k` others is padded with id −1.
pub fn build<'a>(
    device: &Device,
    rows: impl Into<Vectors<'a>>,
    k: usize,
    params: &GraphParams<'_>,
) -> Result<Graph> {
    build_with_progress(device, rows, k, params, |_| ControlFlow::Continue(()))
}

/// Like [`build`], and calls `progress` after each step. If that breaks, the result is [`Error::Cancelled`].
pub fn build_with_progress<'a>(
    device: &Device,
    rows: impl Into<Vectors<'a>>,
    k: usize,
    params: &GraphParams<'_>,
    mut progress: impl FnMut(&Progress) -> ControlFlow<()>,
) -> Result<Graph> {
    build_graph(device, rows.into(), k, params, Reporter::new(&mut progress))
}

fn build_graph(
    device: &Device,
    rows: Vectors<'_>,
    k: usize,
    params: &GraphParams<'_>,
    reporter: Reporter<'_>,
) -> Result<Graph> {
    let Built { graph, finite } = checked(device, rows, k, params, || {
        let is_exact = small::is_better(device, rows.rows(), others(rows, k, params), params);
        match is_exact || (Room { device, rows, k }).holds_all() {
            true => in_one_piece(device, rows.on(device, &mut Staging::default())?, k, params, reporter),
            false => in_parts::build(device, rows, k, params, reporter),
        }
    })?;
    if finite < rows.rows() {
        let (skipped, all) = (rows.rows() - finite, rows.rows());
        tracing::warn!("{skipped} of {all} rows have a NaN or an infinity, and are left out of the graph");
    }
    Ok(graph)
}

/// Checks a request, and has `work` answer it.
fn checked<T>(
    device: &Device,
    rows: Vectors<'_>,
    k: usize,
    params: &GraphParams<'_>,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    rows.check_limits()?;
    rows.element_type().check_metric("rows", params.metric)?;
    Error::check_range("k", k, 0..=warpnear_tensor::MAX_ROWS)?;
    params.check(rows.rows())?;
    finished(device, work())
}

/// How many other rows a list of `k` can have.
fn others(rows: Vectors<'_>, k: usize, params: &GraphParams<'_>) -> usize {
    k.saturating_sub(params.include_self.into()).min(rows.rows().saturating_sub(1))
}

/// The graph of rows that are on the device.
fn in_one_piece(
    device: &Device,
    rows: Vectors<'_>,
    k: usize,
    params: &GraphParams<'_>,
    reporter: Reporter<'_>,
) -> Result<Built> {
    let others = others(rows, k, params);
    // A join's scores are rounded, so a few more than are wanted get their exact distances.
    let draft = draft(device, rows, others, others + others / 4 + 2, params, reporter)?;
    let finish = if device.is_cpu() { cpu::finish } else { gpu::finish };
    let neighbors = Neighbors::filled_by(device, [rows.rows(), k], |out| {
        out.fill_on(device, rows.rows(), |out| finish(rows, &draft, params, out))
    })?;
    let finite = match draft.finite {
        Some(finite) => finite,
        None => rows.rows() - non_finite_rows(rows)?.len(),
    };
    Ok(Built { graph: Graph { neighbors, recall: draft.recall, rounds: draft.rounds }, finite })
}

/// From `k` to `width` candidates for each row, among which are nearly all of its `k` nearest.
fn draft(
    device: &Device,
    rows: Vectors<'_>,
    k: usize,
    width: usize,
    params: &GraphParams<'_>,
    reporter: Reporter<'_>,
) -> Result<Draft> {
    match small::is_better(device, rows.rows(), k, params) {
        true => small::draft(device, rows, k, params.metric, reporter),
        false => descent::draft(device, rows, k, width, params, reporter),
    }
}

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    use super::*;
    pub use crate::partition::{Division, GUEST, MOST_WHOLE_ROWS, Part, Partition, Room};

    /// Whether [`positions`] searches exactly, and so rounds nothing.
    pub fn is_exact(rows: Vectors<'_>, k: usize, params: &GraphParams<'_>) -> bool {
        small::is_better(rows.device(), rows.rows(), k, params)
            || space::Space::of_bytes(rows.element_type(), rows.dim(), params.metric).is_some()
    }

    /// The graph as row numbers, padded with `u32::MAX` and never with the row itself. Their order is that of
    /// rounded distances.
    pub fn positions<'a>(
        device: &Device,
        rows: impl Into<Vectors<'a>>,
        k: usize,
        params: &GraphParams<'_>,
        progress: &mut dyn FnMut(&Progress) -> ControlFlow<()>,
    ) -> Result<Matrix<u32>> {
        let rows = rows.into();
        checked(device, rows, k, params, || {
            let mut staging = Staging::default();
            let rows = rows.on(device, &mut staging)?;
            Ok(draft(device, rows, k, k, params, Reporter::new(progress))?.candidates)
        })
    }
}
