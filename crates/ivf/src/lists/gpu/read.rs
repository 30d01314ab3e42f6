//! Gathering the codes and ids of rows by their places.

use std::ops::Range;

use warpnear_core::internal::{Buffer, Launch, try_extend};
use warpnear_index::internal::Group;
use warpnear_kernels::ivf::read::{AddOrigins, Enumerate, Join, Read};
use warpnear_kernels::ivf::{ADD_ORIGINS, ENUMERATE, JOIN, READ_CODES, READ_IDS};
use warpnear_kernels::search::transfer::Transfer;
use warpnear_kernels::simt::Global;
use warpnear_search::internal::Picked;
use warpnear_tensor::{Matrix, Result};

use super::CardLists;
use crate::model::Model;

fn job(lists: &CardLists, model: &Model, places: &Buffer<i64>, to: Global<u8>) -> Read {
    let bytes = model.code_bytes() as u32;
    let transfer = Transfer::new(bytes, bytes, lists.layout.row_bytes.into());
    Read { pages: lists.pages(), transfer, places: places.global().cast(), to, count: places.len() as u32 }
}

pub(super) fn run(
    lists: &CardLists,
    model: &Model,
    rows: Range<usize>,
    step: usize,
) -> Result<(Buffer<i64>, Buffer<u32>)> {
    let (device, lengths, count) = (&model.device, &lists.census.lengths, rows.len().div_ceil(step));
    let starts = lengths.iter().scan(0, |start, length| Some(std::mem::replace(start, *start + length)));
    let starts = Buffer::from_vec(device, starts.collect())?;
    let (places, homes) = (Buffer::<i64>::unwritten(device, count)?, Buffer::unwritten(device, count)?);
    let job = Enumerate {
        starts: starts.global(),
        places: places.global().cast(),
        lists: homes.global(),
        list_count: lengths.len() as u32,
        first: rows.start as u32,
        step: step as u32,
        count: count as u32,
    };
    // SAFETY: there is a start for each list, and both outputs have room for the rows.
    unsafe { device.launch(&ENUMERATE, Launch::covering(count), &job)? };
    Ok((places, homes))
}

pub(super) fn places_of(model: &Model, groups: &[Group<'_>]) -> Result<Buffer<i64>> {
    let (device, mut starts, mut sources, mut count) = (&model.device, Vec::new(), Vec::new(), 0);
    for Group { members, .. } in groups {
        try_extend(&mut starts, [count as u32])?;
        try_extend(&mut sources, [members.places_on(device)?.global().address()])?;
        count += members.places.len();
    }
    let (starts, sources) = (Buffer::from_vec(device, starts)?, Buffer::from_vec(device, sources)?);
    let places = Buffer::unwritten(device, count)?;
    let job = Join {
        starts: starts.global(),
        sources: sources.global(),
        places: places.global(),
        source_count: sources.len() as u32,
        count: count as u32,
    };
    // SAFETY: each source has the places from its start to the next, and there is room for all.
    unsafe { device.launch(&JOIN, Launch::covering(count), &job)? };
    Ok(places)
}

pub(super) fn codes(lists: &CardLists, model: &Model, places: &Buffer<i64>) -> Result<Picked> {
    let codes = Picked::unwritten(&model.device, [places.len(), model.code_bytes()], model.code_element())?;
    let job = job(lists, model, places, codes.bytes().global());
    let shape = Launch::covering(places.len() * job.transfer.lanes() as usize);
    // SAFETY: each place holds a row, and `codes` has room for them all.
    unsafe { model.device.launch(&READ_CODES, shape, &job)? };
    Ok(codes)
}

pub(super) fn ids(lists: &CardLists, model: &Model, places: &Buffer<i64>) -> Result<Buffer<i64>> {
    let ids = Buffer::<i64>::unwritten(&model.device, places.len())?;
    let job = job(lists, model, places, ids.global().cast());
    // SAFETY: each place holds a row, and `ids` has room for them all.
    unsafe { model.device.launch(&READ_IDS, Launch::covering(ids.len()), &job)? };
    Ok(ids)
}

pub(super) fn add_origins(model: &Model, places: &Buffer<i64>, rows: &mut Matrix<f32>) -> Result<()> {
    assert_eq!([rows.rows(), rows.columns()], [places.len(), model.dim()]);
    let job = AddOrigins {
        places: places.global().cast(),
        origins: model.centroids.matrix().view().global(),
        rows: rows.buffer().global(),
        dim: model.dim() as u32,
        count: places.len() as u32,
    };
    // SAFETY: each place is in a list, and has a row of the centroids' length.
    unsafe { model.device.launch(&ADD_ORIGINS, Launch::covering(32 * places.len()), &job) }
}
