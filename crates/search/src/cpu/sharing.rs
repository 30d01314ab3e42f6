//! Sharing a call's work among threads, so that even a short call gains by them.
//!
//! The caller starts at once, and others join in as they wake. A parallel iterator would put it to sleep until they have done all.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// One core reads this many bytes in about the time that another takes to wake.
const LEAST_SHARED_BYTES: usize = 1 << 20;

/// The caller waits this long for the others' last shares before it sleeps, since it is as slow to wake.
const PATIENCE: Duration = Duration::from_micros(100);

/// The buffers of a lone query in more dimensions are too large for a thread to keep.
const MOST_SMALL_DIM: usize = 4096;

/// One thread's buffers for some kind of work.
pub trait Buffers: Default + 'static {
    /// Forgets what an earlier call has left in them that would mislead the next.
    fn restart(&mut self) {}
}

/// How a call's shares are done.
#[derive(Clone, Copy)]
pub struct Sharing {
    /// Whether they are worth other threads. Otherwise the caller does all.
    pub is_shared: bool,
    /// Whether the threads' buffers stay small, so that each can keep its own for the next call.
    pub is_small: bool,
}

impl Sharing {
    /// For work that reads this many bytes, for so many queries of `dim` values.
    pub fn of(bytes: usize, [queries, dim]: [usize; 2]) -> Self {
        Self { is_shared: bytes > LEAST_SHARED_BYTES, is_small: queries == 1 && dim <= MOST_SMALL_DIM }
    }

    fn with_buffers<B: Buffers>(self, work: impl FnOnce(&mut B)) {
        if !self.is_small {
            return work(&mut B::default());
        }
        let mut idle = IDLE.try_with(Cell::take).unwrap_or_default();
        let place = idle.iter().position(|own| own.is::<B>()).unwrap_or_else(|| {
            idle.push(Box::new(B::default()));
            idle.len() - 1
        });
        let buffers: &mut B = idle[place].downcast_mut().expect("it is of that type");
        buffers.restart();
        work(buffers);
        _ = IDLE.try_with(|kept| kept.set(idle));
    }
}

thread_local! {
    static IDLE: Cell<Vec<Box<dyn Any>>> = const { Cell::new(Vec::new()) };
}

static LONE_CALLERS: AtomicUsize = AtomicUsize::new(0);

/// A call for one query. Those that are at work at once divide the threads, as a helper would only take another's core.
struct LoneCaller {
    among: usize,
}

impl LoneCaller {
    fn new() -> Self {
        Self { among: LONE_CALLERS.fetch_add(1, Relaxed) + 1 }
    }
}

impl Drop for LoneCaller {
    fn drop(&mut self) {
        LONE_CALLERS.fetch_sub(1, Relaxed);
    }
}

struct Crew<'a, S, Work> {
    shares: &'a [S],
    next: AtomicUsize,
    sharing: Sharing,
    work: Work,
    /// How many more helpers may be called, and how many of those that were have not yet left.
    uncalled: AtomicUsize,
    present: AtomicUsize,
}

impl<S: Clone + Sync, Work: Sync> Crew<'_, S, Work> {
    /// Each thread that finds work to spare calls two more, so that none spends long on waking others.
    fn serve<'a, B: Buffers>(&'a self, scope: &rayon::Scope<'a>)
    where
        Work: Fn(&mut B, S),
    {
        let spare = self.shares.len().saturating_sub(self.next.load(Relaxed) + 1);
        for _ in 0..spare.min(2) {
            if self.uncalled.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok() {
                self.present.fetch_add(1, Relaxed);
                scope.spawn(|scope| {
                    self.serve(scope);
                    self.present.fetch_sub(1, Relaxed);
                });
            }
        }
        self.sharing.with_buffers(|buffers| {
            while let Some(share) = self.shares.get(self.next.fetch_add(1, Relaxed)) {
                (self.work)(buffers, share.clone());
            }
        });
    }
}

impl Buffers for Vec<f32> {}

impl<A: Buffers, B: Buffers> Buffers for (A, B) {
    fn restart(&mut self) {
        self.0.restart();
        self.1.restart();
    }
}

/// Gives `work` each share in turn, with its thread's buffers.
pub fn share_out<S: Clone + Sync, B: Buffers>(
    shares: &[S],
    sharing: Sharing,
    work: impl Fn(&mut B, S) + Sync,
) {
    let caller = (sharing.is_shared && sharing.is_small).then(LoneCaller::new);
    let threads = || rayon::current_num_threads() / caller.as_ref().map_or(1, |caller| caller.among);
    let helpers = if sharing.is_shared { threads().min(shares.len()).saturating_sub(1) } else { 0 };
    if helpers == 0 {
        return sharing.with_buffers(|buffers| shares.iter().for_each(|share| work(buffers, share.clone())));
    }
    let crew = Crew { shares, next: 0.into(), sharing, work, uncalled: helpers.into(), present: 0.into() };
    rayon::in_place_scope(|scope| {
        crew.serve(scope);
        let start = Instant::now();
        while crew.present.load(Relaxed) > 0 && start.elapsed() < PATIENCE {
            std::thread::yield_now();
        }
    });
}
