//! A list as a chain of pages, so that nothing moves when it grows.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use warpnear_core::internal::Buffer;
use warpnear_tensor::{Device, Result};

use crate::model::Model;

/// A page has at most this many rows and, unless one row is larger, this many bytes of codes.
const MOST_ROWS: usize = 256;
const MOST_BYTES: usize = 64 << 10;

/// A page holds its rows' ids, and then their codes.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    /// A power of two.
    rows: usize,
    id_bytes: usize,
    code_bytes: usize,
}

impl Layout {
    pub fn new(model: &Model) -> Self {
        let code_bytes = model.code_bytes();
        let rows = 1 << (MOST_BYTES / code_bytes).clamp(1, MOST_ROWS).ilog2();
        Self { rows, id_bytes: model.id_storage.list_bytes(), code_bytes }
    }

    fn id_range(self, row: usize) -> Range<usize> {
        let start = row % self.rows * self.id_bytes;
        start..start + self.id_bytes
    }

    /// Where the codes of `count` rows from `row` on are in their page.
    fn code_range(self, row: usize, count: usize) -> Range<usize> {
        let start = self.rows * self.id_bytes + row % self.rows * self.code_bytes;
        start..start + count * self.code_bytes
    }
}

pub(super) struct Pages {
    layout: Layout,
    /// Words, so that the codes are aligned for every element type.
    pages: Vec<Buffer<u32>>,
}

impl Pages {
    pub fn new(layout: Layout) -> Self {
        Self { layout, pages: Vec::new() }
    }

    /// Makes room for `rows` rows in all.
    pub fn reserve(&mut self, device: &Device, rows: usize) -> Result<()> {
        let words = self.layout.code_range(0, self.layout.rows).end.div_ceil(size_of::<u32>());
        while self.pages.len() * self.layout.rows < rows {
            self.pages.push(Buffer::unwritten(device, words)?);
        }
        Ok(())
    }

    /// Frees the pages that the first `rows` rows do not need.
    pub fn truncate(&mut self, rows: usize) {
        self.pages.truncate(rows.div_ceil(self.layout.rows));
    }

    /// Stores a row's id, and returns the room for its code.
    pub fn write(&mut self, row: usize, id: i64) -> &mut [u8] {
        let page: &mut [u8] = cast_slice_mut(self.pages[row / self.layout.rows].host_mut());
        page[self.layout.id_range(row)].copy_from_slice(&id.to_le_bytes()[..self.layout.id_bytes]);
        &mut page[self.layout.code_range(row, 1)]
    }

    /// A row's id, if ids are held.
    pub fn id(&self, row: usize) -> i64 {
        let mut bytes = [0; size_of::<i64>()];
        bytes[..self.layout.id_bytes].copy_from_slice(&self.page(row)[self.layout.id_range(row)]);
        i64::from_le_bytes(bytes)
    }

    /// The codes of some rows, a page's worth at a time.
    pub fn codes(&self, mut rows: Range<usize>) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let (row, count) = (rows.start, rows.len().min(self.layout.rows - rows.start % self.layout.rows));
            rows.start += count;
            (count > 0).then(|| &self.page(row)[self.layout.code_range(row, count)])
        })
    }

    pub fn bytes(&self) -> usize {
        self.pages.iter().map(Buffer::bytes).sum()
    }

    fn page(&self, row: usize) -> &[u8] {
        cast_slice(self.pages[row / self.layout.rows].host())
    }
}
