//! A walk that is spread over several blocks, for a few queries.
//!
//! One block follows a few rows at a step, so its steps grow in number with the width. Here a *round* follows every row
//! of the beam that is new, so a wide walk takes hardly longer than a narrow one.
//!
//! The first round measures the entries. In each later one, every block finds the beam's limit in the pool of keys
//! that the last round left, and takes a share of that pool. It passes on the keys within the limit, follows the links
//! of those that are new, and passes on what it finds within the limit too. A bit for each row lets only one block
//! measure it. Timing decides which block that is, and so the order of a pool, but never which keys it holds.

mod pool;
mod turns;

use pool::{POOL_BYTES, Pool, Summary};
use turns::{Turn, Turns};

use super::beam::{FOLLOWED, beam_key, row_of};
use super::doubt::{IN_DOUBT, Rivals, Scrutiny};
use super::list::List;
use super::scorer::{Bits, Coded, Scorer};
use super::task::Task;
use crate::search::key::{NO_KEY, NOWHERE};
use crate::simt::thread::{block_idx_x, stepping, sync_threads, thread_idx_x};
use crate::simt::{Atomic, Global, Shared, warp};

crate::kernels! {
    module "cagra_spread" for "sm_80";
    WALK_SPREAD: walk_spread(Spread) = walk::<Coded<8, 4, 2>>, threads 512, blocks 1;
    WALK_SPREAD_BITS: walk_spread_bits(Spread) = walk::<Bits>, threads 512, blocks 1;
}

/// The threads of a block, and how many keys or links it takes at once.
pub const THREADS: u32 = 512;

/// The shared memory before the query's codes: the pool's, four words, and three lists.
pub const FIXED_BYTES: u32 = POOL_BYTES + 16 + (4 + 4 + 2 * 8) * THREADS;

/// The words of a cache line.
const LINE: u32 = 32;

/// A query's state has a line for the turns, one for the sizes of three pools, and then a bit for each row.
const SIZES: u32 = LINE;
const SEEN: u32 = 2 * LINE;

/// The most words of a row's codes that are asked for ahead.
const PREFETCHED_WORDS: u32 = 16 * LINE;

/// The words of each query's state.
pub fn state_words(rows: usize) -> usize {
    SEEN as usize + rows.div_ceil(32).next_multiple_of(LINE as usize)
}

/// How many more rows than its width a beam may hold, since a rough limit is found sooner.
pub fn spare(width: u32) -> u32 {
    width / 16
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Spread {
    /// It has codes or bits, its scrutiny's `most` is `kept`, and its candidates come in any order.
    pub task: Task,
    pub width: u32,
    /// How many entries there are, and how many of the nearest are followed first: from 1 to `width`.
    pub entries: u32,
    pub starts: u32,
    /// The blocks for each query.
    pub shares: u32,
    /// [`state_words`] zeros for each query.
    pub states: Global<u32>,
    pub state_words: u32,
    /// Two pools for each query, each with room for the entries, a beam and all that its rows link to.
    pub pools: Global<u64>,
    pub capacity: u32,
}

/// One block's part in a query's walk. Every thread holds the same copy, and makes each call.
struct Walker<'a, G> {
    job: &'a Spread,
    query: u32,
    state: Global<u32>,
    scorer: G,
    parents: List<u32>,
    fresh: List<u32>,
    /// On their way to the next pool.
    passed: List<u64>,
}

