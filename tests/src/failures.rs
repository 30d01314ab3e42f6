//! Checks of calls that fail.

use warpnear_tensor::{Device, Error, Result};

/// Asserts that a call failed with a message that has each of `phrases`, and returns the error.
#[track_caller]
pub fn assert_error<T>(outcome: Result<T>, phrases: &[&str]) -> Error {
    let Err(error) = outcome else { panic!("the call succeeded, where {phrases:?} was expected") };
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "no `{phrase}` in: {error}");
    }
    error
}

/// Runs `call` with its first allocation on `device` failing, then its second, and so on until it succeeds.
///
/// Each failure must be [`Error::OutOfMemory`], and is followed by `check`. Both are lent `subject`.
pub fn fail_each_allocation<Subject, T>(
    device: &Device,
    subject: &mut Subject,
    mut call: impl FnMut(&mut Subject) -> Result<T>,
    mut check: impl FnMut(&Subject) -> Result<()>,
) -> Result<T> {
    let mut successes = 0;
    loop {
        device.ledger().fail_allocation_after(Some(successes));
        let outcome = call(subject);
        device.ledger().fail_allocation_after(None);
        match outcome {
            Err(Error::OutOfMemory { .. }) => check(subject)?,
            outcome => return outcome,
        }
        successes += 1;
    }
}

/// Like [`fail_each_allocation`], for a call with too many allocations to fail them all. Each that fails is about a quarter
/// further on than the last, and nothing may be held afterwards.
pub fn fail_some_allocations<T>(device: &Device, mut call: impl FnMut() -> Result<T>) -> Result<T> {
    let (mut successes, held) = (0, device.ledger().used());
    loop {
        device.ledger().fail_allocation_after(Some(successes));
        let outcome = call();
        device.ledger().fail_allocation_after(None);
        match outcome {
            Err(Error::OutOfMemory { .. }) => assert_eq!(device.ledger().used(), held),
            outcome => return outcome,
        }
        successes += 1 + successes / 4;
    }
}
