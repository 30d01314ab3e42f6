//! Choosing and copying rows, and checking and renaming ids.

use super::transfer::Transfer;
use super::{scales, wanted};
use crate::simt::{Atomic, Global, thread, warp};

crate::kernels! {
    module "pick" for "sm_80";
    COPY: copy_rows(CopyRows) = copy_rows, threads 256, blocks 4;
    CHOOSE: choose_rows(wanted::Choose) = wanted::choose, threads 256, blocks 4;
    SCALES: scale_rows(scales::Scales) = scales::scales, threads 256, blocks 4;
    RENAME: rename_ids(Rename) = rename, threads 256, blocks 4;
    CHECK_IDS: check_ids(CheckIds) = check_ids, threads 256, blocks 4;
}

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
fn copy_rows(job: &CopyRows) {
    let item = job.transfer.team();
    if item < job.count {
        job.transfer.copy(job.from.row(item), job.to.row(item));
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rename {
    /// Those that are no place in `names` stay as they are.
    pub ids: Global<i64>,
    pub names: Global<i64>,
    pub places: u64,
    pub count: u64,
}

/// A thread for each id.
fn rename(job: &Rename) {
    let slot = thread::index();
    if slot < job.count
        && let place = job.ids.load(slot) as u64
        && place < job.places
    {
        job.ids.store(slot, job.names.read(place));
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CheckIds {
    pub ids: Global<i64>,
    pub stride: u64,
    pub count: u64,
    pub most: u64,
    /// Two words, lowered to the row of each id that is above `most` as unsigned, and to each id's [`descending`].
    pub least: Global<u64>,
}

/// Turns the bits of an `i64` into a number that is lower the higher that is, and back.
pub fn descending(bits: u64) -> u64 {
    bits ^ i64::MAX as u64
}

/// A thread for each id.
fn check_ids(job: &CheckIds) {
    let row = thread::index().min(job.count - 1);
    let id = job.ids.read(row * job.stride) as u64;
    if id > job.most {
        job.least.atomic(0u32, Atomic::Min, row);
    }
    let least = (0..5).fold(descending(id), |least, step| least.min(warp::shuffle_xor(least, 1 << step)));
    if warp::lane_id() == 0 {
        job.least.atomic(1u32, Atomic::Min, least);
    }
}
