//! Host memory that fails with an error where the standard library would end the process.
//!
//! Whatever grows with the rows, the queries or the results is allocated here. These calls also leave some memory
//! unused, for the small allocations around them that cannot fail.

use std::collections::TryReserveError;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::Pod;
use memmap2::MmapMut;

use crate::host_memory::prefer_huge_pages;
use crate::spare::reused;
use crate::{Device, Error, Result};

/// What is left unused.
const HEADROOM: usize = 24 << 20;

/// The headroom is looked for again once this much was asked for.
const CHECK_INTERVAL: usize = 4 << 20;

/// Fails unless `bytes` more can be had now. It goes before a step that takes them in many small pieces.
pub fn check_host_memory(bytes: usize) -> Result<()> {
    static UNCHECKED: AtomicUsize = AtomicUsize::new(0);
    let counted = bytes.min(CHECK_INTERVAL);
    if UNCHECKED.fetch_add(counted, Ordering::Relaxed) + counted < CHECK_INTERVAL {
        return Ok(());
    }
    // The system is asked, and not the allocator, which might keep what it is given back.
    MmapMut::map_anon(bytes.saturating_add(HEADROOM)).map_err(|_| out_of_memory(bytes))?;
    UNCHECKED.store(0, Ordering::Relaxed);
    Ok(())
}

/// `len` zeros.
pub fn try_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    if let Some(mut values) = reused(len) {
        values.resize(len, T::zeroed());
        return Ok(values);
    }
    let bytes = len.saturating_mul(size_of::<T>());
    check_host_memory(bytes)?;
    let values = bytemuck::try_zeroed_vec(len).map_err(|()| out_of_memory(bytes))?;
    prefer_huge_pages(&values);
    Ok(values)
}

/// Makes room for `more` values, and at least doubles the room if it has to grow.
#[inline]
pub fn try_reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    if values.capacity() - values.len() >= more {
        return Ok(());
    }
    let bytes = values.len().saturating_add(more).max(2 * values.capacity()).saturating_mul(size_of::<T>());
    check_host_memory(bytes)?;
    values.try_reserve(more).map_err(|_| out_of_memory(bytes))
}

/// Appends `more` to `values`.
pub fn try_extend<T>(values: &mut Vec<T>, more: impl IntoIterator<Item = T>) -> Result<()> {
    let mut more = more.into_iter();
    let (least, most) = more.size_hint();
    try_reserve(values, least)?;
    if most == Some(least) {
        values.extend(more);
        return Ok(());
    }
    more.try_for_each(|value| try_reserve(values, 1).map(|()| values.push(value)))
}

/// The values of an iterator.
pub fn try_collect<T>(values: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    try_extend(&mut all, values).map(|()| all)
}

/// The outcome of a hash table's `try_reserve` for `count` more items.
pub fn reserved<T>(outcome: std::result::Result<(), TryReserveError>, count: usize) -> Result<()> {
    outcome.map_err(|_| out_of_memory(count.saturating_mul(size_of::<T>())))
}

fn out_of_memory(bytes: usize) -> Error {
    Error::out_of_memory(&Device::cpu(), bytes)
}
