//! The two events that the driver does not survive: a fork, and the end of the process.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

static IS_FORKED: AtomicBool = AtomicBool::new(false);
static IS_ENDING: Mutex<bool> = Mutex::new(false);

/// Whether this process is a child of the one that called [`watch_for_forks`].
pub fn is_forked() -> bool {
    IS_FORKED.load(Relaxed)
}

/// A handler spares each call asking the system for its process's id.
pub fn watch_for_forks() {
    #[cfg(unix)]
    {
        extern "C" fn note_fork() {
            IS_FORKED.store(true, Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, which a forked child may do.
        unsafe { libc::pthread_atfork(None, None, Some(note_fork)) };
    }
}

/// Call this once the driver has started, so that the handler runs before the driver's own. Windows needs none: it
/// stops every other thread first.
pub fn watch_for_the_end() {
    #[cfg(unix)]
    {
        extern "C" fn note_end() {
            if !is_forked() {
                *IS_ENDING.lock().unwrap_or_else(PoisonError::into_inner) = true;
            }
        }
        // SAFETY: the handler does not unwind.
        unsafe { libc::atexit(note_end) };
    }
}

/// Lets a background thread use the driver: the process does not end during `work`, which is skipped if it is ending.
pub fn unless_ending(work: impl FnOnce()) {
    let is_ending = IS_ENDING.lock().unwrap_or_else(PoisonError::into_inner);
    if !*is_ending {
        work();
    }
}
