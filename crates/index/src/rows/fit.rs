//! How much memory a store takes.

use warpnear_core::internal::{Remedies, Size};
use warpnear_tensor::{ElementType, Metric};

use super::RowStore;

/// What the host holds for each row of a change: its place, its id and whether it is finite.
const STAGED_BYTES: usize = 13;

/// What decides the size of a store's rows.
#[derive(Clone, Copy)]
#[allow(missing_docs)] // as in the store
pub struct RowShape {
    pub dim: usize,
    pub element: ElementType,
    pub stays_on_host: bool,
}

impl RowShape {
    /// Of a store with room for this many rows.
    pub fn size(self, rows: usize) -> Size {
        let row_bytes = (self.dim * self.element.size()).next_multiple_of(4);
        Size::placed(rows.saturating_mul(row_bytes), self.stays_on_host)
            + Size::placed(rows.saturating_mul(size_of::<i64>()), false)
    }

    /// IVF indexes of these rows, with at most the pages and centroids that default lists take.
    pub fn coded(self, rows: usize, metric: Metric) -> Remedies {
        let (dim, lists) = (self.dim, rows.isqrt().max((rows as f64).cbrt().powi(2) as usize / 10));
        let rabitq = |bits: usize| (format!("rq{bits}"), dim.next_multiple_of(32) * bits / 8 + 12);
        let rabitq = [4, 2, 1].into_iter().filter(|_| metric.has_product_bound()).map(rabitq);
        let codecs = [("sq8".into(), dim), ("sq4".into(), dim.div_ceil(2))].into_iter().chain(rabitq);
        let remedy = |(codec, code_bytes): (String, usize)| {
            let bytes = (rows + 256 * lists).saturating_mul(code_bytes + 12).saturating_add(8 * lists * dim);
            (format!("as an IVF index with the codec {codec}"), Size::placed(bytes, false))
        };
        codecs.filter(|_| !metric.reads_bits()).map(remedy).collect()
    }
}

impl RowStore {
    /// What decides its size.
    pub fn shape(&self) -> RowShape {
        RowShape { dim: self.dim, element: self.element, stays_on_host: self.stays_on_host }
    }

    /// The memory that it has.
    pub fn held(&self) -> Size {
        let words = &self.words.buffer;
        Size { device: self.bytes(), host: words.bytes() - words.device_bytes() }
    }

    /// The most that it holds during a change that leaves it this many rows, hidden ones included.
    pub fn peak_size(&self, rows: usize) -> Size {
        let staged = Size::placed(rows.saturating_sub(self.count).saturating_mul(STAGED_BYTES), true);
        let grows = rows > self.words.capacity().max(self.count);
        self.held()
            + staged
            + self.shape().size(if grows { rows.max(self.count + self.count / 4) } else { 0 })
    }
}
