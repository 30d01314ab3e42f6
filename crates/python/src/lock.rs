//! The lock of an index, which a forked child does not inherit.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use warpnear::{Error, Index, Result};

use crate::fork;

/// An index that has many readers or one writer. Use it only within [`released`](crate::call::released).
pub struct Locked {
    index: UnsafeCell<Box<dyn Index>>,
    first: ProcessLock,
}

// SAFETY: the index is `Send + Sync`, and is reached only under this process's lock. Whoever holds an ancestor's
// either did not survive the fork, or is a call that the fork has cancelled.
unsafe impl Sync for Locked {}

struct ProcessLock {
    generation: usize,
    lock: RwLock<()>,
    is_changing: AtomicBool,
    descendant: OnceLock<Box<Self>>,
}

impl ProcessLock {
    fn new() -> Self {
        Self {
            generation: fork::generation(),
            lock: RwLock::new(()),
            is_changing: AtomicBool::new(false),
            descendant: OnceLock::new(),
        }
    }
}

impl Locked {
    pub fn new(index: Box<dyn Index>) -> Self {
        Self { index: UnsafeCell::new(index), first: ProcessLock::new() }
    }

    pub fn read(&self) -> Result<Reading<'_>> {
        let lock = &self.own_lock()?.lock;
        let wait = |_| fork::paused(|| lock.read().unwrap_or_else(PoisonError::into_inner));
        Ok(Reading { _held: lock.try_read().unwrap_or_else(wait), index: &self.index })
    }

    pub fn write(&self) -> Result<Writing<'_>> {
        let ProcessLock { lock, is_changing, .. } = self.own_lock()?;
        let wait = |_| fork::paused(|| lock.write().unwrap_or_else(PoisonError::into_inner));
        let held = lock.try_write().unwrap_or_else(wait);
        is_changing.store(true, SeqCst);
        Ok(Writing { _held: held, is_changing, index: &self.index })
    }

    fn own_lock(&self) -> Result<&ProcessLock> {
        let mut lock = &self.first;
        while lock.generation != fork::generation() {
            if lock.is_changing.load(SeqCst) {
                return Err(Error::InvalidInput(
                    "this process was forked in the middle of a change to the index, so its copy is not whole; \
                     fork between changes, or load the index in the child"
                        .into(),
                ));
            }
            lock = lock.descendant.get_or_init(|| Box::new(ProcessLock::new()));
        }
        Ok(lock)
    }
}

pub struct Reading<'a> {
    _held: RwLockReadGuard<'a, ()>,
    index: &'a UnsafeCell<Box<dyn Index>>,
}

impl Deref for Reading<'_> {
    type Target = dyn Index;

    fn deref(&self) -> &Self::Target {
        // SAFETY: the lock keeps writers out.
        unsafe { &**self.index.get() }
    }
}

pub struct Writing<'a> {
    _held: RwLockWriteGuard<'a, ()>,
    is_changing: &'a AtomicBool,
    index: &'a UnsafeCell<Box<dyn Index>>,
}

impl Deref for Writing<'_> {
    type Target = dyn Index;

    fn deref(&self) -> &Self::Target {
        // SAFETY: the lock keeps all others out.
        unsafe { &**self.index.get() }
    }
}

impl DerefMut for Writing<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        // SAFETY: the lock keeps all others out.
        unsafe { &mut **self.index.get() }
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.is_changing.store(false, SeqCst);
    }
}
