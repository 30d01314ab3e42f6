//! Stopping long work from outside.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Error, Result};

thread_local! {
    static IS_INTERRUPTED: RefCell<Option<Rc<dyn Fn() -> bool>>> = const { RefCell::new(None) };
}

/// Ends long calls early, from any thread. Clones share their state.
///
/// ```
/// use warpnear_core::Cancellation;
///
/// let cancellation = Cancellation::new();
/// let theirs = cancellation.clone();
/// let worker = std::thread::spawn(move || theirs.watch(|| { /* build, add, search or save */ }));
/// cancellation.cancel();
/// # worker.join().unwrap();
/// ```
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// One that is not cancelled yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has the watched calls fail with [`Error::Cancelled`] at their next step. Their indexes and files stay as they
    /// were.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) was called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Runs `work`, and watches the calls that this thread makes meanwhile.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        let (own, outer) = (self.clone(), IS_INTERRUPTED.with_borrow(Clone::clone));
        interruptible(move || own.is_cancelled() || outer.as_ref().is_some_and(|outer| outer()), work)
    }
}

/// Runs `work`, whose calls on this thread ask `is_interrupted` between their steps.
pub fn interruptible<T>(is_interrupted: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    struct Outer(Option<Rc<dyn Fn() -> bool>>);

    impl Drop for Outer {
        fn drop(&mut self) {
            IS_INTERRUPTED.set(self.0.take());
        }
    }

    let _outer = Outer(IS_INTERRUPTED.replace(Some(Rc::new(is_interrupted))));
    work()
}

/// Fails with [`Error::Cancelled`] if the work should stop. It belongs between the steps of a long loop, where
/// an allocation could fail too.
pub fn check_interrupt() -> Result<()> {
    match IS_INTERRUPTED.with_borrow(Clone::clone) {
        Some(is_interrupted) if is_interrupted() => Err(Error::Cancelled),
        _ => Ok(()),
    }
}
