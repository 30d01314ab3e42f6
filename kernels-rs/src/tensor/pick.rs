//! Copying chosen rows out of a matrix, and checking and renaming ids.

use super::rows::Rows;
use super::transfer::Transfer;
use crate::simt::{Atomic, Global, thread, warp};

crate::kernels! {
    module "pick" for "sm_80";
    PICK: pick_rows(Pick) = pick, threads 256, blocks 4;
    RENAME: rename_ids(Rename) = rename, threads 256, blocks 4;
    CHECK_IDS: check_ids(CheckIds) = check_ids, threads 256, blocks 4;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pick {
    pub transfer: Transfer,
    pub rows: Rows,
    pub numbers: Global<i64>,
    pub to: Global<u8>,
    pub count: u32,
}

/// A team for each chosen row.
fn pick(job: &Pick) {
    let pick = job.transfer.team();
    if pick < job.count.into() {
        let from = job.rows.row(job.numbers.read(pick) as u32);
        job.transfer.copy(from, job.to.offset(pick * u64::from(job.transfer.bytes)));
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rename {
    /// Places in `names`, or −1.
    pub ids: Global<i64>,
    pub names: Global<i64>,
    pub count: u64,
}

/// A thread for each id.
fn rename(job: &Rename) {
    let slot = thread::index();
    if slot < job.count
        && let Ok(place) = u64::try_from(job.ids.load(slot))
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
