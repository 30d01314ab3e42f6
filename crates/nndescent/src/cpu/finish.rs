//! Exact distances on the CPU.

use rayon::prelude::*;
use warpnear_core::internal::try_collect;
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::NeighborsMut;
use warpnear_search::internal::cpu::{Best, RowQuery, distance_of, simd};
use warpnear_tensor::{Result, Vectors};

use crate::{Draft, GraphParams};

/// Measures each row's candidates exactly, and writes the best. Everything is on the host.
pub(crate) fn finish(
    rows: Vectors<'_>,
    draft: &Draft,
    params: &GraphParams<'_>,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let (k, metric, selves) = (out.k(), params.metric, usize::from(params.include_self));
    let (all, width) = (draft.candidates.buffer().host(), draft.candidates.columns());
    let (ids, distances) = out.host();
    let mut results = try_collect(ids.chunks_mut(k).zip(distances.chunks_mut(k)).enumerate())?;
    if let Some(order) = &draft.order {
        // The rows of a cell share their candidates, which so stay in the cache.
        let mut by_row = try_collect(results.drain(..).map(Some))?;
        results.extend(order.host().iter().filter_map(|&row| by_row[row as usize].take()));
    }
    results.into_par_iter().for_each_init(
        <[Vec<f32>; 2]>::default,
        |[own_buffer, buffer], (row, (ids, distances))| {
            let (mut own, mut best) = (Best::new(selves), Best::new(k - selves));
            if let Some(query) = RowQuery::new(metric, rows, row, own_buffer) {
                own.offer(query.key(rows, row, buffer), row as u64);
                let candidates = all[row * width..][..width].iter().filter(|&&other| other != NOWHERE);
                let mut upcoming = candidates.clone().skip(1);
                for &other in candidates {
                    upcoming.next().inspect(|&&next| simd::prefetch(rows.bytes().host_row(next as usize)));
                    best.offer(query.key(rows, other as usize, buffer), other.into());
                }
            }
            for (best, ranks) in [(own, 0..selves), (best, selves..k)] {
                let part = (&mut ids[ranks.clone()], &mut distances[ranks]);
                best.write(part, |row| row as i64, |key| distance_of(metric, key));
            }
        },
    );
    Ok(())
}
