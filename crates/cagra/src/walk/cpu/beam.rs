//! The best rows that a walk has met, and the walk that measures every neighbour.

use warpnear_core::internal::{try_reserve, try_vec};
use warpnear_kernels::cagra::beam::{FOLLOWED, beam_key, row_of};
use warpnear_kernels::cagra::doubt::{Blur, IN_DOUBT, Rivals};
use warpnear_kernels::search::key::{NO_KEY, NOWHERE};
use warpnear_search::internal::cpu::simd;
use warpnear_tensor::Result;

use crate::walk::Walk;

/// How many rows ahead of the one being measured are on their way from memory.
const LEAD: usize = 4;

/// The state of a walk, which the next one reuses.
#[derive(Default)]
pub(super) struct Beam {
    /// In order, as the kernels have them.
    pub keys: Vec<u64>,
    width: usize,
    /// The links of every row before this place have been followed.
    waiting: usize,
    /// A bit for each row of the graph, set for those in `seen`.
    marks: Vec<u64>,
    pub seen: Vec<u32>,
    /// How many of those have had their turn to be measured.
    pub measured: usize,
    /// How many rows' links were followed.
    pub followed: usize,
}

impl Beam {
    /// Empties the beam, and makes room for a walk that starts from this many rows.
    pub fn clear(&mut self, walk: &Walk<'_>, starts: usize) -> Result<()> {
        self.seen.drain(..).for_each(|row| self.marks[row as usize / 64] = 0);
        if self.marks.len() < walk.rows.rows().div_ceil(64) {
            self.marks = try_vec(walk.rows.rows().div_ceil(64) * 5 / 4)?;
        }
        self.keys.clear();
        (self.width, self.waiting, self.measured, self.followed) = (walk.width, 0, 0, 0);
        try_reserve(&mut self.keys, walk.width)?;
        try_reserve(&mut self.seen, starts)
    }

    pub fn bytes(&self) -> usize {
        8 * (self.keys.capacity() + self.marks.len()) + 4 * self.seen.capacity()
    }

    #[inline(always)]
    pub fn has_seen(&self, row: u32) -> bool {
        self.marks[row as usize / 64] & 1 << (row % 64) != 0
    }

    /// Returns whether the row is new to this walk. There must be room for it among the `seen`.
    #[inline(always)]
    pub fn propose(&mut self, row: u32) -> bool {
        let is_fresh = row != NOWHERE && !self.has_seen(row);
        if is_fresh {
            self.marks[row as usize / 64] |= 1 << (row % 64);
            self.seen.push(row);
        }
        is_fresh
    }

    /// Only a lesser key can join.
    #[inline(always)]
    pub fn limit(&self) -> u64 {
        self.keys.get(self.width - 1).copied().unwrap_or(NO_KEY)
    }

    /// Returns whether the key joined.
    #[inline(always)]
    pub fn offer(&mut self, key: u64) -> bool {
        let joins = key < self.limit();
        if joins {
            let rank = self.keys.partition_point(|&other| other < key);
            self.keys.truncate(self.width - 1);
            self.keys.insert(rank, key);
            self.waiting = self.waiting.min(rank);
        }
        joins
    }

    /// The key of the best row whose links have not been followed, which now count as followed.
    #[inline(always)]
    pub fn follow(&mut self) -> Option<u64> {
        self.waiting += self.keys[self.waiting..].iter().take_while(|&key| key & FOLLOWED != 0).count();
        let key = self.keys.get_mut(self.waiting)?;
        (*key, self.followed) = (*key | FOLLOWED, self.followed + 1);
        Some(*key)
    }

    /// Walks on from the proposed rows. `bytes` are what `score` will read of a row.
    #[inline(always)]
    pub fn settle<'a>(
        &mut self,
        walk: &Walk<'_>,
        bytes: impl Fn(u32) -> &'a [u8],
        mut score: impl FnMut(u32) -> f32,
    ) -> Result<()> {
        loop {
            self.seen[self.measured..].iter().take(LEAD).for_each(|&row| simd::prefetch(bytes(row)));
            for place in self.measured..self.seen.len() {
                if let Some(&later) = self.seen.get(place + LEAD) {
                    simd::prefetch(bytes(later));
                }
                let row = self.seen[place];
                if self.offer(beam_key(score(row), row)) {
                    simd::prefetch(bytemuck::cast_slice(walk.links.host_row(row)));
                }
            }
            self.measured = self.seen.len();
            let Some(key) = self.follow() else { return Ok(()) };
            try_reserve(&mut self.seen, walk.links.columns)?;
            walk.links.host_row(row_of(key)).iter().for_each(|&link| _ = self.propose(link));
        }
    }

    /// Drops the rows that are clearly worse than the first `k`, but for a few.
    pub fn keep_rivals(&mut self, k: usize, blur: Blur) {
        if let Some(limit) = self.keys.get(k - 1).map(|&key| blur.rivals(key).all) {
            self.keys.truncate(self.keys.partition_point(|&key| key < limit).max(k + k.div_ceil(10)));
        }
    }

    /// Keeps only the candidates, which are the best wanted rows as the kernels choose them, and returns the walk's count.
    pub fn finish(&mut self, walk: &Walk<'_>, blur: Option<Blur>) -> u32 {
        let (scrutiny, last) = (walk.scrutiny, self.limit());
        if let Some(wanted) = walk.wanted {
            self.keys.retain(|&key| wanted.has(row_of(key)));
        }
        let of_rank = (scrutiny.rank as usize).checked_sub(1).and_then(|place| self.keys.get(place));
        let rivals = blur.zip(of_rank).map_or(Rivals::NONE, |(blur, &key)| blur.rivals(key));
        let (chosen, count) = (self.keys.partition_point(|&key| key < rivals.all), self.keys.len() as u32);
        self.keys.truncate(chosen.max(scrutiny.least as usize).min(walk.kept));
        if chosen > scrutiny.most as usize || last < rivals.close { IN_DOUBT } else { count }
    }
}
