//! A query on its way through a scan.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;
use warpnear_core::internal::{Spare, check_host_memory};
use warpnear_core::{Metric, Result};

use super::query::farthest_key;
use super::scan::{buffer_bytes, sift};
use super::screen::survivors;
use super::simd::vectorized;
use super::{Best, Query, distance_of};
use crate::goal::Goal;
use crate::scratch::Scratch;

/// Checking fewer values than this is not worth another thread's time.
const VALUES_PER_TASK: usize = 128 << 10;

/// A query and the best rows that it has met, which many threads may add to.
pub struct Seeker<'a> {
    query: Option<Query<'a>>,
    pub(super) allowed: Option<&'a (dyn Fn(u64) -> bool + Sync)>,
    best: Mutex<Best>,
    /// The bits of a bound that it has had, which threads read without the lock.
    bound: AtomicU64,
}

impl<'a> Seeker<'a> {
    /// A search for the rows near `values` that `goal` asks for. If those are not finite, it keeps nothing.
    pub fn new(metric: Metric, values: &'a [f32], goal: &Goal<'_>) -> Self {
        let best = match goal.radius {
            Some(radius) => Best::within(goal.out.k(), farthest_key(metric, radius.distance)),
            None => Best::new(goal.out.k()),
        };
        Self {
            query: Query::new(metric, values),
            allowed: None,
            bound: best.bound().to_bits().into(),
            best: Mutex::new(best),
        }
    }

    /// What `new` makes of each query of `dim` values. That reads them all, which threads share if they are many.
    pub fn each(values: &'a [f32], dim: usize, new: impl Fn(&'a [f32]) -> Self + Sync + Send) -> Spare<Self> {
        match values.len() > 2 * VALUES_PER_TASK {
            true => Vec::from_par_iter(
                values.par_chunks_exact(dim).with_min_len(VALUES_PER_TASK.div_ceil(dim)).map(new),
            )
            .into(),
            false => Spare::of(values.len() / dim, values.chunks_exact(dim).map(new)),
        }
    }

    /// Keeps only rows whose tags pass the test, if there is one.
    #[must_use]
    pub fn among(self, allowed: Option<&'a (impl Fn(u64) -> bool + Sync)>) -> Self {
        Self { allowed: allowed.map(|allowed| allowed as _), ..self }
    }

    /// The key that `measure` gives, or NaN if the row is not allowed.
    #[inline(always)]
    pub fn key_of(&self, tag: u64, measure: impl FnOnce() -> f64) -> f64 {
        if self.allowed.is_none_or(|allowed| allowed(tag)) { measure() } else { f64::NAN }
    }

    /// The query, if it is finite.
    pub fn query(&self) -> Option<Query<'a>> {
        self.query
    }

    /// Whether it can rule rows out yet.
    pub(super) fn has_bound(&self) -> bool {
        f64::from_bits(self.bound.load(Relaxed)).is_finite()
    }

    /// Offers rows whose keys are no lower than their `floors`. `rescore` gives a row's key and tag, and is
    /// called only for rows that might be kept.
    pub fn offer_above(&self, floors: &[f32], rescore: impl FnMut(usize) -> (f64, u64)) {
        self.sift(floors, |key| key as f32, rescore);
    }

    /// As [`sift`], but most calls find nothing to offer, and take no lock.
    pub(super) fn sift(
        &self,
        scores: &[f32],
        limit_of: impl Fn(f64) -> f32,
        rescore: impl FnMut(usize) -> (f64, u64),
    ) -> usize {
        let limit = limit_of(f64::from_bits(self.bound.load(Relaxed)));
        let count = vectorized(
            #[inline(always)]
            || survivors(scores, limit),
        );
        if count == 0 {
            return 0;
        }
        let mut best = self.best();
        let wasted = sift(scores, limit_of, &mut best, rescore);
        self.bound.store(best.bound().to_bits(), Relaxed);
        wasted
    }

    /// Moves what each seeker has found to its row of `goal`. `id_of` takes a seeker's number and a tag.
    pub fn write_all(
        seekers: &[Self],
        metric: Metric,
        mut goal: Goal<'_>,
        id_of: impl Fn(usize, u64) -> i64 + Sync,
    ) {
        for (count, seeker) in goal.host_counts().iter_mut().zip(seekers) {
            *count = seeker.best().counted().unwrap_or(0) as u32;
        }
        let (k, (ids, distances)) = (goal.out.k(), goal.out.host());
        let results = ids.par_chunks_mut(k).zip(distances.par_chunks_mut(k));
        results.zip(seekers).enumerate().with_min_len(64).for_each(|(number, (result, seeker))| {
            let best = std::mem::replace(&mut *seeker.best(), Best::new(0));
            best.write(result, |tag| id_of(number, tag), |key| distance_of(metric, key));
        });
    }

    pub(super) fn best(&self) -> MutexGuard<'_, Best> {
        self.best.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a scan takes for each of its queries.
#[derive(Clone, Copy)]
pub struct QueryCost {
    dim: usize,
    bytes: usize,
}

impl QueryCost {
    /// Each keeps `kept` rows, and takes `other_bytes` besides.
    pub fn new(dim: usize, kept: usize, other_bytes: usize) -> Self {
        Self {
            dim,
            bytes: size_of::<Seeker<'_>>() + dim * size_of::<f32>() + kept * Best::ENTRY_BYTES + other_bytes,
        }
    }

    /// How many queries fit the scratch budget.
    pub fn most_queries(self, scratch: Scratch<'_>) -> usize {
        scratch.bytes / self.bytes
    }

    /// Fails unless the host has the memory for this many, which a scan takes bit by bit.
    pub fn check(self, queries: usize) -> Result<()> {
        check_host_memory(
            queries * self.bytes + rayon::current_num_threads() * buffer_bytes(queries, self.dim),
        )
    }
}
