//! Ranking candidates in flat lists on a card.

use warpnear_core::internal::Launch;
use warpnear_kernels::ivf::rerank::{Placed, RERANK};
use warpnear_kernels::search::job::Search;
use warpnear_kernels::search::rows::Plain;
use warpnear_kernels::simt::Global;
use warpnear_search::NeighborsMut;
use warpnear_search::internal::gpu::{Heaps, kernel_metric, kernel_output, kernel_rows, ranking_threads};
use warpnear_tensor::{MatrixView, Result, Vectors};

use super::CardLists;
use crate::lists::Naming;
use crate::model::Model;

pub(super) fn rank(
    lists: &CardLists,
    model: &Model,
    queries: Vectors<'_>,
    places: MatrixView<'_, i64>,
    naming: Naming,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let (device, count) = (&model.device, places.columns());
    assert!(places.rows() == queries.rows() && out.queries() == queries.rows() && model.coder().is_none());
    let kept = out.k().min(count);
    let threads = ranking_threads(device, queries.rows(), count, kept);
    let heaps = Heaps::new(device, kept, queries.rows(), threads)?;
    let format =
        Plain::new(model.dim() as u32, model.code_element().for_kernels(), lists.layout.row_bytes.into());
    let job = Search {
        source: Placed {
            pages: lists.pages_for(naming),
            places: places.global().cast(),
            count: count as u32,
            format,
        },
        queries: kernel_rows(queries),
        metric: kernel_metric(model.metric()),
        heap: heaps.heap,
        carried: Global::NULL,
        output: kernel_output(&mut out),
    };
    // SAFETY: every matrix is on the card with a row for each block, and each place is −1 or holds a row.
    unsafe {
        device.launch(&RERANK, Launch::new(queries.rows(), threads).shared(heaps.heap.shared_bytes()), &job)
    }
}
