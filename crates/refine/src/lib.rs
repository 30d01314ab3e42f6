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
mod doubt;
mod gpu;
mod overlap;
mod ranking;

pub use candidates::Candidates;
use warpnear_search::internal::Scratch;
#[doc(no_inline)]
pub use warpnear_search::{Neighbors, NeighborsMut};
#[doc(no_inline)]
pub use warpnear_tensor::{Device, Error, Matrix, MatrixView, Metric, Result, Vectors, bf16, f16};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    use warpnear_search::internal::Scratch;

    pub use crate::doubt::{Doubt, WIDENING, normal_tail};
    pub use crate::overlap::{Refinement, overlaps};
    pub use crate::ranking::{Scattered, Tagged, plain_keys, rank_scattered};
    use crate::{Candidates, MatrixView, Metric, NeighborsMut, Result, Vectors, cpu, gpu};

    /// [`refine_into`](crate::refine_into) for checked input, within a part of the budget.
    pub fn refine_within(
        scratch: Scratch<'_>,
        base: Vectors<'_>,
        queries: Vectors<'_>,
        candidates: Candidates<'_>,
        metric: Metric,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        // Each candidate's row is read once, so sending it to another device costs more than its distance.
        let holder = if base.device() == scratch.device { scratch.device } else { base.device() };
        let (scratch, refine) =
            (Scratch { device: holder, ..scratch }, if holder.is_cpu() { cpu::refine } else { gpu::refine });
        out.fill_on(holder, queries.rows(), |out| refine(scratch, base, queries, candidates, metric, out))
    }

    /// The same for at least one query, with all on the device. A card only queues the work, and passes over any
    /// candidate that is no row.
    pub fn queue_refine(
        scratch: Scratch<'_>,
        base: Vectors<'_>,
        queries: Vectors<'_>,
        candidates: MatrixView<'_, u32>,
        metric: Metric,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        match scratch.device.is_cpu() {
            true => cpu::refine(scratch, base, queries, candidates.into(), metric, out),
            false => gpu::refine_typed(scratch, base, queries, candidates, metric, out, false),
        }
    }
}

warpnear_core::params! {
    /// How to refine.
    pub struct RefineParams {
        /// How nearness is measured. The default is [`Metric::L2`].
        metric: Metric = Metric::L2,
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
    base.element_type().check_metric("rows", params.metric)?;
    queries.element_type().check_metric("queries", params.metric)?;
    if candidates.queries() != queries.rows() {
        return Err(Error::InvalidInput(format!(
            "there are {} rows of candidates for {} queries; supply a row for each",
            candidates.queries(),
            queries.rows()
        )));
    }
    Error::check_range("the number of candidates", candidates.per_query(), 0..=warpnear_tensor::MAX_ROWS)?;
    internal::refine_within(Scratch::of(device), base, queries, candidates, params.metric, out)
}
