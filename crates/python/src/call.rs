//! Running a call without the GIL, so that it answers Ctrl-C and fails with an ordinary exception.

use std::cell::{Cell, RefCell};
use std::mem::transmute;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use pyo3::exceptions::{PyIndexError, PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use warpnear::{Error, Result};
use warpnear_core::internal::interruptible;

use crate::fork;
use crate::threads::Pool;

/// Looking for signals takes the GIL, which may mean a wait. A fork waits for the same moment, so a call
/// that is shorter than this is whole in the child.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    static LAST_LOOK: Cell<Instant> = Cell::new(Instant::now());
    /// What a signal's handler has raised during this thread's call.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Does `work` while other Python threads run.
pub fn released<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(|| {
        fork::working(|| {
            LAST_LOOK.set(Instant::now());
            let Some(pool) = Pool::take()? else { return interruptible(handler_raised, work) };
            let outcome = on_pool(&pool, work);
            pool.put_back();
            outcome
        })
    });
    let outcome = RAISED.take().map_or_else(|| outcome.map_err(exception), Err);
    issue_warnings(py).and(outcome)
}

type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

/// This thread only looks for signals meanwhile, which no other can.
fn on_pool<T: Send>(pool: &Pool, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let (stop, (sender, receiver)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
    let (theirs, generation) = (stop.clone(), fork::generation());
    let job: Job = Box::new(move || {
        let is_stopped = move || fork::paused(|| theirs.load(Relaxed));
        _ = sender.send(fork::working(|| catch_unwind(AssertUnwindSafe(|| interruptible(is_stopped, work)))));
    });
    // SAFETY: this returns only once the job has sent its outcome, or in a forked child, where no thread runs it.
    // A scope would wait for that thread for ever.
    pool.threads.spawn(unsafe { transmute::<Job, Job<'static>>(job) });
    while fork::generation() == generation {
        match fork::paused(|| receiver.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(outcome) => return outcome.unwrap_or_else(|panic| resume_unwind(panic)),
            Err(_) => _ = stop.fetch_or(!stop.load(Relaxed) && handler_raised(), Relaxed),
        }
    }
    Err(Error::Cancelled)
}

/// Keeps a warning of the library's for the end of the call.
pub fn note_warning(message: &str) {
    WARNINGS.lock().unwrap_or_else(PoisonError::into_inner).push(message.into());
}

fn issue_warnings(py: Python<'_>) -> PyResult<()> {
    let messages = std::mem::take(&mut *WARNINGS.lock().unwrap_or_else(PoisonError::into_inner));
    messages.into_iter().try_for_each(|message| {
        py.import("warpnear._warnings")?.call_method1("warn_caller", (message,)).map(drop)
    })
}

/// A `bytearray` of these values.
pub fn byte_array<'py, T: Pod>(py: Python<'py>, values: &[T]) -> PyResult<Bound<'py, PyByteArray>> {
    let bytes = bytemuck::cast_slice(values);
    PyByteArray::new_with(py, bytes.len(), |room| {
        room.copy_from_slice(bytes);
        Ok(())
    })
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
