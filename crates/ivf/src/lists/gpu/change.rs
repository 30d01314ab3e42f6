//! The steps of a removal: marking rows, filling their holes, and giving back pages.

use warpnear_core::internal::{Buffer, Launch, check_host_memory};
use warpnear_kernels::ivf::change::{self, Mark, Move, Shift};
use warpnear_kernels::ivf::pages::Pages;
use warpnear_kernels::ivf::{MARK, SHIFT};
use warpnear_kernels::search::transfer::Transfer;
use warpnear_search::Filter;
use warpnear_search::internal::Scratch;
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Device, Result};

use super::{CardLists, Directory};
use crate::marks::Marks;

/// Lists keep the pages that they have emptied until those are one in this many.
const HOARDED: usize = 32;

/// The arena shrinks once it has one page in this many more than that of a fresh index.
const EXCESS: usize = 8;

pub(super) fn mark(lists: &CardLists, device: &Device, filter: &Filter) -> Result<Marks> {
    let starts = Marks::starts(&lists.census.lengths);
    let (count, words) = (starts.len() - 1, starts[starts.len() - 1]);
    let mut marks = Buffer::unwritten(device, words as usize)?;
    marks.write(0, &starts)?;
    let (pages, ids) = (lists.pages(), filter.on(device)?);
    let job = Mark { pages, ids, marks: change::Marks(marks.global()), lists: count as u32, words };
    // SAFETY: `marks` has a bit for each row, and the filter is borrowed until they are read.
    unsafe { device.launch(&MARK, Launch::covering(32 * (marks.len() - starts.len())), &job)? };
    marks.to_vec().map(Marks)
}

/// Readies a call that queues the copying of rows from where one table has them to where another does.
pub(super) fn prepare_shift<'a>(
    device: &'a Device,
    [from, to]: [Pages; 2],
    moves: &'a [Move],
) -> Result<impl FnOnce() -> Result<()> + 'a> {
    let row_shift = moves.iter().map(|step| step.rows).max().unwrap_or(1).next_power_of_two().ilog2();
    let transfer = Transfer::new(from.layout.row_bytes, from.layout.row_bytes, 0);
    let most = (Scratch::of(device).bytes / 2 / size_of::<Move>()).max(1).min(moves.len());
    let mut queued = Buffer::unwritten(device, most)?;
    Ok(move || {
        batches(moves.len(), most).try_for_each(|batch| {
            queued.write(0, &moves[batch.clone()])?;
            let job =
                Shift { from, to, transfer, moves: queued.global(), count: batch.len() as u32, row_shift };
            let shape = Launch::covering((batch.len() << row_shift) * transfer.lanes() as usize);
            // SAFETY: the moves are within the lists, and write no slot that another reads or writes.
            unsafe { device.launch(&SHIFT, shape, &job) }
        })
    })
}

/// Makes emptied pages spare, and frees memory, where either is worth a new table. A failure changes nothing.
pub(super) fn tidy(lists: &mut CardLists) -> Result<()> {
    let (census, arena) = (&lists.census, &lists.arena);
    let fresh = census.rows / lists.layout.page_rows() as usize + census.lengths.len().min(census.rows);
    let (most, hoards) = (fresh + fresh / EXCESS, arena.taken() - census.pages > fresh / HOARDED);
    // Shrinking may need a new slab before it frees the old ones.
    if arena.pages() > most && regroup(lists, fresh, most).is_ok() || !hoards {
        return Ok(());
    }
    regroup(lists, fresh, usize::MAX)
}

/// Leaves the lists only the pages that hold rows, and the arena at `most` pages.
fn regroup(lists: &mut CardLists, wanted: usize, most: usize) -> Result<()> {
    let (device, layout, lengths) = (lists.directory.counts.device(), lists.layout, &lists.census.lengths);
    // The tables of pages below, and the moves.
    check_host_memory(128 * lists.arena.pages())?;
    let old_firsts = lists.directory.counts.read(0..lengths.len())?;
    let old_table = lists.directory.table.read(0..lists.arena.taken())?;
    let (mut firsts, mut held) = (vec![0], Vec::new());
    for (&first, &length) in old_firsts.iter().zip(lengths) {
        held.extend_from_slice(&old_table[first as usize..][..layout.pages_for(length) as usize]);
        firsts.push(held.len() as u32);
    }
    let (regrouping, table) = lists.arena.regrouping(&held, wanted, most)?;
    let pages = (0..).zip(lengths).flat_map(|(list, &length)| {
        let whole = move |from| Move { list, from, to: from, rows: layout.page_rows().min(length - from) };
        (0..length).step_by(layout.page_rows() as usize).map(whole)
    });
    let moved = pages.zip(held.iter().zip(&table)).filter(|(_, (old, new))| old != new);
    let directory = Directory {
        counts: Buffer::from_slice(device, &[firsts.as_slice(), lengths, &[0]].concat())?,
        table: Buffer::from_slice(device, &table)?,
    };
    let moves = Vec::from_iter(moved.map(|(page, _)| page));
    prepare_shift(device, [lists.pages(), directory.pages(layout)], &moves)?()?;
    lists.arena.adopt(regrouping);
    lists.directory = directory;
    Ok(())
}
