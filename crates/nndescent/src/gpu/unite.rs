//! Merging a part's graph into that of all rows, on a card.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::nndescent::UNITE;
use warpnear_kernels::nndescent::unite::Unite;
use warpnear_search::internal::gpu::kernel_metric;
use warpnear_tensor::Result;

use crate::in_parts::Union;
use crate::{GraphParams, Neighbors};

/// `found` is on the card, with a list for each of the `members`.
pub(crate) fn unite(
    union: &mut Union,
    members: &[u32],
    found: &Neighbors,
    params: &GraphParams<'_>,
) -> Result<()> {
    let (device, k) = (union.ids.device(), union.ids.columns);
    assert!([found.ids.rows(), found.ids.columns()] == [members.len(), k]);
    let members = Buffer::from_slice(device, members)?;
    let job = Unite {
        members: members.global(),
        count: members.len() as u32,
        found_ids: found.ids.view().global(),
        found_distances: found.distances.view().global(),
        ids: union.ids.buffer.global(),
        distances: union.distances.global(),
        k: k as u32,
        selves: params.include_self.into(),
        metric: kernel_metric(params.metric),
    };
    // SAFETY: the members are distinct rows, what was found are places among them, and each warp has its shared memory.
    unsafe {
        device.launch(&UNITE, Launch::new(members.len().div_ceil(2), 64).shared(2 * job.warp_bytes()), &job)
    }
}
