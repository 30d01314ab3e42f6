//! Ranking candidates in flat lists on the CPU.

use rayon::prelude::*;
use warpnear_search::NeighborsMut;
use warpnear_search::internal::cpu::{Best, Query, distance_of, floats, simd, widen};
use warpnear_tensor::{ElementType, MatrixView, Result, Vectors};

use super::HostLists;
use crate::ids::locate;
use crate::lists::Naming;
use crate::model::Model;

/// The start of a row is asked for this many turns ahead.
const LEAD: usize = 2;
const PREFETCH_BYTES: usize = 2048;

pub(super) fn rank(
    lists: &HostLists,
    model: &Model,
    queries: Vectors<'_>,
    places: MatrixView<'_, i64>,
    naming: Naming,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let (k, metric, element) = (out.k(), model.metric(), model.code_element());
    Best::check_memory(places.columns())?;
    let row = |place: i64| {
        (place != -1).then(|| locate(place)).map(|(list, offset)| lists.lists[list].codes(offset, 1))
    };
    let (ids, distances) = out.host();
    ids.par_chunks_mut(k).zip(distances.par_chunks_mut(k)).enumerate().for_each_init(
        || (Vec::new(), vec![0.0; model.dim()]),
        |(query_buffer, wide), (number, result)| {
            let (places, mut best) = (places.host_row(number), Best::new(k));
            if let Some(query) = Query::new(metric, floats(queries, number..number + 1, query_buffer)) {
                for (turn, bytes) in
                    places.iter().enumerate().filter_map(|(turn, &place)| Some((turn, row(place)?)))
                {
                    if let Some(later) = places.get(turn + LEAD).copied().and_then(row) {
                        simd::prefetch(&later[..later.len().min(PREFETCH_BYTES)]);
                    }
                    let key = if element == ElementType::F32 {
                        query.key(bytemuck::cast_slice(bytes))
                    } else {
                        widen(element, bytes, wide);
                        query.key(wide)
                    };
                    best.offer(key, turn as u64);
                }
            }
            let name = |turn: u64| {
                let (list, offset) = locate(places[turn as usize]);
                lists.name(naming, list, offset)
            };
            best.write(result, name, |key| distance_of(metric, key));
        },
    );
    Ok(())
}
