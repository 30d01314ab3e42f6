//! A frame for rows that have drifted away from what the centroids were trained on.
//!
//! The screen's rounding grows with a row's distance from the frame's centre. Rows that crowd into a few lists, far
//! from the middle of the centroids, would then be too near each other for it to rule any out.

use warpnear_core::internal::Buffer;
use warpnear_kernels::search::screen::centre::CENTRE_SAMPLE;
use warpnear_search::internal::gpu::Frame;
use warpnear_tensor::Result;

use super::CardLists;
use crate::ids::places_of;
use crate::lists::Lists as _;
use crate::model::Model;

/// The rows have drifted if the average row's list is this many times as long as the average list.
const CROWDING: usize = 8;

/// Shorter lists cost too little to pay for a frame.
const LEAST_LENGTH: usize = 2048;

pub(super) fn has_drifted(CardLists { census, .. }: &CardLists) -> bool {
    census.typical_length >= LEAST_LENGTH.max(CROWDING * census.rows / census.lengths.len())
}

/// A frame that is centred on a sample of the stored rows, if they have drifted.
pub(super) fn frame(lists: &CardLists, model: &Model) -> Result<Option<Frame>> {
    if !has_drifted(lists) {
        return Ok(None);
    }
    let census = &lists.census;
    let spacing = census.rows / CENTRE_SAMPLE as usize;
    let sample = places_of(&census.lengths, (0..CENTRE_SAMPLE as usize).map(|pick| pick * spacing));
    let sample = Buffer::from_vec(&model.device, sample.collect())?;
    Frame::new(&model.device, lists.copies(model, &sample)?.vectors(), model.metric()).map(Some)
}
