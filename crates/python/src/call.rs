//! Running a call without the GIL, so that it answers Ctrl-C and fails with an ordinary exception.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use pyo3::exceptions::{PyIndexError, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use rayon::{ThreadPool, ThreadPoolBuilder};
use warpnear::nndescent::Progress;
use warpnear::{Error, Result};
use warpnear_core::internal::{check_interrupt, set_interrupt};

/// Looking for signals takes the GIL, which may mean a wait.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

static IS_FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static LAST_LOOK: Cell<Instant> = Cell::new(Instant::now());
    /// What a signal's handler has raised during this thread's call.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Does `work` while other Python threads run.
pub fn released<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    set_interrupt(handler_raised);
    LAST_LOOK.set(Instant::now());
    let outcome = py.detach(|| match pool_after_fork()? {
        Some(pool) => pool.install(work),
        None => work(),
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
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    LAST_LOOK.set(Instant::now());
    raised.map(|error| RAISED.set(Some(error))).is_some()
}

/// Has Python tell us of a fork, which spares each call asking the system for its process's id.
pub fn watch_for_forks(py: Python<'_>) -> PyResult<()> {
    let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? else { return Ok(()) };
    let hooks = [("after_in_child", wrap_pyfunction!(note_fork, py)?)].into_py_dict(py)?;
    register.call((), Some(&hooks)).map(drop)
}

#[pyfunction]
fn note_fork() {
    IS_FORKED.store(true, Ordering::Relaxed);
}

/// A forked child lacks the threads of rayon's global pool, and would wait for them for ever.
fn pool_after_fork() -> Result<Option<&'static ThreadPool>> {
    static POOL: Mutex<Option<(u32, &'static ThreadPool)>> = Mutex::new(None);
    if !IS_FORKED.load(Ordering::Relaxed) {
        return Ok(None);
    }
    let process = std::process::id();
    let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    if pool.is_none_or(|(owner, _)| owner != process) {
        let failed = |error| Error::device_failure("start threads", format!("{error}"));
        *pool = Some((process, Box::leak(Box::new(ThreadPoolBuilder::new().build().map_err(failed)?))));
    }
    Ok(pool.map(|(_, pool)| pool))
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
