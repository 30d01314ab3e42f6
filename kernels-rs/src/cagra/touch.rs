//! Marking the older rows that new ones will offer links to.

use super::link::head;
use crate::simt::{Atomic, Global, thread};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Touch {
    /// `degree` links for each of `count` new rows.
    pub pruned: Global<u32>,
    pub count: u32,
    pub degree: u32,
    /// A bit for each row before `first`, zero at the start.
    pub first: u32,
    pub bits: Global<u32>,
}

/// A thread for each link.
pub fn touch(job: &Touch) {
    let (item, degree) = (thread::index(), u64::from(job.degree.max(1)));
    if item / degree < job.count.into() && item % degree < head(job.degree).into() {
        let link = job.pruned.read(item);
        if link < job.first {
            job.bits.atomic(link / 32, Atomic::Or, 1 << (link % 32));
        }
    }
}
