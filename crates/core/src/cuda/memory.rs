//! A card's memory: what is freed is kept for the next call, and a surplus goes back to the driver.
//!
//! Taking memory from the driver is slow, so a loop of calls or builds must find its own again. Other processes
//! need it too. So memory is surplus once it is over the scratch budget and has lain idle for a second; and when
//! all but a little has been freed it goes at once, unless that keeps happening.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::api::{self, Stream};
use super::context::Context;
use super::driver::{call, status};
use super::hardware::Hardware;
use super::heap::Heap;
use super::pool::Pools;
use super::{lane, process};
use crate::Result;

/// How long memory lies idle before it is surplus.
const GRACE: Duration = Duration::from_secs(1);

/// A card is as good as empty when at most one part in this many of what it holds is in use.
const EMPTY: usize = 32;

/// A card that is emptied again within this time is running a loop.
const LOOP: Duration = Duration::from_secs(10);

/// Where buffers come from. It keeps what is freed.
pub trait Source: Send + Sync {
    /// Memory for work on `stream`; `None` when there is not enough.
    fn allocate(&self, bytes: usize, stream: Stream, budget: usize) -> Result<Option<u64>>;
    /// Takes memory back once the work on `stream` is done.
    fn free(&self, address: u64, stream: Stream) -> Result<()>;
    /// Gives the driver idle memory, until about `kept_bytes` are held in all.
    fn trim(&self, kept_bytes: usize) -> Result<()>;
    /// What it has from the driver, if that may be far more than was ever in use at once.
    fn held_bytes(&self) -> Option<usize> {
        None
    }
}

/// The card's context must be current for every call.
pub struct Memory {
    context: Context,
    source: Box<dyn Source>,
    card_bytes: usize,
    account: Mutex<Account>,
}

/// In bytes.
#[derive(Default)]
struct Account {
    used: usize,
    /// What the source has from the driver.
    held: usize,
    /// The most that was in use since the watcher last looked.
    recent_peak: usize,
    /// The largest scratch budget among the calls that have allocated since a surplus was last cleared.
    budget: usize,
    emptied_at: Option<Instant>,
    is_watched: bool,
}

impl Account {
    fn has_surplus_over(&self, needed: usize) -> bool {
        self.held > needed.saturating_add(self.budget)
    }
}

impl Memory {
    pub fn new(context: Context, hardware: &Hardware) -> Arc<Self> {
        // Pools also fail for want of addresses, which `ulimit -v` limits.
        let source: Box<dyn Source> = match hardware.has_pools.then(|| Pools::new(context, hardware.device)) {
            Some(Ok(pools)) => Box::new(pools),
            _ => Box::new(Heap::default()),
        };
        process::watch_for_the_end();
        Arc::new(Self { context, source, card_bytes: hardware.memory_bytes, account: Mutex::default() })
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` when there is not enough memory, which leaves the context as it was.
    pub fn allocate(&self, bytes: usize, stream: Stream, budget: usize) -> Result<Option<u64>> {
        if bytes > self.card_bytes {
            return Ok(None);
        }
        let mut address = self.source.allocate(bytes, stream, budget)?;
        if address.is_none() {
            self.release()?;
            address = self.source.allocate(bytes, stream, budget)?;
        }
        if address.is_some() {
            let mut account = self.account();
            account.used += bytes;
            account.held = self.source.held_bytes().unwrap_or(account.held.max(account.used));
            account.recent_peak = account.recent_peak.max(account.used);
            account.budget = account.budget.max(budget);
        }
        Ok(address)
    }

    pub fn free(self: &Arc<Self>, address: u64, bytes: usize, stream: Stream) -> Result<()> {
        self.source.free(address, stream)?;
        let mut account = self.account();
        account.used -= bytes;
        if !account.has_surplus_over(account.used) {
            return Ok(());
        }
        if account.used <= account.held / EMPTY
            && account.emptied_at.replace(Instant::now()).is_none_or(|before| before.elapsed() > LOOP)
        {
            (account.held, account.budget) = (account.used, 0);
            drop(account);
            return self.source.trim(0);
        }
        if !account.is_watched {
            let memory = Arc::clone(self);
            let watcher = thread::Builder::new().name("warpnear-memory".into()).spawn(move || memory.watch());
            (account.is_watched, account.recent_peak) = (watcher.is_ok(), account.used);
        }
        Ok(())
    }

    /// What the driver has and what lies idle here. If that is less than `wanted`, the idle memory goes back first,
    /// which makes the count exact.
    pub fn free_bytes(&self, wanted: usize) -> Result<usize> {
        let count = || {
            let (mut free, mut total) = (0, 0);
            call!("count its memory", cuMemGetInfo_v2(&mut free, &mut total))?;
            let account = self.account();
            Ok(free + account.held.saturating_sub(account.used))
        };
        match count()? {
            free if free >= wanted => Ok(free),
            _ => self.release().and_then(|()| count()),
        }
    }

    /// Gives the driver back all that is idle, but for the small buffers that other running threads keep.
    pub fn release(&self) -> Result<()> {
        for (address, bytes, stream) in lane::take_kept(self.context) {
            self.source.free(address, stream)?;
            self.account().used -= bytes;
        }
        call!("finish its work", cuCtxSynchronize())?;
        let mut account = self.account();
        (account.held, account.budget) = (account.used, 0);
        drop(account);
        self.source.trim(0)
    }

    /// Gives back what the last second has not needed, for as long as more than the budget is idle.
    fn watch(&self) {
        let mut is_watched = true;
        while is_watched {
            thread::sleep(GRACE);
            let mut account = self.account();
            let (used, budget) = (account.used, account.budget);
            let needed = std::mem::replace(&mut account.recent_peak, used);
            // Half, because the driver rounds up what it keeps.
            let kept = account.has_surplus_over(needed).then(|| needed + budget / 2);
            account.held = kept.unwrap_or(account.held);
            is_watched = account.has_surplus_over(used);
            account.is_watched = is_watched;
            if kept.is_some() && !is_watched {
                account.budget = 0;
            }
            drop(account);
            if let Some(kept) = kept {
                // A failure means that the context is lost, which the next call reports.
                process::unless_ending(|| _ = self.trim_in_background(kept));
            }
        }
    }

    fn trim_in_background(&self, kept_bytes: usize) -> Result<()> {
        let _current = self.context.enter()?;
        // Otherwise a wait here would spoil a CUDA graph that another library is capturing.
        let mut mode = api::STREAM_CAPTURE_MODE_RELAXED;
        status!(cuThreadExchangeStreamCaptureMode(&mut mode));
        self.source.trim(kept_bytes)
    }
}
