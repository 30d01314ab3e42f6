//! Gathering the codes or ids of rows that are named by their places.

use super::pages::Pages;
use crate::simt::thread::{self, stepping};
use crate::simt::{Global, warp};
use crate::tensor::transfer::Transfer;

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
