//! Sums over the columns of decoded rows, found on the CPU straight from their codes.

use crate::pq::nibbles::NibbleTables;

/// What is summed over a vector's values `v` and a decoded row's values `x`.
#[derive(Clone, Copy, Debug, Default)]
pub enum Term {
    /// (v − x)²
    #[default]
    SquaredGap,
    /// |v − x|
    AbsoluteGap,
    /// v · x
    Product,
}

/// What a [`Summer`] has prepared for one term and vector.
#[derive(Default)]
pub struct Table {
    pub(crate) term: Term,
    pub(crate) values: Vec<f32>,
    pub(crate) nibbles: NibbleTables,
    /// How far a sum may be off, besides what `f32` loses in adding its terms.
    pub error: f64,
}

impl Table {
    /// Readies it for another codec's sums, and keeps its memory.
    pub fn clear(&mut self) {
        self.values.clear();
        self.nibbles.clear();
        self.error = 0.0;
    }
}

/// Rough times in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Costs {
    /// Of preparing a table.
    pub table: usize,
    /// Of one row's sum.
    pub sum: usize,
    /// Of decoding a row instead, and preparing it for a product.
    pub decoding: usize,
}

/// A codec's way of finding the sums, in `f32`.
pub trait Summer: Send + Sync {
    /// What its steps take.
    fn costs(&self) -> Costs;

    /// The length of the longest row that a code can stand for.
    fn reach(&self) -> f64;

    /// Prepares `table` for `vector`.
    fn tabulate(&self, term: Term, vector: &[f32], table: &mut Table);

    /// Appends to `sums` the table's sum for each of `codes`, which have no padding.
    fn look_up(&self, table: &Table, codes: &[u8], sums: &mut Vec<f32>);
}
