//! Running a call without the GIL, so that it answers Ctrl-C and fails with an ordinary exception.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyIndexError, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use warpnear::nndescent::Progress;
use warpnear::{Error, Result};
use warpnear_core::internal::{check_interrupt, set_interrupt};

use crate::fork;

/// Looking for signals takes the GIL, which may mean a wait. A fork waits for the same moment, so a call
/// that is shorter than this is whole in the child.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    static LAST_LOOK: Cell<Instant> = Cell::new(Instant::now());
    /// What a signal's handler has raised during this thread's call.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Does `work` while other Python threads run.
pub fn released<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(|| {
        fork::with_threads(|| {
            fork::working(|| {
                set_interrupt(handler_raised);
                LAST_LOOK.set(Instant::now());
                work()
            })
        })
    });
    RAISED.take().map_or_else(|| outcome.map_err(exception), Err)
}

/// A listener that stops the building of a graph on Ctrl-C.
pub fn until_interrupted(_: &Progress) -> ControlFlow<()> {
    check_interrupt().map_or(ControlFlow::Break(()), ControlFlow::Continue)
}

fn handler_raised() -> bool {
    if LAST_LOOK.get().elapsed() < SIGNAL_INTERVAL {
        return false;
    }
    let generation = fork::generation();
    let raised = fork::paused(|| Python::try_attach(|py| py.check_signals().err())).flatten().or_else(|| {
        let forked =
            "a signal's handler forked during this call, which only the parent can finish; call it again";
        (fork::generation() != generation).then(|| PyRuntimeError::new_err(forked))
    });
    LAST_LOOK.set(Instant::now());
    raised.map(|error| RAISED.set(Some(error))).is_some()
}

pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        // Python picks the subclass, such as `FileNotFoundError`, by the number.
        Error::Io { path, source, .. } => match source.raw_os_error() {
            Some(number) => {
                let cause = source.to_string().replace(&format!(" (os error {number})"), "");
                PyOSError::new_err((number, cause, path.into_os_string()))
            }
            None => PyOSError::new_err(message),
        },
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        Error::NoSuchCandidate { .. } => PyIndexError::new_err(message),
        Error::CudaUnavailable { .. } | Error::Device { .. } | Error::Cancelled => {
            PyRuntimeError::new_err(message)
        }
        _ => PyValueError::new_err(message),
    }
}
