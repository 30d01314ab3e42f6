//! Many readers beside one writer, who keeps them out only for moments.
//!
//! It differs from the standard lock in four ways. A wait can be cancelled. A forked child finds it free. A reader yields to
//! a waiting writer only for a while, since it may be running on a rayon thread that an earlier reader needs. And for the same
//! reason a rayon job does not wait long for readers, who are then left the old value while a copy is changed.

use std::cell::UnsafeCell;
use std::ops::Deref;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use warpnear_core::internal::check_interrupt;

use crate::{Error, Result};

/// How often a wait looks for a cancellation. A reader yields for this long, or for as long as the writer has already
/// waited, so that the writer's turn comes in the end.
const PATIENCE: Duration = Duration::from_millis(10);

/// A value that can be changed beside its readers, at a price.
pub(crate) trait Duplicate: Sized {
    fn duplicate(&self) -> Result<Self>;

    /// About how long that takes, and so how long it pays to wait for the readers instead.
    fn duplicating_time(&self) -> Duration;
}

pub(crate) struct Lock<T> {
    holders: Mutex<Holders<T>>,
    released: Condvar,
}

struct Version<T>(UnsafeCell<T>);

// SAFETY: the value is shared among readers, or lent to one thread while there are none.
unsafe impl<T: Send + Sync> Sync for Version<T> {}

struct Holders<T> {
    current: Arc<Version<T>>,
    process: u32,
    /// Of the current version.
    readers: usize,
    has_writer: bool,
    /// Whether a rayon job is the writer, or waits to be.
    holds_up_job: bool,
    /// Since when the writer has waited for the readers to leave.
    waiting_since: Option<Instant>,
    is_changing: bool,
    /// A change never ended.
    is_broken: bool,
}

impl<T> Holders<T> {
    fn none(current: Arc<Version<T>>, is_broken: bool) -> Self {
        Self {
            current,
            process: std::process::id(),
            readers: 0,
            has_writer: false,
            holds_up_job: false,
            waiting_since: None,
            is_changing: false,
            is_broken,
        }
    }
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { holders: Holders::none(Version(value.into()).into(), false).into(), released: Condvar::new() }
    }

    pub fn read(&self) -> Result<Reading<'_, T>> {
        let mut deadline = None;
        let mut holders = self.wait_until(|holders| {
            let has_yielded = |since: Instant| {
                Instant::now()
                    >= *deadline.get_or_insert_with(|| Instant::now() + since.elapsed().max(PATIENCE))
            };
            !holders.is_changing && holders.waiting_since.is_none_or(has_yielded)
        })?;
        holders.readers += 1;
        Ok(Reading { lock: self, version: holders.current.clone(), process: holders.process })
    }

    /// Waits until nobody else may change the value. Readers go on.
    pub fn write(&self) -> Result<Writing<'_, T>> {
        let is_job = rayon::current_thread_index().is_some();
        let mut holders = self.wait_until(|holders| {
            holders.holds_up_job = is_job || holders.has_writer && holders.holds_up_job;
            !holders.has_writer
        })?;
        holders.has_writer = true;
        Ok(Writing { lock: self, version: holders.current.clone(), process: holders.process })
    }

    fn holders(&self) -> MutexGuard<'_, Holders<T>> {
        let mut holders = self.holders.lock().unwrap_or_else(PoisonError::into_inner);
        if holders.process != std::process::id() {
            *holders = Holders::none(holders.current.clone(), holders.is_broken || holders.is_changing);
        }
        holders
    }

    fn wait_until(
        &self,
        mut is_free: impl FnMut(&mut Holders<T>) -> bool,
    ) -> Result<MutexGuard<'_, Holders<T>>> {
        loop {
            let mut holders = self.holders();
            if holders.is_broken {
                return Err(Error::InvalidInput(
                    "the collection is not whole, as this process was forked or panicked in the middle of a change to \
                     it; fork between changes, or load the collection again"
                        .into(),
                ));
            }
            if is_free(&mut holders) {
                return Ok(holders);
            }
            drop(self.released.wait_timeout(holders, PATIENCE));
            check_interrupt()?;
        }
    }

    /// What was taken before a fork is not the child's to give back.
    fn release(&self, process: u32, give_back: impl FnOnce(&mut Holders<T>) -> bool) {
        let mut holders = self.holders();
        if holders.process == process && give_back(&mut holders) {
            self.released.notify_all();
        }
    }
}

pub(crate) struct Reading<'a, T> {
    lock: &'a Lock<T>,
    version: Arc<Version<T>>,
    process: u32,
}

impl<T> Deref for Reading<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: no change of a version starts while it has a reader.
        unsafe { &*self.version.0.get() }
    }
}

impl<T> Drop for Reading<'_, T> {
    fn drop(&mut self) {
        self.lock.release(self.process, |holders| {
            holders.readers -= usize::from(Arc::ptr_eq(&holders.current, &self.version));
            holders.readers == 0 && holders.waiting_since.is_some()
        });
    }
}

pub(crate) struct Writing<'a, T> {
    lock: &'a Lock<T>,
    /// The current one.
    version: Arc<Version<T>>,
    process: u32,
}

impl<T: Duplicate> Writing<'_, T> {
    /// Makes a `change` that no reader sees until it is done.
    pub fn alone<R>(&mut self, change: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let (lock, since, patience) = (self.lock, Instant::now(), PATIENCE + self.duplicating_time());
        lock.holders().waiting_since = Some(since);
        let is_alone = lock
            .wait_until(|holders| holders.readers == 0 || holders.holds_up_job && since.elapsed() > patience)
            .map(|mut holders| {
                holders.is_changing = holders.readers == 0;
                holders.is_changing
            });
        let let_in = |holders: &mut Holders<T>| {
            (holders.waiting_since, holders.is_changing) = (None, false);
            true
        };
        if let Ok(true) = is_alone {
            // SAFETY: there are no readers, none may come, and the only writer is borrowed exclusively.
            let outcome = change(unsafe { &mut *self.version.0.get() });
            lock.release(self.process, let_in);
            return outcome;
        }
        lock.release(self.process, let_in);
        is_alone.and_then(|_| self.change_copy(change))
    }

    fn change_copy<R>(&mut self, change: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let mut copy = self.duplicate()?;
        let outcome = change(&mut copy)?;
        // The last to hold it frees it, which is not to be done under the lock.
        let _former = std::mem::replace(&mut self.version, Version(copy.into()).into());
        self.lock.release(self.process, |holders| {
            (holders.current, holders.readers) = (self.version.clone(), 0);
            false
        });
        Ok(outcome)
    }
}

impl<T> Deref for Writing<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: only this writer may change the value, and not while it is borrowed.
        unsafe { &*self.version.0.get() }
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
