//! The threads that a call works on.
//!
//! Rayon's global pool serves if it can, since a call then stays on its caller's thread. It cannot in a forked child,
//! which lacks those threads, nor once another number of them is wanted. Handing a call to another pool takes longer than a
//! short search does, and servers fork their workers. So a child's first thread joins a pool of its own.

use std::cell::OnceCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use warpnear::{Error, Result};
use warpnear_core::internal::check_host_memory;

use crate::fork;

/// Zero stands for rayon's default.
static WANTED: AtomicUsize = AtomicUsize::new(0);
static IDLE: Mutex<Vec<Pool>> = Mutex::new(Vec::new());

thread_local! {
    /// The generation of the pool that this thread has joined, and the number of threads that was wanted then.
    static JOINED: OnceCell<Option<(usize, usize)>> = const { OnceCell::new() };
}

/// The address space that a thread's stack takes.
const STACK_BYTES: usize = 2 << 20;

#[pyfunction]
pub fn set_threads(count: usize) {
    WANTED.store(count, Relaxed);
}

/// Threads for one call alone. In a shared pool, a thread that holds an index's lock and waits for rayon could be
/// handed another call, which waits for that lock.
pub struct Pool {
    pub threads: ThreadPool,
    wanted: usize,
    generation: usize,
}

impl Pool {
    /// `None` where the call can stay on this thread. Use it only while [`fork::working`].
    pub fn take() -> Result<Option<Self>> {
        static GLOBAL: OnceLock<Option<usize>> = OnceLock::new();
        let (wanted, generation) = (WANTED.load(Relaxed), fork::generation());
        let builder = || ThreadPoolBuilder::new().num_threads(wanted);
        if generation == 0
            && *GLOBAL.get_or_init(|| builder().build_global().ok().map(|()| wanted)) == Some(wanted)
        {
            return Ok(None);
        }
        // A thread can never leave a pool, so that is kept for good.
        let join = || {
            builder().use_current_thread().build().ok().map(std::mem::forget).map(|()| (generation, wanted))
        };
        if fork::has_forked_this_process()
            && JOINED.with(|own| *own.get_or_init(join)) == Some((generation, wanted))
        {
            return Ok(None);
        }
        while let Some(pool) = idle().pop() {
            if pool.generation != generation {
                // Dropping it would wake its threads, which are gone.
                std::mem::forget(pool);
            } else if pool.wanted == wanted {
                return Ok(Some(pool));
            }
        }
        match builder().build() {
            Ok(threads) => Ok(Some(Self { threads, wanted, generation })),
            Err(error) => check_host_memory(2 * STACK_BYTES)
                .and(Err(Error::device_failure("start threads", error.to_string()))),
        }
    }

    /// Keeps it for the next call. Use it only while [`fork::working`].
    pub fn put_back(self) {
        idle().push(self);
    }
}

fn idle() -> MutexGuard<'static, Vec<Pool>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}
