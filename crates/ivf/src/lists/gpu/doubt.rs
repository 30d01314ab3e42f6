//! Finding on a card which queries have had too few candidates.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::ivf::DOUBT;
use warpnear_kernels::ivf::doubt::{Doubt, WITNESSES};
use warpnear_search::NeighborsMut;
use warpnear_search::internal::gpu::kernel_rows;
use warpnear_tensor::Result;

use super::{CardLists, origins};
use crate::lists::Candidates;
use crate::model::Model;

pub(super) fn doubts(
    lists: &CardLists,
    model: &Model,
    Candidates { queries, found, planes, bound }: Candidates<'_>,
    mut ranked: NeighborsMut<'_>,
) -> Result<Vec<u8>> {
    let count = queries.rows();
    assert!(found.ids.rows() == count && ranked.queries() == count);
    assert!(found.ids.columns() >= WITNESSES as usize && ranked.k() > 0);
    let doubts = Buffer::unwritten(&model.device, count)?;
    let job = Doubt {
        pages: lists.pages(),
        planes,
        bound,
        origins: origins(model),
        queries: kernel_rows(queries),
        query_count: count as u32,
        places: found.ids.view().global().cast(),
        estimates: found.distances.view().global(),
        candidates: found.ids.columns() as u32,
        distances: ranked.global().1,
        k: ranked.k() as u32,
        doubts: doubts.global(),
    };
    // SAFETY: every matrix is on the card with a row for each query, and each place is −1 or holds a row.
    unsafe { model.device.launch(&DOUBT, Launch::covering(32 * count), &job)? };
    doubts.to_vec()
}
