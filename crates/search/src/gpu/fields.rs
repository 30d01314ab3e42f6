//! Host values as the fields of kernel jobs.

use warpnear_core::internal::{Buffer, Form};
use warpnear_core::{Device, Metric};
use warpnear_kernels::search::id_set::IdSet;
use warpnear_kernels::search::job::Searchers;
use warpnear_kernels::search::key::{NOWHERE, key};
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::rows::{Plain, Rows};
use warpnear_kernels::search::screen::deal::Deal;
use warpnear_kernels::search::source::Slice;
use warpnear_kernels::search::{distance, hamming, matrix};
use warpnear_kernels::simt::Global;

use crate::goal::{Goal, Radius};
use crate::{NeighborsMut, Vectors};

/// Vectors on a card, as kernels read them.
pub fn kernel_rows(vectors: Vectors<'_>) -> Rows {
    let (start, stride) = (vectors.bytes().global(), vectors.bytes().stride() as u64);
    let element = vectors.element_type().for_kernels();
    Rows { start, stride, format: Plain::new(vectors.dim() as u32, element, start.address() | stride) }
}

/// Vectors on a card as what is searched, numbered from `first`.
pub fn kernel_slice(vectors: Vectors<'_>, first: usize) -> Slice {
    Slice {
        rows: kernel_rows(vectors),
        first: first as u32,
        count: vectors.rows() as u32,
        allowed: IdSet::ALL,
        deal: Deal::IN_ORDER,
    }
}

/// The kernels that search a matrix under a metric.
pub fn matrix_searchers(metric: Metric) -> &'static Searchers<Slice> {
    if metric.reads_bits() { &hamming::SEARCHERS } else { &matrix::SEARCHERS }
}

/// A metric as kernels know it. `hamming` is `l1` to the kernels that read bits.
pub fn kernel_metric(metric: Metric) -> distance::Metric {
    match metric.form() {
        Form::Squares if metric.is_root() => distance::Metric::Euclidean,
        Form::Squares => distance::Metric::L2,
        Form::Product => distance::Metric::InnerProduct,
        Form::Angle => distance::Metric::Cosine,
        Form::Gaps | Form::Bits => distance::Metric::L1,
    }
}

/// Results on a card, as kernels write them.
pub fn kernel_output(out: &mut NeighborsMut<'_>) -> Output {
    let (ids, distances) = out.global();
    Output { ids, distances, ..Output::of(out.k() as u32) }
}

/// Borrowed memory of a card that a search writes to, with a row for each query.
pub struct Sink<'a> {
    device: &'a Device,
    queries: usize,
    output: Output,
}

impl<'a> Sink<'a> {
    /// For what a goal asks.
    pub fn of(metric: Metric, goal: &'a mut Goal<'_>) -> Self {
        let plain = kernel_output(&mut goal.out);
        let output = goal.radius.map_or(plain, |Radius { distance, counts }| Output {
            keys: plain.ids.cast(),
            counts: Global::at(counts as u64),
            limit: key(kernel_metric(metric).distance(distance), NOWHERE),
            ..plain
        });
        Self { device: goal.out.device(), queries: goal.out.queries(), output }
    }

    /// For the numbers of the `k` nearest rows, padded with `u32::MAX`.
    pub fn positions(positions: &'a mut Buffer<u32>, k: usize, queries: usize) -> Self {
        assert_eq!(positions.len(), queries * k);
        let output = Output { positions: positions.global(), ..Output::of(k as u32) };
        Self { device: positions.device(), queries, output }
    }

    /// The same, with their distances unless there is no room for any.
    #[must_use]
    pub fn with_distances(mut self, distances: &'a mut Buffer<f32>) -> Self {
        if !distances.is_empty() {
            assert!(
                distances.len() == self.queries * self.output.k as usize && distances.device() == self.device
            );
            self.output.distances = distances.global();
        }
        self
    }

    /// The field of a job on `device` for these queries.
    pub fn output(&self, device: &Device, queries: Vectors<'_>) -> Output {
        assert!(self.device == device && self.queries == queries.rows());
        self.output
    }
}
