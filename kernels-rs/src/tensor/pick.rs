//! Copying chosen rows out of a matrix, and checking and renaming ids.

use super::rows::Rows;
use super::transfer::Transfer;
use crate::simt::{Atomic, Global, thread};

crate::kernels! {
    module "pick" for "sm_80";
    PICK: pick_rows(Pick) = pick, threads 256, blocks 4;
    RENAME: rename_ids(Rename) = rename, threads 256, blocks 4;
    FIRST_ABOVE: first_id_above(FirstAbove) = first_above, threads 256, blocks 4;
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
pub struct FirstAbove {
    pub ids: Global<u64>,
    pub stride: u64,
    pub count: u64,
    pub most: u64,
    /// Lowered to the row of each id that is above `most`.
    pub first: Global<u64>,
}

/// A thread for each id.
fn first_above(job: &FirstAbove) {
    let row = thread::index();
    if row < job.count && job.ids.read(row * job.stride) > job.most {
        job.first.atomic(0u32, Atomic::Min, row);
    }
}
