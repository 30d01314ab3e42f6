//! Merging a part's graph into that of all rows, on the CPU.

use rayon::prelude::*;
use warpnear_kernels::search::key::{key, position, score};
use warpnear_tensor::Result;

use crate::in_parts::Union;
use crate::{GraphParams, Neighbors};

/// How many rows' lists a thread takes at once.
const STRETCH: usize = 1024;

/// `found` is on the host, with a list for each of the `members`, which ascend.
pub(crate) fn unite(
    union: &mut Union,
    members: &[u32],
    found: &Neighbors,
    params: &GraphParams<'_>,
) -> Result<()> {
    let (k, selves, sign) = (union.ids.columns, usize::from(params.include_self), params.metric.sign());
    let (found_ids, found_distances) = (found.ids.view(), found.distances.view());
    let stretches = union.ids.buffer.host_mut().par_chunks_mut(STRETCH * k);
    let stretches = stretches.zip(union.distances.host_mut().par_chunks_mut(STRETCH * k)).enumerate();
    stretches.for_each_init(Vec::new, |keys, (stretch, (ids, distances))| {
        let [start, end] = [stretch, stretch + 1]
            .map(|bound| members.partition_point(|&row| (row as usize) < bound * STRETCH));
        for member in start..end {
            let first = (members[member] as usize - stretch * STRETCH) * k;
            let (ids, distances) = (&mut ids[first..][..k], &mut distances[first..][..k]);
            let (new_ids, new_distances) = (found_ids.host_row(member), found_distances.host_row(member));
            if params.include_self {
                (ids[0], distances[0]) = (members[member].into(), new_distances[0]);
            }
            let held = ids.iter().zip(&*distances).skip(selves).filter(|&(&id, _)| id != -1);
            let new = new_ids.iter().zip(new_distances).skip(selves).filter(|&(&id, _)| id != -1);
            keys.clear();
            keys.extend(held.map(|(&id, distance)| key(sign * distance + 0.0, id as u32)));
            keys.extend(new.map(|(&id, distance)| key(sign * distance + 0.0, members[id as usize])));
            keys.sort_unstable_by_key(|&key| key.rotate_left(32));
            keys.dedup_by_key(|key| position(*key));
            keys.sort_unstable();
            for ((id, distance), &key) in ids.iter_mut().zip(distances).skip(selves).zip(&*keys) {
                (*id, *distance) = (position(key).into(), sign * score(key) + 0.0);
            }
        }
    });
    Ok(())
}
