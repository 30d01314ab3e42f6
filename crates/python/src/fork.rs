//! Leaving a forked child nothing to wait for.
//!
//! A child has only the thread that forked, so a lock that another held would stay held for ever. Our crates and
//! their dependencies hold theirs for less than a step of a call, so a fork waits until every call has ended or is
//! [`paused`] between two steps. What outlasts a step is made anew in the child: rayon's threads, and the lock of
//! an index.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

/// Threads that are in the middle of a step.
static WORKING: AtomicUsize = AtomicUsize::new(0);
/// Threads that are about to fork.
static FORKING: AtomicUsize = AtomicUsize::new(0);
static GENERATION: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
    static HAS_FORKED: Cell<bool> = const { Cell::new(false) };
}

/// How many forks lie between the import of this module and this process.
pub fn generation() -> usize {
    GENERATION.load(SeqCst)
}

/// Whether this is a child's first thread.
pub fn has_forked_this_process() -> bool {
    HAS_FORKED.get()
}

/// Does `work` at a time when no thread forks. The GIL must not be held.
pub fn working<T>(work: impl FnOnce() -> T) -> T {
    let _before = Restore(set_working(true));
    work()
}

/// Lets other threads fork during `wait`, which is how a call waits for anything but its own work.
pub fn paused<T>(wait: impl FnOnce() -> T) -> T {
    let _before = Restore(set_working(false));
    wait()
}

struct Restore(bool);

impl Drop for Restore {
    fn drop(&mut self) {
        set_working(self.0);
    }
}

/// Returns what this thread was before.
fn set_working(is_working: bool) -> bool {
    let was_working = IS_WORKING.replace(is_working);
    if is_working && !was_working {
        WORKING.fetch_add(1, SeqCst);
        // Another hook of this thread's own fork may call us.
        while FORKING.load(SeqCst) > 0 && !IS_FORKING.get() {
            WORKING.fetch_sub(1, SeqCst);
            wait_for_zero(&FORKING);
            WORKING.fetch_add(1, SeqCst);
        }
    } else if was_working && !is_working {
        WORKING.fetch_sub(1, SeqCst);
    }
    was_working
}

/// It polls, because a condition variable would be one more lock for a fork to catch held.
fn wait_for_zero(threads: &AtomicUsize) {
    while threads.load(SeqCst) > 0 {
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Has Python tell us of each fork.
pub fn watch(py: Python<'_>) -> PyResult<()> {
    let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? else { return Ok(()) };
    let hooks = [
        ("before", wrap_pyfunction!(before_fork, py)?),
        ("after_in_parent", wrap_pyfunction!(after_fork_in_parent, py)?),
        ("after_in_child", wrap_pyfunction!(after_fork_in_child, py)?),
    ];
    register.call((), Some(&hooks.into_py_dict(py)?)).map(drop)
}

#[pyfunction]
fn before_fork(py: Python<'_>) {
    IS_FORKING.set(true);
    FORKING.fetch_add(1, SeqCst);
    py.detach(|| wait_for_zero(&WORKING));
}

#[pyfunction]
fn after_fork_in_parent() {
    // The module may have been imported since the fork began.
    if IS_FORKING.replace(false) {
        FORKING.fetch_sub(1, SeqCst);
    }
}

#[pyfunction]
fn after_fork_in_child() {
    IS_FORKING.set(false);
    HAS_FORKED.set(true);
    FORKING.store(0, SeqCst);
    WORKING.store(0, SeqCst);
    GENERATION.fetch_add(1, SeqCst);
}
