//! Many readers beside one writer, who keeps them out only for moments.
//!
//! It differs from the standard lock in three ways. A wait can be cancelled. A forked child finds it free. And a reader
//! yields to a waiting writer only for a while, since it may be running on a rayon thread that an earlier reader needs.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use warpnear_core::internal::check_interrupt;

use crate::{Error, Result};

/// How often a wait looks for a cancellation. A reader yields for this long, or for as long as the writer has already
/// waited, so that the writer's turn comes in the end.
const PATIENCE: Duration = Duration::from_millis(10);

/// A rayon job that waits to write may be holding up the very readers that it waits for. It gives up once those have
/// stayed this long.
const STALEMATE: Duration = Duration::from_secs(10);

pub(crate) struct Lock<T> {
    value: UnsafeCell<T>,
    holders: Mutex<Holders>,
    released: Condvar,
}

// SAFETY: the value is shared among readers, or lent to one thread while there are none.
unsafe impl<T: Send + Sync> Sync for Lock<T> {}

#[derive(Default)]
struct Holders {
    process: u32,
    readers: usize,
    has_writer: bool,
    /// Since when the writer has waited for the readers to leave.
    waiting_since: Option<Instant>,
    is_changing: bool,
    /// A change never ended.
    is_broken: bool,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { value: value.into(), holders: Mutex::default(), released: Condvar::new() }
    }

    pub fn read(&self) -> Result<Reading<'_, T>> {
        let mut deadline = None;
        let may_read = |holders: &Holders| {
            let has_yielded = |since: Instant| {
                Instant::now()
                    >= *deadline.get_or_insert_with(|| Instant::now() + since.elapsed().max(PATIENCE))
            };
            !holders.is_changing && holders.waiting_since.is_none_or(has_yielded)
        };
        let mut holders = self.wait_until(false, may_read)?;
        holders.readers += 1;
        Ok(Reading { lock: self, process: holders.process })
    }

    /// Waits until nobody else may change the value. Readers go on.
    pub fn write(&self) -> Result<Writing<'_, T>> {
        let is_job = rayon::current_thread_index().is_some();
        let mut holders = self.wait_until(is_job, |holders| !holders.has_writer)?;
        holders.has_writer = true;
        Ok(Writing { lock: self, process: holders.process, is_job })
    }

    fn holders(&self) -> MutexGuard<'_, Holders> {
        let (mut holders, process) =
            (self.holders.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
        if holders.process != process {
            *holders = Holders {
                process,
                is_broken: holders.is_broken || holders.is_changing,
                ..Holders::default()
            };
        }
        holders
    }

    fn wait_until(
        &self,
        is_job: bool,
        mut is_free: impl FnMut(&Holders) -> bool,
    ) -> Result<MutexGuard<'_, Holders>> {
        loop {
            let holders = self.holders();
            if holders.is_broken {
                return Err(Error::InvalidInput(
                    "the collection is not whole, as this process was forked or panicked in the middle of a change to \
                     it; fork between changes, or load the collection again"
                        .into(),
                ));
            }
            if is_free(&holders) {
                return Ok(holders);
            }
            if is_job && holders.waiting_since.is_some_and(|since| since.elapsed() > STALEMATE) {
                return Err(Error::InvalidInput(
                    "this call came from a rayon job, and searches that may need its thread have not ended; \
                     change or save the collection from a thread outside the pool"
                        .into(),
                ));
            }
            drop(self.released.wait_timeout(holders, PATIENCE));
            check_interrupt()?;
        }
    }

    /// What was taken before a fork is not the child's to give back.
    fn release(&self, process: u32, give_back: impl FnOnce(&mut Holders) -> bool) {
        let mut holders = self.holders();
        if holders.process == process && give_back(&mut holders) {
            self.released.notify_all();
        }
    }
}

pub(crate) struct Reading<'a, T> {
    lock: &'a Lock<T>,
    process: u32,
}

impl<T> Deref for Reading<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: no change starts while there is a reader.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> Drop for Reading<'_, T> {
    fn drop(&mut self) {
        self.lock.release(self.process, |holders| {
            holders.readers -= 1;
            holders.readers == 0 && holders.waiting_since.is_some()
        });
    }
}

pub(crate) struct Writing<'a, T> {
    lock: &'a Lock<T>,
    process: u32,
    /// Whether a rayon job waits for it.
    is_job: bool,
}

impl<T> Writing<'_, T> {
    /// Waits for the readers to leave, and keeps them out during `change`.
    pub fn alone<R>(&mut self, change: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let Self { lock, process, is_job } = *self;
        lock.holders().waiting_since = Some(Instant::now());
        let outcome = lock
            .wait_until(is_job, |holders| holders.readers == 0)
            .map(|mut holders| holders.is_changing = true);
        // SAFETY: there are no readers, none may come, and the only writer is borrowed exclusively.
        let outcome = outcome.and_then(|()| change(unsafe { &mut *lock.value.get() }));
        lock.release(process, |holders| {
            (holders.waiting_since, holders.is_changing) = (None, false);
            true
        });
        outcome
    }
}

impl<T> Deref for Writing<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: only this writer may change the value, and not while it is borrowed.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> Drop for Writing<'_, T> {
    fn drop(&mut self) {
        self.lock.release(self.process, |holders| {
            holders.is_broken |= holders.is_changing;
            holders.has_writer = false;
            true
        });
    }
}

#[test]
fn a_job_that_would_wait_for_its_own_thread_gives_up() {
    let lock = Lock::new(1);
    let stolen_by_a_reader = || {
        let (_reading, mut writing) = (lock.read().unwrap(), lock.write().unwrap());
        writing.alone(|value| Ok(std::mem::replace(value, 2)))
    };
    let outcome = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(stolen_by_a_reader);
    assert!(outcome.is_err_and(|error| error.to_string().contains("outside the pool")));
    assert_eq!(lock.write().unwrap().alone(|value| Ok(*value)).unwrap(), 1);
}
