//! Values that are made when they are first needed.

use std::sync::OnceLock;

use crate::Result;

/// The value in `cell`. Threads may each make it, so that none waits for one that rayon has given other work.
pub fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}
