//! The steps of a build on a card.

use std::ops::Range;

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::cagra::blend::{self, Blend, Renumber};
use warpnear_kernels::cagra::build::{ACCEPT, BLEND, FINGERPRINT, OFFER, PRUNE, REACH, RENUMBER, TOUCH};
use warpnear_kernels::cagra::fingerprint::Fingerprint;
use warpnear_kernels::cagra::link::{Link, head};
use warpnear_kernels::cagra::prune::Prune;
use warpnear_kernels::cagra::reach::Reach;
use warpnear_kernels::cagra::touch::Touch;
use warpnear_kernels::simt::{Global, warp};
use warpnear_search::internal::Table;
use warpnear_search::internal::gpu::kernel_rows;
use warpnear_tensor::{Device, MatrixView, Result, Vectors};

use super::Joining;
use super::blend::Blending;

/// How many levels of a breadth-first search are queued before the host asks whether there are more.
const LEVELS: u32 = 4;

/// None if none was seen twice, which spares the host most of the work.
pub(super) fn fingerprints(rows: Vectors<'_>) -> Result<Vec<u64>> {
    let (device, count) = (rows.device(), rows.rows());
    let prints = Buffer::unwritten(device, count)?;
    let (latest, repeated) = (Buffer::<u32>::filled(device, count, 0)?, Buffer::<u32>::filled(device, 1, 0)?);
    let job = Fingerprint {
        rows: kernel_rows(rows),
        count: count as u32,
        prints: prints.global(),
        latest: latest.global(),
        repeated: repeated.global(),
    };
    // SAFETY: there is a print and a slot for each row.
    unsafe { device.launch(&FINGERPRINT, Launch::covering(count * warp::LANES as usize), &job)? };
    if repeated.to_vec()?[0] == 0 { Ok(Vec::new()) } else { prints.to_vec() }
}

/// `blended` has the shape of the first lists.
pub(super) fn blend(
    Blending { first, second, weights }: Blending<'_>,
    blended: &mut Buffer<u32>,
) -> Result<()> {
    let job = Blend {
        count: first.rows() as u32,
        first: first.global(),
        columns: first.columns() as u32,
        second: second.global(),
        second_columns: second.columns() as u32,
        weights: weights.map_or(Global::NULL, Buffer::global),
        blended: blended.global(),
    };
    let launch = Launch::new(first.rows().div_ceil(blend::THREADS as usize), blend::THREADS);
    // SAFETY: the job has each matrix's own shape.
    unsafe { first.device().launch(&BLEND, launch.shared(blend::SHARED_BYTES), &job) }
}

pub(super) fn renumber(links: &mut Buffer<u32>, numbers: &Buffer<u32>) -> Result<()> {
    let job = Renumber { links: links.global(), count: links.len() as u64, numbers: numbers.global() };
    // SAFETY: each link is a place among the numbers, or padding.
    unsafe { links.device().launch(&RENUMBER, Launch::covering(links.len()), &job) }
}

pub(super) fn prune(
    near: MatrixView<'_, u32>,
    links: &Table<u32>,
    first: usize,
    pruned: &mut Table<u32>,
) -> Result<()> {
    let job = Prune {
        near: near.global(),
        columns: near.columns() as u32,
        first: first as u32,
        links: links.buffer.global(),
        degree: links.columns as u32,
        pruned: pruned.buffer.global(),
    };
    let threads = if near.columns() > 32 { 128 } else { 32 };
    // SAFETY: each neighbour is an older row, which has links, or a new one, which has neighbours and room in `pruned`.
    unsafe {
        links.device().launch(&PRUNE, Launch::new(near.rows(), threads).shared(job.shared_bytes()), &job)
    }
}

pub(super) fn touched(pruned: &Table<u32>, first: usize) -> Result<Vec<u64>> {
    let bits = Buffer::<u64>::filled(pruned.device(), first.div_ceil(64), 0)?;
    let job = Touch {
        pruned: pruned.buffer.global(),
        count: pruned.capacity() as u32,
        degree: pruned.columns as u32,
        first: first as u32,
        bits: bits.global().cast(),
    };
    // SAFETY: the job has the table's own shape, and a bit for each older row.
    unsafe { pruned.device().launch(&TOUCH, Launch::covering(pruned.buffer.len()), &job)? };
    bits.to_vec()
}

/// Adds the reverse links, and sets the key of each new row that can then be reached to its level and parent.
pub(super) fn link(joining: &Joining<'_>, links: &mut Table<u32>, keys: &mut Buffer<u64>) -> Result<()> {
    let Joining { new, pruned, before, parents, .. } = joining;
    let (device, degree, slots) = (links.device(), links.columns as u32, before.rows.len() + new.len());
    let offers = Table::<u64>::padded(device, slots, (degree - head(degree)) as usize)?;
    let job = Link {
        degree,
        first: new.start as u32,
        count: new.len() as u32,
        pruned: pruned.buffer.global(),
        skipped: 0,
        takers: new.len() as u32,
        older: before.rows.len() as u32,
        touched: before.rows.global(),
        before: before.values.global(),
        offers: offers.buffer.global(),
        parents: parents.buffer.global(),
        keys: keys.global(),
        links: links.buffer.global(),
    };
    // SAFETY: each row that gets an offer has a slot, each new row a key, and `links` has room for all rows.
    unsafe { offer_and_accept(device, &job)? };
    reach(links, new.clone(), keys)
}

pub(super) fn reverse(pruned: &Table<u32>, skipped: usize, lists: &mut Table<u32>) -> Result<()> {
    let (device, degree, takers) = (pruned.device(), pruned.columns as u32, lists.capacity());
    assert!(skipped + takers <= pruned.capacity() && lists.columns == pruned.columns);
    let offers = Table::<u64>::padded(device, takers, (degree - head(degree)) as usize)?;
    let job = Link {
        degree,
        first: 0,
        count: pruned.capacity() as u32,
        pruned: pruned.buffer.global(),
        skipped: skipped as u32,
        takers: takers as u32,
        older: 0,
        touched: Global::NULL,
        before: Global::NULL,
        offers: offers.buffer.global(),
        parents: Global::NULL,
        keys: Global::NULL,
        links: lists.buffer.global(),
    };
    // SAFETY: each taker has a slot and a list, and only older rows need the other arrays.
    unsafe { offer_and_accept(device, &job) }
}

/// # Safety
///
/// The job's arrays must be as it describes them.
unsafe fn offer_and_accept(device: &Device, job: &Link) -> Result<()> {
    // SAFETY: the caller vouches for the job.
    unsafe {
        device.launch(&OFFER, Launch::covering(job.count as usize * job.degree as usize), job)?;
        device.launch(&ACCEPT, Launch::covering(job.older as usize + job.takers as usize), job)
    }
}

pub(super) fn reach(links: &Table<u32>, new: Range<usize>, keys: &mut Buffer<u64>) -> Result<()> {
    let (device, degree, deepest) =
        (links.device(), links.columns as u32, Buffer::<u32>::filled(links.device(), 1, 0)?);
    let (first, count, keys, links) =
        (new.start as u32, new.len() as u32, keys.global(), links.buffer.global());
    for level in 0..count {
        let job = Reach { links, degree, first, count, keys, level, deepest: deepest.global() };
        // SAFETY: each new row has links and a key, and no link is to a later row.
        unsafe { device.launch(&REACH, Launch::covering(new.len()), &job)? };
        if (level + 1).is_multiple_of(LEVELS) && deepest.to_vec()?[0] < level {
            break;
        }
    }
    Ok(())
}
