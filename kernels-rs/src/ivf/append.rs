//! An append, once its rows are ranked within their lists: new lengths, a new page table, and the scatter.
//!
//! The old lengths and table are only read, and rows go to unused slots, so a failure changes nothing.

use super::pages::Pages;
use crate::search::group::{Grouping, running_sums};
use crate::search::rows::Rows;
use crate::search::transfer::Transfer;
use crate::simt::thread::{self, stepping, thread_idx_x};
use crate::simt::{Global, warp};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Append {
    pub old: Pages,
    pub new: Pages,
    pub grouping: Grouping,
    /// The addresses of unused pages, which are taken from the end.
    pub spare: Global<u64>,
    /// Ids `id_stride` elements apart; or null, and they count up from `first_id`.
    pub ids: Global<i64>,
    pub id_stride: u64,
    pub first_id: i64,
    /// Where each row goes, or zero to skip it.
    pub destinations: Global<u64>,
    /// Cleared here, for the codec to count what clamping costs.
    pub lost: Global<u32>,
    pub spare_count: u32,
}

/// One block.
pub fn extend(job: &Append) {
    let Append { old, new, grouping, .. } = job;
    let pages = |list: u32| {
        let length = old.lengths.read(list) + grouping.sizes.read(list);
        new.lengths.store(list, length);
        // A list keeps the pages of rows that it has lost.
        old.layout.pages_for(length).max(old.first_pages.read(list + 1) - old.first_pages.read(list))
    };
    let total = running_sums(grouping.group_count, pages, |list, first| new.first_pages.store(list, first));
    if thread_idx_x() == 0 {
        new.first_pages.store(grouping.group_count, total);
        job.lost.store(0u32, 0);
    }
}

/// The address of each page of a list: those that it owns, and then spare ones.
fn pages_of(job: &Append, list: u32) -> impl Fn(u32) -> u64 {
    let old_first = job.old.first_pages.read(list);
    let owned = job.old.first_pages.read(list + 1) - old_first;
    let taken_by_earlier_lists = job.new.first_pages.read(list) - old_first;
    move |page| match page.checked_sub(owned) {
        None => job.old.table.read(old_first + page),
        Some(fresh) => job.spare.read(job.spare_count - 1 - taken_by_earlier_lists - fresh),
    }
}

/// A warp for each list, which writes its part of the new table; and a thread for each row, which stores its id and
/// says where the row goes. Neither waits for the other.
pub fn place(job: &Append) {
    let (new, list) = (job.new, warp::index());
    if list < job.grouping.group_count {
        let (first, address) = (new.first_pages.read(list), pages_of(job, list));
        for page in stepping(warp::lane_id(), new.first_pages.read(list + 1) - first, warp::LANES) {
            new.table.store(first + page, address(page));
        }
    }
    let row = thread::index();
    if row >= job.grouping.items.into() {
        return;
    }
    let destination = job.grouping.place(row as u32).map_or(0, |(list, rank)| {
        let slot = new.layout.slot(job.old.lengths.read(list) + rank, pages_of(job, list));
        slot.set_id(if job.ids.is_null() {
            job.first_id + row as i64
        } else {
            job.ids.read(row * job.id_stride)
        });
        slot.row.address()
    });
    job.destinations.store(row, destination);
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scatter {
    pub transfer: Transfer,
    pub rows: Rows,
    pub destinations: Global<u64>,
    pub count: u32,
    /// Whether the rows are stored as f32, which they are not yet.
    pub widens: bool,
}

/// A team for each row.
pub fn scatter(job: &Scatter) {
    let (transfer, row) = (job.transfer, job.transfer.team());
    let to = Global::<u8>::at(if row < job.count.into() { job.destinations.read(row) } else { 0 });
    let from = job.rows.row(row as u32);
    if to.is_null() {
        return;
    }
    if !job.widens {
        return transfer.copy(from, to);
    }
    for column in stepping(transfer.lane(), job.rows.format.dim, transfer.lanes()) {
        to.cast().store(column, job.rows.format.value(from, column));
    }
}
