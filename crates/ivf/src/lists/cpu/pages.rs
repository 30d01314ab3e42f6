//! A list as a chain of pages, so that nothing moves when it grows. In a mapped index, a page stays in the file until
//! it is written.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use warpnear_core::internal::{Buffer, let_go, try_extend};
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::{Device, Result};

use crate::ids::locate;
use crate::model::Model;

/// A page has at most this many rows and, unless one row is larger, this many bytes of codes.
const MOST_ROWS: usize = 256;
const MOST_BYTES: usize = 64 << 10;

pub(in crate::lists) fn page_rows(code_bytes: usize) -> usize {
    1 << (MOST_BYTES / code_bytes).clamp(1, MOST_ROWS).ilog2()
}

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
        Self { rows: page_rows(code_bytes), id_bytes: model.id_storage.list_bytes(), code_bytes }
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

    /// Stores a row's id in its page, and returns the room for its code.
    fn write(self, page: &mut [u8], row: usize, id: i64) -> &mut [u8] {
        page[self.id_range(row)].copy_from_slice(&id.to_le_bytes()[..self.id_bytes]);
        &mut page[self.code_range(row, 1)]
    }
}

/// The rows of all lists in a mapped file, list after list.
pub(crate) struct Filed {
    pub codes: Buffer<u8>,
    /// Empty if lists hold none.
    pub ids: Buffer<i64>,
}

pub(super) struct Pages {
    layout: Layout,
    /// Words, so that the codes are aligned for every element type. Those that are absent or left off are in the file.
    pages: Vec<Option<Buffer<u32>>>,
    /// Which of a file's rows the list had.
    filed: Option<(Arc<Filed>, Range<usize>)>,
}

impl Pages {
    pub fn new(layout: Layout) -> Self {
        Self { layout, pages: Vec::new(), filed: None }
    }

    pub fn mapped(layout: Layout, file: Arc<Filed>, rows: Range<usize>) -> Self {
        Self { filed: Some((file, rows)), ..Self::new(layout) }
    }

    /// Makes these rows ready to be written.
    pub fn own(&mut self, device: &Device, rows: Range<usize>) -> Result<()> {
        let (layout, Some(last)) = (self.layout, rows.clone().last()) else { return Ok(()) };
        let words = layout.code_range(0, layout.rows).end.div_ceil(size_of::<u32>());
        let lacking = self.pages.len()..=layout.page_of(last);
        try_extend(&mut self.pages, lacking.map(|_| None))?;
        for number in layout.page_of(rows.start)..=layout.page_of(last) {
            if self.pages[number].is_some() {
                continue;
            }
            let (mut page, first) = (Buffer::unwritten(device, words)?, number * layout.rows);
            let filed = first..self.filed.as_ref().map_or(0, |(_, rows)| rows.len()).min(first + layout.rows);
            for row in filed {
                let id = self.id(row).unwrap_or_default();
                layout.write(cast_slice_mut(page.host_mut()), row, id).copy_from_slice(self.codes(row, 1));
            }
            self.pages[number] = Some(page);
        }
        Ok(())
    }

    /// Frees the pages that the first `rows` rows do not need.
    pub fn truncate(&mut self, rows: usize) {
        self.pages.truncate(rows.div_ceil(self.layout.rows));
    }

    /// Stores the id of a row that is [owned](Self::own), and returns the room for its code.
    pub fn write(&mut self, row: usize, id: i64) -> &mut [u8] {
        let page = self.pages[self.layout.page_of(row)].as_mut().expect("the row is owned");
        self.layout.write(cast_slice_mut(page.host_mut()), row, id)
    }

    /// A row's id, if ids are held.
    #[inline]
    pub fn id(&self, row: usize) -> Option<i64> {
        let Some(page) = self.page(row) else {
            let (file, first) = self.file();
            return (self.layout.id_bytes > 0).then(|| file.ids.host()[first + row]);
        };
        let bytes = &page[self.layout.id_range(row)];
        let narrow = || bytes.try_into().ok().map(|bytes| u32::from_le_bytes(bytes).into());
        bytes.try_into().ok().map(i64::from_le_bytes).or_else(narrow)
    }

    /// Starts a row's id on its way to the cache, unless it is in the file.
    #[inline]
    pub fn prefetch_id(&self, row: usize) {
        simd::prefetch(self.page(row).map_or(&[], |page| &page[self.layout.id_range(row)]));
    }

    /// The codes of `count` rows of one page, from `row` on.
    #[inline]
    pub fn codes(&self, row: usize, count: usize) -> &[u8] {
        let Some(page) = self.page(row) else {
            let ((file, first), bytes) = (self.file(), self.layout.code_bytes);
            return &file.codes.host()[(first + row) * bytes..][..count * bytes];
        };
        &page[self.layout.code_range(row, count)]
    }

    pub fn bytes(&self) -> usize {
        self.pages.iter().flatten().map(Buffer::bytes).sum()
    }

    pub fn filed(&self) -> Option<&Filed> {
        self.filed.as_ref().map(|(file, _)| &**file)
    }

    /// Says that a pass is done with the rows from this list's `first` to the `last` of a later or the same one.
    pub fn let_go(&self, first: usize, (later, last): (&Self, usize)) {
        let Some(((file, own), (_, theirs))) = self.filed.as_ref().zip(later.filed.as_ref()) else { return };
        let rows = own.end.min(own.start + first)..theirs.end.min(theirs.start + last + 1);
        let_go(&file.codes.host()[rows.start * self.layout.code_bytes..rows.end * self.layout.code_bytes]);
        let_go(file.ids.host().get(rows).unwrap_or_default());
    }

    #[inline]
    fn page(&self, row: usize) -> Option<&[u8]> {
        self.pages.get(self.layout.page_of(row))?.as_ref().map(|page| cast_slice(page.host()))
    }

    /// The file, and the list's first row in it.
    fn file(&self) -> (&Filed, usize) {
        self.filed
            .as_ref()
            .map(|(file, rows)| (&**file, rows.start))
            .expect("a row is in a page or in the file")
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
