//! Ranking candidates by their originals on the CPU.

use warpnear_refine::internal::{Scattered, Tagged, plain_keys, rank_scattered};
use warpnear_search::NeighborsMut;
use warpnear_search::internal::cpu::RowQuery;
use warpnear_tensor::{MatrixView, Result, Vectors};

use super::HostLists;
use crate::ids::locate;
use crate::lists::Naming;
use crate::model::Model;

pub(super) fn rank(
    lists: &HostLists,
    model: &Model,
    queries: Vectors<'_>,
    places: MatrixView<'_, i64>,
    naming: Naming,
    out: NeighborsMut<'_>,
) -> Result<()> {
    rank_scattered(&Placed { lists, model, places, naming }, model.metric(), queries, places.columns(), out)
}

/// A tag has a candidate's turn in its upper half, and its list in the lower.
struct Placed<'a> {
    lists: &'a HostLists,
    model: &'a Model,
    places: MatrixView<'a, i64>,
    naming: Naming,
}

impl Scattered for Placed<'_> {
    fn gather<'a>(&'a self, query: usize, rows: &mut Vec<Tagged<'a>>) {
        let places = (0u64..).zip(self.places.host_row(query)).filter(|&(_, &place)| place != -1);
        rows.extend(places.map(|(turn, &place)| {
            let (list, offset) = locate(place);
            if self.naming == Naming::Ids {
                self.lists.lists[list].prefetch_id(offset);
            }
            (turn << 32 | list as u64, self.lists.lists[list].codes(offset, 1))
        }));
    }

    #[inline]
    fn keys<const N: usize>(
        &self,
        query: &RowQuery<'_>,
        rows: [Tagged<'_>; N],
        wide: &mut [f32],
    ) -> [f64; N] {
        let (RowQuery::Numbers(numbers), Some(planes)) = (query, self.model.planes()) else {
            return plain_keys(query, self.model.code_element(), rows, wide);
        };
        let (centroids, wide) = (self.model.centroids.matrix().view(), &mut wide[..self.model.dim()]);
        rows.map(|(tag, code)| {
            self.model.decode(code, centroids.host_row(tag as u32 as usize), wide);
            numbers.estimate(wide, planes.host_factors(code)[1])
        })
    }

    fn name(&self, query: usize, tag: u64) -> i64 {
        let (list, offset) = locate(self.places.host_row(query)[(tag >> 32) as usize]);
        self.lists.name(self.naming, list, offset)
    }
}
