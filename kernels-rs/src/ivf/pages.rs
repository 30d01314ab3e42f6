//! Lists as chains of pages. A page holds a power of two of rows, and then their ids.

use crate::simt::Global;

/// The shape of every page of an index.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// A page has `1 << row_shift` rows.
    pub row_shift: u32,
    pub row_bytes: u32,
    /// Where a page's ids start.
    pub ids_offset: u32,
    /// 8, 4, or 0 for no ids.
    pub id_bytes: u32,
}

impl Layout {
    pub fn page_rows(self) -> u32 {
        1 << self.row_shift
    }

    /// The pages that this many rows take.
    pub fn pages_for(self, rows: u32) -> u32 {
        (rows >> self.row_shift) + u32::from(rows & (self.page_rows() - 1) != 0)
    }

    /// The slot at an offset in a list, given the address of each of the list's pages.
    pub fn slot(self, offset: u32, page_address: impl Fn(u32) -> u64) -> Slot {
        let Self { row_shift, row_bytes, ids_offset, id_bytes } = self;
        let (page, within) =
            (Global::<u8>::at(page_address(offset >> row_shift)), offset & (self.page_rows() - 1));
        Slot {
            row: page.offset(within * row_bytes),
            id: page.offset(ids_offset + within * id_bytes),
            id_bytes,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pages {
    pub layout: Layout,
    pub lengths: Global<u32>,
    /// Where each list starts in `table`, and then where the last ends.
    pub first_pages: Global<u32>,
    /// The address of each page, list after list.
    pub table: Global<u64>,
}

/// One row's place in a page.
#[derive(Clone, Copy)]
pub struct Slot {
    pub row: Global<u8>,
    id: Global<u8>,
    id_bytes: u32,
}

impl Pages {
    pub fn slot(self, list: u32, offset: u32) -> Slot {
        self.layout.slot(offset, |page| self.table.read(self.first_pages.read(list) + page))
    }

    /// A row's id, or its list above its offset where none are stored.
    pub fn id(self, list: u32, offset: u32) -> i64 {
        match self.layout.id_bytes {
            8 => self.slot(list, offset).id.cast::<i64>().read(0u32),
            4 => self.slot(list, offset).id.cast::<u32>().read(0u32).into(),
            _ => i64::from(list) << 32 | i64::from(offset),
        }
    }
}

impl Slot {
    pub fn set_id(self, id: i64) {
        match self.id_bytes {
            8 => self.id.cast().store(0u32, id),
            4 => self.id.cast().store(0u32, id as u32),
            _ => {}
        }
    }
}
