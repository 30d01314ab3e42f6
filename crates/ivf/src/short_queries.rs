//! Searching RaBitQ's codes for the inner products of queries that are far shorter than the rows.
//!
//! An estimate's error grows with `‖q − c‖`, which does not shrink with the query, and so it would drown the products.
//! A longer query has the same neighbours. So it is searched at one to two times the centroids' length, and its products are
//! scaled back. The factor is a power of two, which rounds nothing.

use warpnear_core::internal::{Spare, cached};
use warpnear_index::internal::{AnySearcher, Searcher, any_searcher};
use warpnear_quant::internal::Batch;
use warpnear_search::internal::{Goal, Scratch, row_scales};
use warpnear_tensor::{Matrix, Result, Vectors};

use crate::Index;

/// A query is left alone unless the centroids are this many times as long.
const SHORT: f32 = 2.0;

/// For a zero query, whose products then come to next to nothing.
const MOST_DOUBLINGS: f32 = 126.0;

struct Lengthening<'a> {
    inner: AnySearcher<'a>,
    dim: usize,
    /// The root mean square of the centroids' lengths.
    length: f32,
}

impl Index {
    /// `inner`, behind what lengthens short queries if this index needs that. One from Faiss keeps Faiss's estimates.
    pub(crate) fn lengthening<'a>(&self, inner: AnySearcher<'a>) -> Result<AnySearcher<'a>> {
        if !(self.model.is_rotated_rabitq() && self.metric().is_similarity() && self.is_residual()) {
            return Ok(inner);
        }
        let length = *cached(&self.cache.centroid_length, || {
            let scales = row_scales(self.centroids().into(), true)?.to_vec()?;
            let squares = scales.iter().filter(|&&scale| scale > 0.0).map(|&scale| f64::from(scale).powi(-2));
            Ok((squares.sum::<f64>() / scales.len() as f64).sqrt() as f32)
        })?;
        Ok(any_searcher(Lengthening { inner, dim: self.dim(), length }))
    }
}

impl Lengthening<'_> {
    /// For a query that `scale` brings to unit length, as [`row_scales`] gives it.
    fn factor(&self, scale: f32) -> f32 {
        let ratio = self.length * if scale == 0.0 { f32::INFINITY } else { scale };
        if ratio > SHORT { 2f32.powi(ratio.log2().ceil().min(MOST_DOUBLINGS) as i32) } else { 1.0 }
    }
}

impl Searcher for Lengthening<'_> {
    fn most_queries(&self, scratch: Scratch<'_>, k: usize, held: usize) -> usize {
        self.inner.most_queries(scratch, k, held + self.dim * size_of::<f32>())
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, mut goal: Goal<'_>) -> Result<()> {
        let mut factors = Spare::from(row_scales(queries, true)?.to_vec()?);
        factors.iter_mut().for_each(|scale| *scale = self.factor(*scale));
        if factors.iter().all(|&factor| factor == 1.0) {
            return self.inner.find(scratch, queries, goal);
        }
        let mut values = Batch::new(queries).to_host()?;
        scale_rows(&mut values, &factors, |value, factor| value * factor);
        let longer = Matrix::from_vec(scratch.device, values, [queries.rows(), self.dim])?;
        let (scratch, mut start) = (scratch.less(longer.buffer().bytes()), 0);
        // A search has one radius, so only queries that share their factor can share one.
        let is_nearest = goal.is_nearest();
        for run in factors.chunk_by(|a, b| is_nearest || a == b) {
            let queries = start..start + run.len();
            start = queries.end;
            let goal = goal.slice(queries.clone()).with_scaled_radius(run[0]);
            self.inner.find(scratch, longer.view().slice_rows(queries)?.into(), goal)?;
        }
        let mut products = goal.out.distances().to_vec()?;
        scale_rows(&mut products, &factors, |product, factor| product / factor);
        goal.out.write_distances(&products)
    }
}

fn scale_rows(values: &mut [f32], factors: &[f32], scale: impl Fn(f32, f32) -> f32) {
    let columns = values.len() / factors.len();
    for (row, &factor) in values.chunks_mut(columns).zip(factors) {
        row.iter_mut().for_each(|value| *value = scale(*value, factor));
    }
}
