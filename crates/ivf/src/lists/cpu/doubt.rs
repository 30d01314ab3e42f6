//! Finding on the CPU which queries have had too few candidates, as the kernel of the same name does.

use rayon::prelude::*;
use warpnear_core::internal::{Spare, try_vec};
use warpnear_kernels::ivf::doubt::WITNESSES;
use warpnear_search::NeighborsMut;
use warpnear_search::internal::cpu::{floats, simd};
use warpnear_tensor::Result;

use super::HostLists;
use crate::ids::locate;
use crate::lists::Candidates;
use crate::model::Model;

pub(super) fn doubts(
    lists: &HostLists,
    model: &Model,
    Candidates { queries, found, planes, bound }: Candidates<'_>,
    mut ranked: NeighborsMut<'_>,
) -> Result<Vec<u8>> {
    let (k, centroids) = (ranked.k(), model.centroids.matrix().view());
    let distances = &*ranked.host().1;
    let doubts = |[buffer, query]: &mut [Spare<f32>; 2], number: usize| {
        let (places, last) = (found.ids.view().host_row(number), found.ids.columns() - 1);
        if places[last] == -1 {
            return false;
        }
        floats(queries, number..number + 1, buffer).clone_into(query);
        if model.metric().normalizes() && !simd::normalize(query) {
            return false;
        }
        let distance = distances[(number + 1) * k - 1];
        let squares = places.iter().rev().take(WITNESSES as usize).map(|&place| {
            let (list, offset) = locate(place);
            let [scale, _] = planes.host_factors(lists.lists[list].codes(offset, 1));
            let away = match model.is_residual() {
                true => simd::squared_distance(query, 1.0, centroids.host_row(list)),
                false => simd::squared_norm(query),
            };
            f64::from(scale).powi(2) * away.min(f64::from(bound.reach(distance)).powi(2))
        });
        let estimate = found.distances.view().host_row(number)[last];
        bound.doubts(estimate, distance, squares.sum())
    };
    let mut all = try_vec(queries.rows())?;
    let each = all.par_iter_mut().enumerate().with_min_len(64);
    each.for_each_init(
        || [(); 2].map(|()| Spare::with_capacity(model.dim())),
        |buffers, (number, doubt)| *doubt = doubts(buffers, number).into(),
    );
    Ok(all)
}
