//! Queues all of an append, and waits for the new lengths.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::ivf::append::{Append, Scatter};
use warpnear_kernels::ivf::{EXTEND, PLACE, SCATTER};
use warpnear_kernels::search::group::RUNNING_SUMS_BYTES;
use warpnear_kernels::search::transfer::Transfer;
use warpnear_kernels::simt::Global;
use warpnear_search::internal::gpu::{Grouped, kernel_rows, multiprocessors};
use warpnear_tensor::{Result, Vectors};

use super::{CardLists, Census, Directory, change};
use crate::ids::NewIds;
use crate::lists::{Payload, Shortfall};
use crate::model::{Encoding, Model};

/// Whether a wait for the card is a small part of appending this many rows.
fn is_bulk(lists: &CardLists, added: usize) -> bool {
    added >= multiprocessors(lists.directory.counts.device()) << 10
}

/// Takes the pages that the rows of a bulk append fill wherever they fall. The driver is slow to find so much memory.
pub(super) fn reserve(lists: &mut CardLists, added: usize) -> Result<()> {
    if is_bulk(lists, added) {
        let (arena, least) =
            (&mut lists.arena, (lists.census.rows + added) / lists.layout.page_rows() as usize);
        arena.commit(arena.growth_for(least.saturating_sub(arena.taken()))?, arena.taken());
    }
    Ok(())
}

/// The most pages that `added` rows can take, however they fall among the lists.
fn most_new_pages(lists: &CardLists, added: usize) -> usize {
    let (census, page_rows) = (&lists.census, lists.layout.page_rows() as usize);
    let (rows, count) = (census.rows + added, census.lengths.len());
    let for_all_rows = rows / page_rows + count.min(rows);
    (for_all_rows - census.pages).min(added / page_rows + count).min(added)
}

pub(super) fn append(
    lists: &mut CardLists,
    model: &Model,
    payload: Payload<'_>,
    assigned: &Buffer<u32>,
    ids: NewIds<'_>,
) -> Result<Shortfall> {
    let (device, count, added) = (&model.device, model.lists(), assigned.len());
    // SAFETY: the driver has checked that each row has one of the lists, or none.
    let grouped = unsafe { Grouped::new(assigned, count)? };
    let mut new_pages = most_new_pages(lists, added);
    // The wait spares half a page for each list.
    if is_bulk(lists, added) && lists.arena.taken() + new_pages > lists.arena.pages() {
        let lengths = lists.census.lengths.iter().zip(grouped.sizes.to_vec()?);
        let pages: usize = lengths.map(|(length, more)| lists.layout.pages_for(length + more) as usize).sum();
        new_pages = pages - lists.census.pages;
    }
    let growth = lists.arena.growth_for(new_pages)?;
    let directory = Directory {
        counts: Buffer::unwritten(device, 2 * count + 2)?,
        table: Buffer::unwritten(device, lists.arena.taken() + new_pages)?,
    };
    let destinations = Buffer::unwritten(device, added)?;
    let (spare, spare_count) = lists.arena.spare_with(growth.as_ref());
    let (ids, id_stride, first_id) = match ids {
        NewIds::From(first) => (Global::NULL, 0, first),
        NewIds::Given(_) if lists.layout.id_bytes == 0 => (Global::NULL, 0, 0),
        NewIds::Given(ids) => (ids.global(), ids.stride() as u64, 0),
    };
    let job = Append {
        old: lists.pages(),
        new: directory.pages(lists.layout),
        grouping: grouped.grouping,
        spare,
        ids,
        id_stride,
        first_id,
        destinations: destinations.global(),
        lost: directory.counts.global().offset(2 * count as u64 + 1),
        spare_count: spare_count as u32,
    };
    // SAFETY: the spare pages and the new table suffice for this assignment, and there is an id for each row.
    unsafe {
        device.launch(&EXTEND, Launch::new(1, 1024).shared(RUNNING_SUMS_BYTES), &job)?;
        device.launch(&PLACE, Launch::covering(added.max(32 * count)), &job)?;
    }
    store(lists, model, payload, assigned, &destinations, job.lost)?;

    let mut counts = directory.counts.read(count..2 * count + 2)?;
    let lost = counts.pop().map_or(0, u64::from);
    let census = Census::new(counts.split_off(1), lists.layout);
    let skipped = lists.census.rows + added - census.rows;
    lists.arena.commit(growth, counts[0] as usize);
    (lists.directory, lists.census) = (directory, census);
    if skipped > 0 {
        // Pages may have been reserved for those. A failure leaves the index right but larger.
        let _ = change::tidy(lists);
    }
    Ok(Shortfall { skipped, lost })
}

/// Queues the writing of each row to its slot.
fn store(
    lists: &CardLists,
    model: &Model,
    payload: Payload<'_>,
    assigned: &Buffer<u32>,
    destinations: &Buffer<u64>,
    lost: Global<u32>,
) -> Result<()> {
    let (rows, widens): (Vectors<'_>, _) = match (payload, &model.encoding) {
        (Payload::Codes(codes), _) => (codes.into(), false),
        (Payload::Rows(rows), Encoding::Flat(element)) => (rows, rows.element_type() != *element),
        (Payload::Rows(rows), Encoding::Coded { coder, .. }) => {
            // SAFETY: each destination is an unused slot of a padded code's size, and `lost` is a word.
            return unsafe { coder.scatter(model.batch(rows, assigned), destinations.global(), lost) };
        }
    };
    let (from, count) = (kernel_rows(rows), destinations.len());
    assert_eq!(rows.rows(), count);
    let transfer =
        Transfer::new(model.code_bytes() as u32, lists.layout.row_bytes, from.start.address() | from.stride);
    let job =
        Scatter { transfer, rows: from, destinations: destinations.global(), count: count as u32, widens };
    // SAFETY: each destination is an unused slot of a row's size.
    unsafe { model.device.launch(&SCATTER, Launch::covering(count * transfer.lanes() as usize), &job) }
}
