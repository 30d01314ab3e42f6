//! The rows as they were given, and their ids.

use std::ops::Range;

use warpnear_core::internal::{try_collect, try_reserve, try_vec};
use warpnear_tensor::internal::cpu::floats;
use warpnear_tensor::internal::{Picked, Staging, batches};
use warpnear_tensor::{Device, ElementType, Error, MatrixView, Result, Vectors};

use crate::codes::row_scales;
use crate::table::{Table, bytes_of};

/// New rows are written behind the `count` that are in use, and count once the graph has them.
pub(crate) struct Store {
    /// Words, so that rows are aligned for every element type.
    words: Table<u32>,
    /// `REMOVED` for a row that walks only pass through.
    pub ids: Table<i64>,
    pub dim: usize,
    pub element: ElementType,
    pub count: usize,
}

impl Store {
    /// An empty store for rows like these.
    pub fn new(device: &Device, like: Vectors<'_>) -> Result<Self> {
        let words = Table::unwritten(device, 0, like.bytes().columns().div_ceil(4))?;
        let ids = Table::unwritten(device, 0, 1)?;
        Ok(Self { words, ids, dim: like.dim(), element: like.element_type(), count: 0 })
    }

    pub fn device(&self) -> &Device {
        self.words.device()
    }

    pub fn bytes(&self) -> usize {
        self.words.buffer.bytes() + self.ids.buffer.bytes()
    }

    /// The rows in use.
    pub fn rows(&self) -> Vectors<'_> {
        self.rows_and(0)
    }

    /// The rows in use, and `more` that were written behind them.
    pub fn rows_and(&self, more: usize) -> Vectors<'_> {
        let bytes =
            bytes_of(self.words.view(self.count + more)).slice_columns(0..self.dim * self.element.size());
        Vectors::from_bytes(bytes.expect("the words hold a row"), self.element)
    }

    /// Writes rows from any device behind those in use. A store of f32 takes every element type.
    pub fn write_rows(&mut self, rows: Vectors<'_>) -> Result<()> {
        rows.check_dim("rows", self.dim)?;
        let (held, offered) = (self.element, rows.element_type());
        if held != offered && held != ElementType::F32 {
            return Err(Error::InvalidInput(format!(
                "this index stores {held} rows and cannot hold {offered} ones; convert them to {held}, \
                 or build the index from f32 rows"
            )));
        }
        self.words.reserve(self.count, rows.rows())?;
        if held == offered {
            return self.words.write_bytes(self.count, rows.bytes());
        }
        let (mut staging, mut buffer) = (Staging::default(), Vec::new());
        batches(rows.rows(), self.device().scratch_budget() / (8 * self.dim)).try_for_each(|batch| {
            let rows = rows.slice_rows(batch.clone())?.on(&Device::cpu(), &mut staging)?;
            buffer.clear();
            try_reserve(&mut buffer, batch.len() * self.dim)?;
            let wide =
                MatrixView::from_slice(floats(rows, 0..batch.len(), &mut buffer), [batch.len(), self.dim])?;
            self.words.write_bytes(self.count + batch.start, bytes_of(wide))
        })
    }

    /// Writes ids behind those in use.
    pub fn write_ids(&mut self, ids: MatrixView<'_, i64>) -> Result<()> {
        self.ids.reserve(self.count, ids.rows())?;
        self.ids.write_bytes(self.count, bytes_of(ids))
    }

    /// Whether each of the `written` new rows has only finite values.
    pub fn finite(&self, written: usize) -> Result<Vec<bool>> {
        if self.element.size() == 1 {
            return try_collect(std::iter::repeat_n(true, written));
        }
        let new = self.rows_and(written).slice_rows(self.count..self.count + written)?;
        try_collect(row_scales(new, false)?.to_vec()?.into_iter().map(f32::is_finite))
    }

    /// Keeps only some of the `written` new rows, which are given by their ascending places among those.
    pub fn close_gaps(&mut self, written: usize, kept: &[i64]) -> Result<()> {
        let settled = kept.iter().zip(0..).take_while(|&(&from, to)| from == to).count();
        self.in_batches(settled..kept.len()).try_for_each(|batch| {
            let new = self.rows_and(written).slice_rows(self.count..self.count + written)?;
            let moved = Picked::new(new, &kept[batch.clone()])?;
            self.words.write_bytes(self.count + batch.start, moved.bytes())
        })
    }

    /// A store of just these rows, all in use.
    pub fn select(&self, rows: &[u32]) -> Result<Self> {
        let words = Table { buffer: self.words.copy_of(rows)?.values, columns: self.words.columns };
        let ids = Table { buffer: self.ids.copy_of(rows)?.values, columns: 1 };
        Ok(Self { words, ids, count: rows.len(), ..*self })
    }

    /// A store of these rows and ids from any device, all in use.
    pub fn copy_of(device: &Device, rows: Vectors<'_>, ids: MatrixView<'_, i64>) -> Result<Self> {
        let mut store = Self::new(device, rows)?;
        store.write_rows(rows)?;
        store.write_ids(ids)?;
        Ok(Self { count: rows.rows(), ..store })
    }

    fn in_batches(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        let most = self.device().scratch_budget() / (4 * self.words.columns + size_of::<i64>());
        batches(rows.len(), most).map(move |batch| rows.start + batch.start..rows.start + batch.end)
    }
}

/// A contiguous copy of some rows, on their device.
pub(crate) fn pick(rows: Vectors<'_>, numbers: &[u32]) -> Result<Picked> {
    Picked::new(rows, &try_collect(numbers.iter().copied().map(i64::from))?)
}

/// The values of some rows, as f32 on the host.
pub(crate) fn read_floats(rows: Vectors<'_>, numbers: &[i64]) -> Result<Vec<f32>> {
    let (picked, mut staging, mut buffer) = (Picked::new(rows, numbers)?, Staging::default(), Vec::new());
    let on_host = picked.vectors().on(&Device::cpu(), &mut staging)?;
    let mut values = try_vec(numbers.len().saturating_mul(rows.dim()))?;
    for (row, to) in values.chunks_exact_mut(rows.dim()).enumerate() {
        to.copy_from_slice(floats(on_host, row..row + 1, &mut buffer));
    }
    Ok(values)
}
