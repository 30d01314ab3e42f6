//! Changes that must not take long, because searches are waiting for them.

use std::cell::Cell;

use crate::{Error, Result};

thread_local! {
    /// Within [`briefly`], whether a step was refused.
    static IS_REFUSED: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Runs `change`, unless it comes to a step that passes over all rows. It then fails there, which leaves its index as it
/// was, and the result is `None`.
pub fn briefly<T>(change: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    struct Outer(Option<bool>);

    impl Drop for Outer {
        fn drop(&mut self) {
            IS_REFUSED.set(self.0);
        }
    }

    let _outer = Outer(IS_REFUSED.replace(Some(false)));
    match change() {
        Err(Error::Cancelled) if IS_REFUSED.get() == Some(true) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Goes before a step that passes over all rows. It fails within [`briefly`].
pub fn check_brevity() -> Result<()> {
    match IS_REFUSED.get() {
        Some(_) => {
            IS_REFUSED.set(Some(true));
            Err(Error::Cancelled)
        }
        None => Ok(()),
    }
}
