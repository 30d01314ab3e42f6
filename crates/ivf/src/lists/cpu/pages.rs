//! A list as a chain of pages, so that nothing moves when it grows.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use warpnear_core::internal::{Buffer, try_extend};
use warpnear_tensor::{Device, Result};

use crate::ids::locate;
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

    fn page_of(self, row: usize) -> usize {
        row >> self.rows.trailing_zeros()
    }

    fn slot_of(self, row: usize) -> usize {
        row & (self.rows - 1)
    }

    fn id_range(self, row: usize) -> Range<usize> {
        let start = self.slot_of(row) * self.id_bytes;
        start..start + self.id_bytes
    }

    /// Where the codes of `count` rows from `row` on are in their page.
    fn code_range(self, row: usize, count: usize) -> Range<usize> {
        let start = self.rows * self.id_bytes + self.slot_of(row) * self.code_bytes;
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
            try_extend(&mut self.pages, [Buffer::unwritten(device, words)?])?;
        }
        Ok(())
    }

    /// Frees the pages that the first `rows` rows do not need.
    pub fn truncate(&mut self, rows: usize) {
        self.pages.truncate(rows.div_ceil(self.layout.rows));
    }

    /// Stores a row's id, and returns the room for its code.
    pub fn write(&mut self, row: usize, id: i64) -> &mut [u8] {
        let page: &mut [u8] = cast_slice_mut(self.pages[self.layout.page_of(row)].host_mut());
        page[self.layout.id_range(row)].copy_from_slice(&id.to_le_bytes()[..self.layout.id_bytes]);
        &mut page[self.layout.code_range(row, 1)]
    }

    /// A row's id, if ids are held.
    #[inline]
    pub fn id(&self, row: usize) -> Option<i64> {
        let bytes = &self.page(row)[self.layout.id_range(row)];
        let narrow = || bytes.try_into().ok().map(|bytes| u32::from_le_bytes(bytes).into());
        bytes.try_into().ok().map(i64::from_le_bytes).or_else(narrow)
    }

    /// The codes of `count` rows of one page, from `row` on.
    pub fn codes(&self, row: usize, count: usize) -> &[u8] {
        &self.page(row)[self.layout.code_range(row, count)]
    }

    pub fn bytes(&self) -> usize {
        self.pages.iter().map(Buffer::bytes).sum()
    }

    fn page(&self, row: usize) -> &[u8] {
        cast_slice(self.pages[self.layout.page_of(row)].host())
    }
}

/// The rows of a list that a search may return, numbered from 0.
#[derive(Clone, Copy)]
pub(super) struct Eligible<'a> {
    pub pages: &'a Pages,
    /// Their places, unless they are all the rows.
    pub places: Option<&'a [i64]>,
}

impl<'a> Eligible<'a> {
    /// Where a row is in the list.
    pub fn offset(self, row: usize) -> usize {
        self.places.map_or(row, |places| locate(places[row]).1)
    }

    /// The codes of some rows, one after another: where they lie if that is so, else in `buffer`.
    pub fn joined<'b>(self, rows: Range<usize>, buffer: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        let (bytes, mut runs) = (rows.len() * self.pages.layout.code_bytes, self.codes(rows).peekable());
        runs.next_if(|run| run.len() == bytes).unwrap_or_else(|| {
            buffer.clear();
            runs.for_each(|run| buffer.extend_from_slice(run));
            buffer
        })
    }

    /// The codes of some rows, in runs that lie together.
    pub fn codes(self, mut rows: Range<usize>) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || {
            let (row, layout) = (rows.next()?, self.pages.layout);
            let first = self.offset(row);
            let most = (1 + rows.len()).min(layout.rows - layout.slot_of(first));
            let gap =
                self.places.and_then(|_| (1..most).find(|&more| self.offset(row + more) != first + more));
            rows.start = row + gap.unwrap_or(most);
            Some(self.pages.codes(first, rows.start - row))
        })
    }
}
