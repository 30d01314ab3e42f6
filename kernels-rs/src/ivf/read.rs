//! Gathering the codes or ids of rows that are named by their places.

use super::pages::Pages;
use crate::search::transfer::Transfer;
use crate::simt::thread::{self, stepping};
use crate::simt::{Global, warp};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Read {
    pub pages: Pages,
    pub transfer: Transfer,
    /// Each row's offset, and then its list.
    pub places: Global<[u32; 2]>,
    pub to: Global<u8>,
    pub count: u32,
}

/// A team for each row.
pub fn codes(job: &Read) {
    let row = job.transfer.team();
    if row < job.count.into() {
        let [offset, list] = job.places.read(row);
        let from = job.pages.slot(list, offset).row;
        job.transfer.copy(from, job.to.offset(row * u64::from(job.transfer.bytes)));
    }
}

/// A thread for each row.
pub fn ids(job: &Read) {
    let row = thread::index();
    if row < job.count.into() {
        let [offset, list] = job.places.read(row);
        job.to.cast().store(row, job.pages.id(list, offset));
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct AddOrigins {
    pub places: Global<[u32; 2]>,
    pub origins: Global<f32>,
    pub rows: Global<f32>,
    pub dim: u32,
    pub count: u32,
}

/// A warp for each decoded residual, to which it adds its list's centroid.
pub fn add_origins(job: &AddOrigins) {
    let (row, dim) = (warp::index(), u64::from(job.dim));
    if row >= job.count {
        return;
    }
    let [_, list] = job.places.read(row);
    let (values, origin) = (job.rows.offset(u64::from(row) * dim), job.origins.offset(u64::from(list) * dim));
    for column in stepping(warp::lane_id(), job.dim, warp::LANES) {
        values.store(column, values.load(column) + origin.read(column));
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Enumerate {
    /// How many rows there are before each list.
    pub starts: Global<u32>,
    pub places: Global<[u32; 2]>,
    pub lists: Global<u32>,
    pub list_count: u32,
    pub first: u32,
    pub step: u32,
    pub count: u32,
}

/// A thread for each of a run of rows a step apart, counted list after list. It writes the row's place and its list.
pub fn enumerate(job: &Enumerate) {
    let index = thread::index();
    if index < job.count.into() {
        let row = job.first + index as u32 * job.step;
        let list = list_at(job.starts, job.list_count, row);
        job.places.store(index, [row - job.starts.read(list), list]);
        job.lists.store(index, list);
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Join {
    /// How many places there are before each source's.
    pub starts: Global<u32>,
    /// The address of each source.
    pub sources: Global<u64>,
    pub places: Global<i64>,
    pub source_count: u32,
    pub count: u32,
}

/// A thread for each place of several arrays, which are written one after another.
pub fn join(job: &Join) {
    let index = thread::index();
    if index < job.count.into() {
        let source = list_at(job.starts, job.source_count, index as u32);
        let own = Global::<i64>::at(job.sources.read(source));
        job.places.store(index, own.read(index as u32 - job.starts.read(source)));
    }
}

/// The last of `lists` whose start is at most `at`.
pub(super) fn list_at(starts: Global<u32>, lists: u32, at: u32) -> u32 {
    let (mut list, mut left) = (0, lists);
    while left > 1 {
        if starts.read(list + left / 2) <= at {
            list += left / 2;
        }
        left -= left / 2;
    }
    list
}
