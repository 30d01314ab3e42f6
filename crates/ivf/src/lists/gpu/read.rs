//! Bringing a list's codes and ids to the host.

use std::ops::Range;

use warpnear_core::internal::{Buffer, Launch, try_vec};
use warpnear_kernels::ivf::read::Read;
use warpnear_kernels::ivf::{READ_CODES, READ_IDS};
use warpnear_kernels::simt::Global;
use warpnear_kernels::tensor::transfer::Transfer;
use warpnear_tensor::Result;
use warpnear_tensor::internal::batches;
use warpnear_tensor::internal::gpu::scratch_bytes;

use super::Lists;
use crate::model::Model;

fn job(lists: &Lists, model: &Model, list: usize, rows: &Range<usize>, to: Global<u8>) -> Read {
    assert!(rows.end <= lists.census.lengths[list] as usize);
    let bytes = model.code_bytes() as u32;
    let transfer = Transfer::new(bytes, bytes, lists.layout.row_bytes.into());
    Read {
        pages: lists.pages(),
        transfer,
        to,
        list: list as u32,
        first: rows.start as u32,
        count: rows.len() as u32,
    }
}

pub(super) fn codes(lists: &Lists, model: &Model, list: usize, rows: Range<usize>) -> Result<Vec<u8>> {
    let (device, bytes) = (&model.device, model.code_bytes());
    let mut codes = try_vec(rows.len() * bytes)?;
    for batch in batches(rows.len(), scratch_bytes(device) / bytes) {
        let gathered = Buffer::unwritten(device, batch.len() * bytes)?;
        let job =
            job(lists, model, list, &(rows.start + batch.start..rows.start + batch.end), gathered.global());
        // SAFETY: the rows are in the list, and `gathered` has room for them.
        unsafe {
            device.launch(&READ_CODES, Launch::covering(batch.len() * job.transfer.lanes() as usize), &job)?
        };
        codes[batch.start * bytes..batch.end * bytes].copy_from_slice(&gathered.to_vec()?);
    }
    Ok(codes)
}

pub(super) fn ids(lists: &Lists, model: &Model, list: usize) -> Result<Vec<i64>> {
    let ids = Buffer::<i64>::unwritten(&model.device, lists.census.lengths[list] as usize)?;
    let job = job(lists, model, list, &(0..ids.len()), ids.global().cast());
    // SAFETY: `ids` is as long as the list.
    unsafe { model.device.launch(&READ_IDS, Launch::covering(ids.len()), &job)? };
    ids.to_vec()
}
