//! Which rows visit each cell, and whom they meet there.

use super::rules::visited_part;
use crate::simt::{Global, thread};

/// Where each cell's part of an array starts, and its size.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Spans {
    pub starts: Global<u32>,
    pub sizes: Global<u32>,
}

/// The slots that visitors meet in each cell, in place of its residents.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Hosts {
    /// A row for each cell, of slots less `first`, or −1.
    pub ids: Global<i64>,
    pub stride: u32,
    pub first: u32,
}

impl Hosts {
    pub const NONE: Self = Self { ids: Global::NULL, stride: 0, first: 0 };
}

/// Rows that are compared with whole cells.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Visits {
    /// The cell of each visit. Visit `v` is by row `v / per_row`.
    pub labels: Global<u32>,
    pub per_row: u32,
    /// The slot of each of those rows.
    pub slots: Global<u32>,
    /// The visits, cell after cell.
    pub order: Global<u32>,
    pub visitors: Spans,
    pub residents: Spans,
    pub cells: u32,
    pub hosts: Hosts,
    /// The most residents that a visitor sees, or the number of hosts.
    pub most: u32,
    /// Whether residents are offered their visitors too.
    pub mutual: bool,
}

impl Visits {
    pub const NONE: Self = {
        let (none, spans) = (Global::NULL, Spans { starts: Global::NULL, sizes: Global::NULL });
        Self {
            labels: none,
            per_row: 1,
            slots: none,
            order: none,
            visitors: spans,
            residents: spans,
            cells: 0,
            hosts: Hosts::NONE,
            most: 0,
            mutual: false,
        }
    };

    /// Where a party of visitors starts among the residents or hosts of `cell`, and how many it meets.
    pub(super) fn part(&self, cell: u32, draw: u32) -> (u32, u32) {
        let size = if self.hosts.ids.is_null() { self.residents.sizes.read(cell) } else { self.most };
        visited_part(size, self.most, draw)
    }

    /// The slot of a cell's resident or host, which may be `NOWHERE`.
    pub(super) fn slot(&self, cell: u32, number: u32) -> u32 {
        let Hosts { ids, stride, first } = self.hosts;
        if ids.is_null() {
            return self.residents.starts.read(cell) + number;
        }
        (ids.offset(u64::from(cell) * u64::from(stride)).read(number) as u32).saturating_add(first)
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Label {
    /// The cells that each row visits, or −1. Only their low words count.
    pub probes: Global<i64>,
    pub stride: u32,
    pub per_row: u32,
    /// The same, narrow and without gaps.
    pub labels: Global<u32>,
    pub count: u32,
}

/// A thread for each label.
pub fn label(job: &Label) {
    if thread::index() < job.count.into() {
        let visit = thread::index() as u32;
        let probes = job.probes.offset(u64::from(visit / job.per_row) * u64::from(job.stride));
        job.labels.store(visit, probes.read(visit % job.per_row) as u32);
    }
}
