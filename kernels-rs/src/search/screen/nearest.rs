//! The nearest row of each query, where its entries leave no doubt. That spares most of an assignment's rescoring.

use super::{ALWAYS, ENTRY_ERROR, Entry, NEVER, Terms};
use crate::search::key::NOWHERE;
use crate::simt::math::mul_add;
use crate::simt::{Atomic, Global, thread, warp};

/// The lanes that share a query.
pub const LANES: u32 = 4;

/// For L2 and cosine, where a bias is the squared norm but for its allowance.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Nearest {
    pub entries: Global<Entry>,
    pub query_entries: u32,
    pub group: u32,
    pub query_terms: Global<Terms>,
    pub row_terms: Global<Terms>,
    pub weight: f32,
    pub slack: f32,
    pub queries: u32,
    pub nearest: Global<u32>,
    /// A count, zero at first, followed by the queries that are left in doubt.
    pub doubtful: Global<u32>,
}

/// The least bound so far, its row, and the least of all others.
#[derive(Clone, Copy)]
pub(super) struct Lead {
    pub entry: Entry,
    pub row: u32,
}

impl Lead {
    fn merge(&mut self, other: Self) {
        let (ours, theirs) = (self.entry, other.entry);
        self.entry.second = ours.second.min(theirs.second).min(ours.least.max(theirs.least));
        if theirs.least < ours.least {
            (self.entry.least, self.row) = (theirs.least, other.row);
        }
    }

    pub fn of_four_lanes(mut self) -> Self {
        for lanes in [1, 2] {
            let [least, second] =
                [self.entry.least, self.entry.second].map(|bound| warp::shuffle_xor(bound, lanes));
            self.merge(Self { entry: Entry { least, second }, row: warp::shuffle_xor(self.row, lanes) });
        }
        self
    }
}

pub fn nearest(job: &Nearest) {
    let query = (thread::index() / u64::from(LANES)) as u32;
    let own = warp::lane_id() % LANES;
    let entries = job.entries.offset(u64::from(query) * u64::from(job.query_entries));
    let mut lead = Lead { entry: Entry { least: NEVER, second: NEVER }, row: NOWHERE };
    let count = if query < job.queries { job.query_entries } else { 0 };
    for first in thread::stepping(own, count, 4 * LANES) {
        let numbers = [0, 1, 2, 3].map(|index| first + index * LANES);
        let none = Entry { least: NEVER, second: NEVER };
        let loaded = numbers.map(|number| if number < count { entries.read(number) } else { none });
        for index in 0..4 {
            let entry = loaded[index];
            lead.merge(Lead {
                entry,
                row: numbers[index] * job.group + (entry.least.to_bits() & (job.group - 1)),
            });
        }
    }
    let lead = lead.of_four_lanes();

    let mut in_doubt = false;
    if own == 0 && query < job.queries {
        let terms = job.query_terms.read(query);
        let found = terms.bias < 0.5 * NEVER && lead.entry.least < 0.5 * NEVER;
        if found {
            let row = job.row_terms.read(lead.row);
            // The leader's score is above its bound by at most twice what was allowed for.
            let allowance = mul_add(0.5 * job.weight * row.norm, row.norm, -row.bias).abs()
                + ENTRY_ERROR * row.bias.abs();
            let most =
                lead.entry.least + 2.0 * mul_add(job.weight * terms.norm * row.norm, job.slack, allowance);
            in_doubt = lead.entry.second <= most || terms.bias.min(row.bias) < 0.5 * ALWAYS;
        }
        job.nearest.store(query, if found { lead.row } else { NOWHERE });
    }
    list_doubtful(job.doubtful, query, in_doubt);
}

/// By the whole warp. `doubtful` is a count, followed by the queries.
pub(super) fn list_doubtful(doubtful: Global<u32>, query: u32, in_doubt: bool) {
    let doubters = warp::ballot(in_doubt);
    if doubters != 0 {
        let first =
            if warp::lane_id() == 0 { doubtful.atomic(0u32, Atomic::Add, doubters.count_ones()) } else { 0 };
        let slot = warp::shuffle(first, 0) + warp::count_below(doubters);
        if in_doubt {
            doubtful.store(1 + slot, query);
        }
    }
}
