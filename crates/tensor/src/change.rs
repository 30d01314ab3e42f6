//! What the calls that change an index have in common.

use warpnear_core::{Device, Result};

/// What a call that adds rows to an index did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AddReport {
    /// How many rows were added.
    pub added: usize,
    /// The positions in the input, ascending, of the rows that were left out for a NaN or an infinity.
    pub skipped: Vec<usize>,
    /// How many rows an upsert took out.
    pub replaced: usize,
}

impl AddReport {
    #[doc(hidden)]
    pub fn new(added: usize, skipped: Vec<usize>) -> Self {
        Self { added, skipped, replaced: 0 }
    }
}

/// Waits for the work behind an outcome, also a failed one: the caller may free its inputs at once.
pub fn finished<T>(device: &Device, outcome: Result<T>) -> Result<T> {
    let waited = device.synchronize();
    outcome.and_then(|value| waited.map(|()| value))
}
