//! Threads of its own for each change.
//!
//! In the caller's rayon pool, a search's work would queue behind all of a rebuild's. And a change could wait for ever for
//! threads that are themselves waiting to search.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};
use warpnear_core::internal::{check_interrupt, interruptible};

use crate::{Error, Result};

/// How often the work asks its caller whether to stop.
const ASKING_INTERVAL: Duration = Duration::from_millis(10);

/// Each with the process that has its threads.
static IDLE: Mutex<Vec<(u32, ThreadPool)>> = Mutex::new(Vec::new());

enum Message {
    /// The work stands still between two steps until it hears whether to stop, so the caller may fork meanwhile.
    Question(Sender<bool>),
    Done,
}

type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Does `work` on as many other threads as the caller's pool has. Whatever cancels the caller cancels that.
pub(crate) fn apart<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    check_interrupt()?;
    let (process, (sender, receiver), mut outcome) = (std::process::id(), channel(), None);
    let (pool, place) = (take(process)?, &mut outcome);
    let job: Job<'_> = Box::new(move || {
        *place = Some(catch_unwind(AssertUnwindSafe(|| interruptible(asking(sender.clone()), work))));
        _ = sender.send(Message::Done);
    });
    // SAFETY: this neither returns nor unwinds until the job is done, but in a forked child, where no thread runs it. A
    // scope would have this thread take other work meanwhile.
    pool.spawn(unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) });
    while let Ok(Message::Question(answer)) = receiver.recv() {
        let goes_on = catch_unwind(|| check_interrupt().is_ok()).unwrap_or(false);
        if std::process::id() != process {
            std::mem::forget(pool);
            return Err(Error::Cancelled);
        }
        _ = answer.send(!goes_on);
    }
    idle().push((process, pool));
    outcome.expect("the job is done").unwrap_or_else(|panic| resume_unwind(panic))
}

/// Whether the work is to stop.
fn asking(caller: Sender<Message>) -> impl Fn() -> bool {
    let (asked, stops) = (Cell::new(Instant::now()), Cell::new(false));
    move || {
        if !stops.get() && asked.get().elapsed() >= ASKING_INTERVAL {
            let (answer, heard) = channel();
            stops.set(caller.send(Message::Question(answer)).is_err() || heard.recv().unwrap_or(true));
            asked.set(Instant::now());
        }
        stops.get()
    }
}

fn take(process: u32) -> Result<ThreadPool> {
    let threads = rayon::current_num_threads();
    while let Some((owner, pool)) = idle().pop() {
        if owner != process {
            // Dropping it would wake its threads, which are gone.
            std::mem::forget(pool);
        } else if pool.current_num_threads() == threads {
            return Ok(pool);
        }
    }
    let builder = ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "warpnear-change".into());
    builder.build().map_err(|error| Error::device_failure("start threads", error.to_string()))
}

fn idle() -> MutexGuard<'static, Vec<(u32, ThreadPool)>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}
