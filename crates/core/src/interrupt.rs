//! Stopping long work from outside, as Ctrl-C does in Python.

use std::cell::Cell;

use crate::{Error, Result};

thread_local! {
    static IS_INTERRUPTED: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// Has this thread's calls ask `is_interrupted` between their steps, from now on.
pub fn set_interrupt(is_interrupted: fn() -> bool) {
    IS_INTERRUPTED.set(Some(is_interrupted));
}

/// Fails with [`Error::Cancelled`] if the work should stop. It belongs between the steps of a long loop, where
/// an allocation could fail too.
pub fn check_interrupt() -> Result<()> {
    match IS_INTERRUPTED.get() {
        Some(is_interrupted) if is_interrupted() => Err(Error::Cancelled),
        _ => Ok(()),
    }
}
