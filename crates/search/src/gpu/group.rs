//! Sorting items into groups on a card, stably.

use std::marker::PhantomData;

use warpnear_core::Result;
use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::search::group::{Grouping, Order, RUNNING_SUMS_BYTES};
use warpnear_kernels::search::grouping::{COUNT, FEW, ORDER, STARTS, SUM};

use super::multiprocessors;
use crate::scratch::Scratch;

/// The most bytes of counts: beyond this, clearing and summing them costs more than longer chunks do.
const TABLE_BYTES: usize = 32 << 20;

/// With up to this many comparisons for each multiprocessor, `few` is quicker than a fill and two launches.
const FEW_COMPARISONS: usize = 128 << 10;

/// Each item's rank in its group, and the size of each group.
pub struct Grouped<'a> {
    /// The jobs' field.
    pub grouping: Grouping,
    /// The size of each group.
    pub sizes: Buffer<u32>,
    _table: Buffer<u32>,
    _ranks: Buffer<u32>,
    groups: PhantomData<&'a Buffer<u32>>,
}

/// The items, group after group.
pub struct Ordered {
    /// Where each group starts.
    pub starts: Buffer<u32>,
    /// The items that have a group.
    pub order: Buffer<u32>,
}

impl<'a> Grouped<'a> {
    /// Queues the ranking of the items, whose groups are in `groups`.
    ///
    /// # Safety
    ///
    /// Each must be below `group_count`, or `u32::MAX` for none.
    pub unsafe fn new(groups: &'a Buffer<u32>, group_count: usize) -> Result<Self> {
        let (device, items) = (groups.device(), groups.len());
        let affordable = TABLE_BYTES.min(Scratch::of(device).bytes / 8) / (4 * group_count);
        let few = items > 0
            && items.saturating_mul(items + group_count) <= FEW_COMPARISONS * multiprocessors(device);
        let most_chunks = if few { 1 } else { affordable.clamp(1, 16 * multiprocessors(device)) };
        let chunk = items.div_ceil(most_chunks).next_power_of_two().clamp(128, 1 << 31);
        let chunks = items.div_ceil(chunk);
        let mut table = Buffer::unwritten(device, group_count * chunks)?;
        let (ranks, sizes) = (Buffer::unwritten(device, items)?, Buffer::unwritten(device, group_count)?);
        let grouping = Grouping {
            groups: groups.global(),
            items: items as u32,
            group_count: group_count as u32,
            chunk_shift: chunk.trailing_zeros(),
            chunks: chunks as u32,
            table: table.global(),
            ranks: ranks.global(),
            sizes: sizes.global(),
        };
        // SAFETY: the buffers are sized for these items and groups, and the caller vouches for their range.
        unsafe {
            if few {
                device.launch(&FEW, Launch::covering(32 * (items + group_count)), &grouping)?;
            } else {
                table.fill(0)?;
                device.launch(&COUNT, Launch::new(chunks.div_ceil(2), 64), &grouping)?;
                device.launch(&SUM, Launch::covering(32 * group_count), &grouping)?;
            }
        }
        Ok(Self { grouping, sizes, _table: table, _ranks: ranks, groups: PhantomData })
    }

    /// Queues the sums that say where each group starts, and then the sort itself.
    pub fn ordered(&self) -> Result<Ordered> {
        let (device, items) = (self.sizes.device(), self.grouping.items as usize);
        let (starts, order) =
            (Buffer::unwritten(device, self.sizes.len())?, Buffer::unwritten(device, items)?);
        let job = Order { grouping: self.grouping, starts: starts.global(), order: order.global() };
        // SAFETY: the first kernel writes `starts` from `sizes`, and each item then has its own place in `order`.
        unsafe {
            device.launch(&STARTS, Launch::new(1, 1024).shared(RUNNING_SUMS_BYTES), &job)?;
            device.launch(&ORDER, Launch::covering(items), &job)?;
        }
        Ok(Ordered { starts, order })
    }
}
