//! Copying chosen rows from one table to another.

use crate::simt::Global;
use crate::tensor::transfer::Transfer;

/// Rows of bytes, and which of them take part.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Side {
    pub start: Global<u8>,
    pub stride: u64,
    /// Null for the first rows, in order.
    pub picks: Global<u32>,
}

impl Side {
    fn row(self, item: u64) -> Global<u8> {
        let row = if self.picks.is_null() { item } else { self.picks.read(item).into() };
        self.start.offset(row * self.stride)
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CopyRows {
    pub transfer: Transfer,
    pub from: Side,
    pub to: Side,
    pub count: u64,
}

/// A team for each row.
pub fn copy_rows(job: &CopyRows) {
    let item = job.transfer.team();
    if item < job.count {
        job.transfer.copy(job.from.row(item), job.to.row(item));
    }
}
