//! Sharing a call's work among threads, so that even a short call gains by them.
//!
//! The caller starts at once, and others join in as they wake. A parallel iterator would put it to sleep until they have done all.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// One core reads this many bytes in about the time that another takes to wake.
const LEAST_SHARED_BYTES: usize = 1 << 20;

/// The caller waits this long for the others' last shares before it sleeps, since it is as slow to wake.
const PATIENCE: Duration = Duration::from_micros(100);

/// Whether other threads are of any use to work that reads this many bytes.
pub fn is_worth_sharing(bytes: usize) -> bool {
    bytes > LEAST_SHARED_BYTES
}

struct Crew<S, Work> {
    shares: Mutex<std::vec::IntoIter<S>>,
    work: Work,
    /// How many more helpers may be called, and how many of those that were have not yet left.
    uncalled: AtomicUsize,
    present: AtomicUsize,
}

impl<S: Send, Work: Sync> Crew<S, Work> {
    /// Each thread that finds work to spare calls two more, so that none spends long on waking others.
    fn serve<'a, Buffers: Default>(&'a self, scope: &rayon::Scope<'a>)
    where
        Work: Fn(&mut Buffers, S),
    {
        let shares = || self.shares.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = shares().len().saturating_sub(1);
        for _ in 0..spare.min(2) {
            if self.uncalled.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok() {
                self.present.fetch_add(1, Relaxed);
                scope.spawn(|scope| {
                    self.serve(scope);
                    self.present.fetch_sub(1, Relaxed);
                });
            }
        }
        let mut buffers = Buffers::default();
        std::iter::from_fn(|| shares().next()).for_each(|share| (self.work)(&mut buffers, share));
    }
}

/// Gives `work` each share in turn, with its thread's buffers. Unless they are `worth` other threads, the caller does all.
pub fn share_out<S: Send, Buffers: Default>(
    shares: Vec<S>,
    worth: bool,
    work: impl Fn(&mut Buffers, S) + Sync,
) {
    let helpers = if worth { rayon::current_num_threads().min(shares.len()).saturating_sub(1) } else { 0 };
    if helpers == 0 {
        let mut buffers = Buffers::default();
        return shares.into_iter().for_each(|share| work(&mut buffers, share));
    }
    let crew =
        Crew { shares: Mutex::new(shares.into_iter()), work, uncalled: helpers.into(), present: 0.into() };
    rayon::in_place_scope(|scope| {
        crew.serve(scope);
        let start = Instant::now();
        while crew.present.load(Relaxed) > 0 && start.elapsed() < PATIENCE {
            std::thread::yield_now();
        }
    });
}
