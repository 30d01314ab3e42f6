//! Sets that bring each row together with random rows, or with those of the caller's graph.

use std::ops::Range;

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, try_collect, try_vec};
use warpnear_kernels::nndescent::rules::{below, hash};
use warpnear_kernels::search::key::NOWHERE;
use warpnear_tensor::{Error, MatrixView, Result};

use crate::lists::{NeighborLists, Sets};

/// The rows that each row meets in one join. More would mostly collide in its inbox.
pub(crate) const GUESTS: usize = 32;

/// Sets in which only the row itself is active.
fn sets(lists: &NeighborLists, guests: usize, guest: impl Fn(usize, usize) -> u32 + Sync) -> Result<Sets> {
    let (device, count, width) = (lists.device(), lists.layout.count, 1 + guests);
    let mut members = try_vec(count * width)?;
    members.par_chunks_mut(width).enumerate().for_each(|(slot, set)| {
        set[0] = slot as u32;
        set[1..].iter_mut().enumerate().for_each(|(turn, member)| *member = guest(slot, turn));
    });
    let sizes = Buffer::from_vec(device, try_collect(std::iter::repeat_n([1, width as u16], count))?)?;
    Ok(Sets { members: Buffer::from_vec(device, members)?, sizes, width })
}

pub(crate) fn random(lists: &NeighborLists) -> Result<Sets> {
    let (count, salt) = (lists.layout.count as u32, lists.salt);
    sets(lists, GUESTS, |slot, turn| below(hash(turn as u32, hash(slot as u32, !salt)), count))
}

/// Refuses ids that name none of a graph's `rows`. `row_of` gives the row that has the id at a place.
pub(crate) fn check(ids: &[i64], rows: usize, row_of: impl Fn(usize) -> usize) -> Result<()> {
    let Some(at) = ids.iter().position(|id| !(-1..rows as i64).contains(id)) else { return Ok(()) };
    Err(Error::InvalidInput(format!(
        "row {} of the starting graph has the id {}, which is not one of the {rows} rows; \
         ids are row numbers from 0, or -1 for none",
        row_of(at),
        ids[at]
    )))
}

/// Some columns of a graph that has a row for each row.
pub(crate) fn given(
    lists: &NeighborLists,
    graph: MatrixView<'_, i64>,
    columns: Range<usize>,
) -> Result<Sets> {
    let (ids, width) = (graph.slice_columns(columns.clone())?.to_vec()?, columns.len());
    check(&ids, graph.rows(), |at| at / width)?;
    let (order, slots) = (lists.layout.order.read(0..lists.layout.count)?, lists.layout.slots.to_vec()?);
    sets(lists, width, |slot, turn| match ids[order[slot] as usize * width + turn] {
        -1 => NOWHERE,
        row => slots[row as usize],
    })
}
