//! Collections in host memory that give an error where the standard ones would abort.

use std::collections::TryReserveError;

use warpnear_tensor::{Device, Error, Result};

/// The outcome of a collection's `try_reserve` for `count` more items.
pub fn reserved<T>(outcome: std::result::Result<(), TryReserveError>, count: usize) -> Result<()> {
    outcome.map_err(|_| Error::out_of_memory(&Device::cpu(), count.saturating_mul(size_of::<T>())))
}

/// Makes room for `more` items.
#[inline]
pub fn try_reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    reserved::<T>(items.try_reserve(more), items.len().saturating_add(more))
}

/// Like `extend`.
pub fn try_extend<T>(items: &mut Vec<T>, more: impl IntoIterator<Item = T>) -> Result<()> {
    let mut more = more.into_iter();
    let (least, most) = more.size_hint();
    try_reserve(items, least)?;
    if most == Some(least) {
        items.extend(more);
        return Ok(());
    }
    more.try_for_each(|item| try_reserve(items, 1).map(|()| items.push(item)))
}

/// Like `collect`.
pub fn try_collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let mut collected = Vec::new();
    try_extend(&mut collected, items).map(|()| collected)
}
