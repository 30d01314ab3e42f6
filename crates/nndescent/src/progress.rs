//! Telling the caller how a build is going.

use std::ops::ControlFlow;

use warpnear_core::internal::check_interrupt;
use warpnear_tensor::{Error, Result};

/// How far a build has come.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Progress {
    /// A rough share of the work that is done, from 0 to 1. It never falls.
    pub done: f64,
    /// The rounds of descent so far.
    pub rounds: usize,
    /// How many entries the last step changed, in lists somewhat longer than `k`.
    #[doc(hidden)]
    pub changes: u64,
    /// The latest estimate of the recall, if there is one.
    pub recall: Option<f64>,
}

pub(crate) struct Reporter<'a> {
    pub progress: Progress,
    listener: &'a mut dyn FnMut(&Progress) -> ControlFlow<()>,
}

impl<'a> Reporter<'a> {
    pub fn new(listener: &'a mut dyn FnMut(&Progress) -> ControlFlow<()>) -> Self {
        Self { progress: Progress::default(), listener }
    }

    /// Fails if the caller wants no more.
    pub fn report(&mut self, done: f32) -> Result<()> {
        check_interrupt()?;
        self.progress.done = self.progress.done.max(done.into()).min(1.0);
        (self.listener)(&self.progress).continue_value().ok_or(Error::Cancelled)
    }
}