impl<G: Scorer> Walker<'_, G> {
    fn keys(&self, round: u32) -> Global<u64> {
        self.job.pools.offset(u64::from(2 * self.query + round % 2) * u64::from(self.job.capacity))
    }

    /// While one size is read and the next is counted up, the third is cleared.
    fn size(&self, round: u32) -> Global<u32> {
        self.state.offset(SIZES + round % 3)
    }

    /// Lists a row to be measured, unless it is `NOWHERE` or any block has seen it.
    fn propose(&self, row: u32) {
        let (task, bit) = (&self.job.task, 1 << (row % 32));
        if row != NOWHERE && self.state.atomic(SEEN + row / 32, Atomic::Or, bit) & bit == 0 {
            stepping(0, task.grid.words.min(PREFETCHED_WORDS), LINE)
                .for_each(|word| task.codes_of(row).offset(word).prefetch());
            self.fresh.push(row);
        }
    }

    /// Measures the proposed rows, and moves those within the limit, and all else that is passed on, to the next pool.
    fn pass_on(&mut self, round: u32, limit: u64) {
        let count = self.fresh.take();
        self.scorer.measure(self.fresh.items, count, |score, row, _| {
            let key = beam_key(score, row);
            if key < limit {
                self.job.task.links_of(row).prefetch();
                self.passed.push(key);
            }
        });
        let (count, lane) = (self.passed.take(), warp::lane_id());
        for start in stepping(thread_idx_x() - lane, count, THREADS) {
            let taken = (count - start).min(warp::LANES);
            let first = if lane == 0 { self.size(round + 1).atomic(0u32, Atomic::Add, taken) } else { 0 };
            let place = warp::shuffle(first, 0) + lane;
            if lane < taken {
                self.keys(round + 1).store(place, self.passed.items.load(start + lane));
            }
        }
        sync_threads();
    }

    /// Passes on a share of the keys below `limit`, and follows those of them below `reach` that are new.
    fn advance(&mut self, Turn { round, share }: Turn, pool: Pool, [reach, limit]: [u64; 2]) {
        let (job, task) = (self.job, &self.job.task);
        // The first round has no pool, and takes the entries for links.
        let items = if round == 0 { job.entries } else { pool.count };
        for start in stepping(share, items, THREADS * job.shares) {
            let item = start + thread_idx_x() * job.shares;
            let key = pool.get(item);
            if key < reach && key & FOLLOWED == 0 {
                self.parents.push(row_of(key));
            }
            if key < limit {
                self.passed.push(if key < reach { key | FOLLOWED } else { key });
            }
            let links = self.parents.take() * task.degree;
            for first in stepping(0, links.max(1), THREADS) {
                let link = first + thread_idx_x();
                self.propose(match round {
                    0 if item < items => task.entries.read(item),
                    _ if link < links => {
                        task.links_of(self.parents.items.load(link / task.degree)).read(link % task.degree)
                    }
                    _ => NOWHERE,
                });
                self.pass_on(round, limit);
            }
        }
    }

    /// Writes the best wanted rows of the last pool. Other blocks may still be reading that.
    fn write(&mut self, round: u32, last: Pool, of_last: Summary) {
        let (task, keys) = (&self.job.task, self.keys(round + 1));
        for place in stepping(thread_idx_x(), last.count, THREADS) {
            let key = last.keys.load(place);
            if task.wanted.has(row_of(key)) {
                keys.store(self.parents.reserve(), key);
            }
        }
        let wanted = Pool { keys, count: self.parents.take() };
        let (Scrutiny { least, rank, most, .. }, summary) = (task.scrutiny, wanted.summary());
        let rivals = match rank != 0 && rank <= wanted.count {
            true => self.scorer.rivals(task, wanted.limit(summary, rank, 0) - 1),
            false => Rivals::NONE,
        };
        let (limit, candidates) =
            (wanted.limit(summary, least, 0).max(rivals.all), task.candidates_of(self.query));
        for place in stepping(thread_idx_x(), wanted.count, THREADS) {
            let key = wanted.get(place);
            let place = if key < limit { self.fresh.reserve() } else { task.kept };
            if place < task.kept {
                candidates.store(place, row_of(key));
            }
        }
        let chosen = self.fresh.take();
        stepping(chosen + thread_idx_x(), task.kept, THREADS)
            .for_each(|place| candidates.store(place, NOWHERE));
        if thread_idx_x() == 0 {
            let is_in_doubt = chosen > most || last.count >= self.job.width && of_last.worst() < rivals.close;
            task.counts.store(self.query, if is_in_doubt { IN_DOUBT } else { wanted.count });
        }
    }
}

/// `shares` blocks of [`THREADS`] for each query.
fn walk<G: Scorer>(job: &Spread) {
    let (query, memory) = (block_idx_x() / job.shares, Shared::<u32>::base());
    let state = job.states.offset(u64::from(query) * u64::from(job.state_words));
    let (words, lists) = (memory.offset(POOL_BYTES / 4), memory.offset(POOL_BYTES / 4 + 4));
    stepping(thread_idx_x(), POOL_BYTES / 4 + 3, THREADS).for_each(|word| memory.store(word, 0));
    let turns = Turns { progress: state.cast(), shares: job.shares, notice: words.offset(3u32) };
    let mut walker = Walker {
        job,
        query,
        state,
        scorer: G::new(&job.task, job.task.queries.row(query), memory.offset(FIXED_BYTES / 4)),
        parents: List::new(lists, words),
        fresh: List::new(lists.offset(THREADS), words.offset(1u32)),
        passed: List::new(lists.offset(2 * THREADS).cast(), words.offset(2u32)),
    };
    let mut had_turn = false;
    loop {
        let turn @ Turn { round, share } = turns.next(had_turn);
        let pool = Pool { keys: walker.keys(round), count: walker.size(round).load(0u32) };
        let summary = pool.summary();
        if round > 0 && summary.all_followed {
            if share == 0 {
                walker.write(round, pool, summary);
            }
            return;
        }
        if share == 0 && thread_idx_x() == 0 {
            walker.size(round + 2).store(0u32, 0);
        }
        // Of the entries only the nearest are followed at once. The others wait, and most then fall out of the beam.
        let wanted = if round == 1 { job.starts } else { job.width };
        let reach = pool.limit(summary, wanted, spare(wanted));
        walker.advance(turn, pool, [reach, if round == 1 { NO_KEY } else { reach }]);
        had_turn = true;
    }
}
