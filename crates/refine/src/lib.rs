//! Re-ranks each query's candidates by their exact distance.
//!
//! ```
//! use warpnear_refine::{Device, MatrixView, RefineParams, refine};
//!
//! let base = MatrixView::from_slice(&[0.0f32, 0.0, 3.0, 4.0, 1.0, 1.0], [3, 2])?;
//! let query = MatrixView::from_slice(&[3.0f32, 3.0], [1, 2])?;
//! let candidates = MatrixView::from_slice(&[0i64, -1, 2], [1, 3])?;
//! let found = refine(&Device::auto(), base, query, candidates, 1, &RefineParams::new())?;
//! assert_eq!(found.ids.to_vec()?, [2]);
//! # Ok::<(), warpnear_refine::Error>(())
//! ```

mod candidates;
mod cpu;
mod gpu;

pub use candidates::Candidates;
#[doc(no_inline)]
pub use warpnear_tensor::{
    Device, Error, Matrix, MatrixView, Metric, Neighbors, NeighborsMut, Result, Vectors, bf16, f16,
};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    use crate::{Device, MatrixView, Metric, NeighborsMut, Result, Vectors, cpu, gpu};

    /// Refines at least one query's candidates without checking them, so that a card only queues the work.
    ///
    /// # Safety
    ///
    /// All must be on `device`, with a row for each query, and each candidate a row of `base` or `u32::MAX`.
    pub unsafe fn queue_refine(
        device: &Device,
        base: Vectors<'_>,
        queries: Vectors<'_>,
        candidates: MatrixView<'_, u32>,
        metric: Metric,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        match device.is_cpu() {
            true => cpu::refine(device, base, queries, candidates.into(), metric, out),
            false => gpu::refine_typed(device, base, queries, candidates, metric, out, false),
        }
    }
}

/// How to refine.
#[derive(Clone, Debug, Default)]
pub struct RefineParams {
    metric: Metric,
}

impl RefineParams {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How nearness is measured. The default is [`Metric::L2`].
    #[must_use]
    pub fn metric(mut self, metric: Metric) -> Self {
        self.metric = metric;
        self
    }
}

/// Finds the `k` of each query's candidates that are nearest to it. Ties go to the lower row.
///
/// A repeated candidate is returned once, and one that is no row of `base` is an
/// [`Error::NoSuchCandidate`]. The results are on `device`. `base` is never copied: distances are computed
/// where it is, so a data set in host memory or in a mapped file may be larger than the card.
pub fn refine<'a>(
    device: &Device,
    base: impl Into<Vectors<'a>>,
    queries: impl Into<Vectors<'a>>,
    candidates: impl Into<Candidates<'a>>,
    k: usize,
    params: &RefineParams,
) -> Result<Neighbors> {
    let queries = queries.into();
    Neighbors::filled_by(device, [queries.rows(), k], |out| {
        refine_into(device, base, queries, candidates, params, out)
    })
}

/// Like [`refine`], into the caller's memory on any device. The shape of `out` gives `k`.
pub fn refine_into<'a>(
    device: &Device,
    base: impl Into<Vectors<'a>>,
    queries: impl Into<Vectors<'a>>,
    candidates: impl Into<Candidates<'a>>,
    params: &RefineParams,
    out: NeighborsMut<'_>,
) -> Result<()> {
    let (base, queries, candidates) = (base.into(), queries.into(), candidates.into());
    base.check_limits()?;
    queries.check_dim("queries", base.dim())?;
    if candidates.queries() != queries.rows() {
        return Err(Error::InvalidInput(format!(
            "there are {} rows of candidates for {} queries; supply a row for each",
            candidates.queries(),
            queries.rows()
        )));
    }
    Error::check_range("the number of candidates", candidates.per_query(), 0..=warpnear_tensor::MAX_ROWS)?;
    // Each candidate's row is read once, so sending it to another device costs more than its distance.
    let holder = if base.device() == device { device } else { base.device() };
    let worker = holder.clone().with_scratch_budget(device.scratch_budget());
    let refine = if worker.is_cpu() { cpu::refine } else { gpu::refine };
    out.fill_on(&worker, queries.rows(), |out| refine(&worker, base, queries, candidates, params.metric, out))
}
