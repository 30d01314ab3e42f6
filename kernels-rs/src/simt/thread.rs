//! A thread's place in its block and grid, both one-dimensional.

pub use super::raw::{block_dim_x, block_idx_x, device_fence, grid_dim_x, sync_threads, thread_idx_x};

/// This thread's number in the whole grid.
pub fn index() -> u64 {
    u64::from(block_idx_x()) * u64::from(block_dim_x()) + u64::from(thread_idx_x())
}

/// The numbers from `start` up to `end`, `step` apart. `step_by` costs a division, which this does not.
pub fn stepping(start: u32, end: u32, step: u32) -> impl Iterator<Item = u32> {
    let mut next = start;
    core::iter::from_fn(move || {
        let current = next;
        next = next.wrapping_add(step);
        (current < end).then_some(current)
    })
}

/// This thread's share of `0..count`, when its block shares them out.
pub fn block_share(count: u32) -> impl Iterator<Item = u32> {
    stepping(thread_idx_x(), count, block_dim_x())
}
