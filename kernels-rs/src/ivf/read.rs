//! Gathering a run of a list's codes or ids.

use super::pages::Pages;
use crate::simt::{Global, thread};
use crate::tensor::transfer::Transfer;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Read {
    pub pages: Pages,
    pub transfer: Transfer,
    pub to: Global<u8>,
    pub list: u32,
    pub first: u32,
    pub count: u32,
}

/// A team for each row.
pub fn codes(job: &Read) {
    let row = job.transfer.team();
    if row < job.count.into() {
        let from = job.pages.slot(job.list, job.first + row as u32).row;
        job.transfer.copy(from, job.to.offset(row * u64::from(job.transfer.bytes)));
    }
}

/// A thread for each row.
pub fn ids(job: &Read) {
    let row = thread::index();
    if row < job.count.into() {
        job.to.cast().store(row, job.pages.id(job.list, job.first + row as u32));
    }
}
