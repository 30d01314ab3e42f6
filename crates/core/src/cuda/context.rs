//! A card's context, and each thread's current one.

use std::ptr::{null_mut, with_exposed_provenance_mut};

use super::api::{self, Ordinal, RawContext, Status};
use super::driver::{self, call, status};
use super::process;
use crate::Result;

/// A card's primary context, which PyTorch and other libraries in the process share. It is never released.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Context(usize);

/// While this lives, the context is current on this thread.
#[must_use]
pub struct Current {
    /// What was current before, which is null for none, unless it was ours.
    displaced: Option<RawContext>,
}

fn retain(device: Ordinal) -> Result<RawContext, Status> {
    let mut context = null_mut();
    match status!(cuDevicePrimaryCtxRetain(&mut context, device)) {
        api::SUCCESS => Ok(context),
        failure => Err(failure),
    }
}

impl Context {
    pub fn primary(device: Ordinal) -> Result<Self, Status> {
        let (mut flags, mut active) = (0, 0);
        let is_known = status!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut active)) == api::SUCCESS;
        // Waking from sleep takes longer than a small search. Whoever has chosen a way to wait keeps it.
        if is_known && active == 0 && flags & api::CTX_SCHED_MASK == 0 {
            status!(cuDevicePrimaryCtxSetFlags_v2(device, flags | api::CTX_SCHED_SPIN));
        }
        retain(device).map(|context| Self(context.expose_provenance()))
    }

    /// Finds out whether a card gives a context, and leaves none behind: each takes hundreds of megabytes.
    pub fn probe(device: Ordinal) -> Result<(), Status> {
        retain(device).map(|_| _ = status!(cuDevicePrimaryCtxRelease_v2(device)))
    }

    /// Makes this context current. Even a thread that had none must get that back, since other libraries take
    /// the current context's card for their default.
    pub fn enter(self) -> Result<Current> {
        if process::is_forked() {
            return Err(driver::forked().into_error());
        }
        let (ours, mut current) = (with_exposed_provenance_mut(self.0), null_mut());
        call!("find the thread's context", cuCtxGetCurrent(&mut current))?;
        if current == ours {
            return Ok(Current { displaced: None });
        }
        call!("enter its context", cuCtxSetCurrent(ours))?;
        Ok(Current { displaced: Some(current) })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if let Some(displaced) = self.displaced {
            status!(cuCtxSetCurrent(displaced));
        }
    }
}
