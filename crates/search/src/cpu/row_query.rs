//! The distance from one row of a matrix to rows of others, as they are stored.

use warpnear_core::Metric;

use super::{Query, bits, floats};
use crate::Vectors;

/// A [`Query`] under any metric, for rows that are read one by one.
#[derive(Clone, Copy)]
pub enum RowQuery<'a> {
    /// Rows are widened to `f32`.
    Numbers(Query<'a>),
    /// Rows are packed bits.
    Bits(&'a [u8]),
}

impl<'a> RowQuery<'a> {
    /// One of the host `queries`, or `None` if it is not finite.
    pub fn new(
        metric: Metric,
        queries: Vectors<'a>,
        number: usize,
        buffer: &'a mut Vec<f32>,
    ) -> Option<Self> {
        match metric.reads_bits() {
            true => Some(Self::Bits(queries.bytes().host_row(number))),
            false => Query::new(metric, floats(queries, number..number + 1, buffer)).map(Self::Numbers),
        }
    }

    /// The [`key`](Query::key) of one of the host `rows`.
    #[inline]
    pub fn key(&self, rows: Vectors<'_>, row: usize, buffer: &mut Vec<f32>) -> f64 {
        match self {
            Self::Numbers(query) => query.key(floats(rows, row..row + 1, buffer)),
            Self::Bits(query) => bits::counting(
                #[inline(always)]
                || bits::distance(query, rows.bytes().host_row(row)).into(),
            ),
        }
    }

    /// Gives `take` the key and the number of each of the host `rows`, in their order.
    #[inline]
    pub fn each_key(&self, rows: Vectors<'_>, buffer: &mut Vec<f32>, mut take: impl FnMut(f64, usize)) {
        const TOGETHER: usize = 4;
        let (dim, mut next) = (rows.dim(), 0);
        while let Self::Numbers(query) = self
            && next + TOGETHER <= rows.rows()
        {
            let values = floats(rows, next..next + TOGETHER, buffer);
            let keys = query.keys::<TOGETHER>(std::array::from_fn(|row| &values[row * dim..][..dim]));
            keys.into_iter().zip(next..).for_each(|(key, row)| take(key, row));
            next += TOGETHER;
        }
        (next..rows.rows()).for_each(|row| take(self.key(rows, row, buffer), row));
    }
}
