//! Beam search: follow the links of the best rows found, until those of every row in the beam are followed.

use super::beam::{Beam, Shape, row_of};
use super::doubt::{IN_DOUBT, Rivals, Scrutiny};
use super::scorer::Scorer;
use super::task::Task;
use crate::search::key::{NO_KEY, NOWHERE};
use crate::simt::thread::{block_dim_x, block_idx_x, block_share, stepping, thread_idx_x};
use crate::simt::{Global, Shared, warp};

/// `count` numbers for each query, which may be `NOWHERE`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Starts {
    pub numbers: Global<u32>,
    pub count: u32,
}

impl Starts {
    pub const NONE: Self = Self { numbers: Global::NULL, count: 0 };

    fn has(self, query: u32, row: u32) -> bool {
        let own = self.numbers.offset(u64::from(query) * u64::from(self.count));
        stepping(0, self.count, 1).any(|rank| own.read(rank) == row)
    }

    fn propose(self, query: u32, beam: &Beam, row: impl Fn(u32) -> u32) {
        for rank in block_share(self.count) {
            let number = self.numbers.read(u64::from(query) * u64::from(self.count) + u64::from(rank));
            beam.propose(if number == NOWHERE { NOWHERE } else { row(number) });
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Walk {
    pub shape: Shape,
    pub task: Task,
    /// Places among the task's entries.
    pub nearest_entries: Starts,
    /// More rows to start with, numbered from `first_peer`.
    pub peers: Starts,
    pub first_peer: u32,
    /// Rows that never enter the beam.
    pub left_out: Starts,
}

impl Walk {
    /// The shared memory for the query's codes.
    pub(super) fn room(&self) -> Shared<u32> {
        Shared::base().offset(self.shape.bytes() / 4)
    }

    /// A beam with the first rows proposed.
    pub(super) fn start(&self, query: u32) -> Beam {
        let beam = Beam::new(self.shape);
        self.nearest_entries.propose(query, &beam, |place| self.task.entries.read(place));
        self.peers.propose(query, &beam, |number| self.first_peer + number);
        beam
    }

    /// Walks until the links of every row in the beam are followed.
    pub(super) fn settle(&self, query: u32, beam: &mut Beam, scorer: &impl Scorer) {
        loop {
            let (fresh, count) = beam.take_fresh();
            scorer.measure(fresh, count, |score, row, _| beam.offer(score, row));
            beam.merge(|row| self.left_out.has(query, row));
            let (parents, count) = beam.take_parents();
            if count == 0 {
                break;
            }
            self.propose_links(beam, scorer, parents, count);
        }
    }

    fn propose_links(&self, beam: &Beam, scorer: &impl Scorer, parents: Shared<u32>, count: u32) {
        let link = |parent: u32, place: u32| match parent < count {
            true => self.task.links_of(parents.load(parent)).read(place),
            false => NOWHERE,
        };
        let propose = |row: u32| {
            if beam.propose(row) {
                scorer.prefetch(row);
            }
        };
        let warps = block_dim_x() / warp::LANES;
        for parent in stepping(warp::warp_id(), count, 2 * warps) {
            for place in stepping(warp::lane_id(), self.task.degree, warp::LANES) {
                // Both loads are in flight together.
                let links = [link(parent, place), link(parent + warps, place)];
                propose(links[0]);
                propose(links[1]);
            }
        }
    }

    pub(super) fn write(&self, query: u32, beam: &Beam, scorer: &impl Scorer) {
        if warp::warp_id() != 0 {
            return;
        }
        let (candidates, Scrutiny { least, rank, most, .. }) =
            (self.task.candidates_of(query), self.task.scrutiny);
        let (mut count, mut rivals, mut left_out) = (0, Rivals::NONE, 0);
        for start in stepping(0, beam.count(), warp::LANES) {
            let key = beam.ranked(start + warp::lane_id());
            let is_wanted = key != NO_KEY && self.task.wanted.has(row_of(key));
            let wanted = warp::ballot(is_wanted);
            let place = count + warp::count_below(wanted);
            let of_rank = warp::ballot(is_wanted && place + 1 == rank);
            if of_rank != 0 {
                rivals = scorer.rivals(&self.task, beam.ranked(start + of_rank.trailing_zeros()));
            }
            let is_rival = is_wanted && key < rivals.all;
            if is_wanted && place < self.task.kept {
                candidates.store(place, if place < least || is_rival { row_of(key) } else { NOWHERE });
            }
            left_out |= warp::ballot(is_rival && place >= most);
            count += wanted.count_ones();
        }
        stepping(count + warp::lane_id(), self.task.kept, warp::LANES)
            .for_each(|place| candidates.store(place, NOWHERE));
        if thread_idx_x() == 0 {
            let is_in_doubt = left_out != 0 || beam.ranked(self.shape.width - 1) < rivals.close;
            self.task.counts.store(query, if is_in_doubt { IN_DOUBT } else { count });
        }
    }
}

/// A block for each query.
pub fn walk<G: Scorer>(job: &Walk) {
    let query = block_idx_x();
    let scorer = G::new(&job.task, job.task.queries.row(query), job.room());
    let mut beam = job.start(query);
    job.settle(query, &mut beam, &scorer);
    job.write(query, &beam, &scorer);
}
