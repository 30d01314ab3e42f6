//! Which rows are finite, and what gives them unit length.

use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, Launch, try_collect};
use warpnear_kernels::search::pick::SCALES;
use warpnear_kernels::search::scales::Scales;
use warpnear_kernels::simt::{Global, warp};

use crate::cpu::{floats, simd};
use crate::gpu::kernel_rows;
use crate::{Result, Vectors};

/// Up to this many scales come from a card sooner than it clears a flag.
const FEW_ROWS: usize = 4096;

/// What a row is multiplied by: 1, or what gives it `unit` length, or 0 if nothing does. NaN if it is not finite.
pub fn row_scale(values: &[f32], unit: bool) -> f32 {
    match (simd::is_finite(values), unit) {
        (false, _) => f32::NAN,
        (true, false) => 1.0,
        (true, true) => Some(simd::squared_norm(values).sqrt().recip() as f32)
            .filter(|scale| scale.is_finite())
            .unwrap_or(0.0),
    }
}

/// The [`row_scale`] of each row, on their device. A card may only queue the work.
pub fn row_scales(rows: Vectors<'_>, unit: bool) -> Result<Buffer<f32>> {
    scales_with_flag(rows, unit, Global::NULL)
}

fn scales_with_flag(rows: Vectors<'_>, unit: bool, any_non_finite: Global<u32>) -> Result<Buffer<f32>> {
    let mut scales = Buffer::unwritten(rows.device(), rows.rows())?;
    if rows.device().is_cpu() {
        let each = scales.host_mut().par_iter_mut().enumerate().with_min_len(256);
        each.for_each_init(Vec::new, |buffer, (row, scale)| {
            *scale = row_scale(floats(rows, row..row + 1, buffer), unit)
        });
        return Ok(scales);
    }
    let job = Scales {
        rows: kernel_rows(rows),
        count: rows.rows() as u32,
        unit,
        scales: scales.global(),
        any_non_finite,
    };
    // SAFETY: there is a scale for each row, and the caller holds the flag.
    unsafe { rows.device().launch(&SCALES, Launch::covering(rows.rows() * warp::LANES as usize), &job)? };
    Ok(scales)
}

/// Whether any of some rows on a real card is not finite. That is queued ahead of `work`, and the card writes the answer into
/// the host's memory, so it takes no wait and no copy of its own.
pub fn any_non_finite_beside(rows: Vectors<'_>, work: impl FnOnce() -> Result<()>) -> Result<bool> {
    // Freeing pinned memory would stall every stream.
    static SPARE_FLAGS: Mutex<Vec<Buffer<u32>>> = Mutex::new(Vec::new());
    let (device, spares) = (rows.device(), || SPARE_FLAGS.lock().unwrap_or_else(PoisonError::into_inner));
    let spare = spares().extract_if(.., |flag| flag.device() == device).next();
    let mut flag = spare.map_or_else(|| Buffer::pinned(device, 1), Ok)?;
    // SAFETY: the host and the card share the address, and the card is done with a spare flag.
    unsafe { flag.as_mut_ptr().write_volatile(0) };
    let outcome = scales_with_flag(rows, false, flag.global()).and_then(|_| work());
    device.synchronize()?;
    // SAFETY: as above, after that wait.
    let any = unsafe { flag.as_mut_ptr().read_volatile() } != 0;
    spares().push(flag);
    outcome.map(|()| any)
}

/// The numbers of the rows that have a NaN or an infinity, ascending.
pub fn non_finite_rows(rows: Vectors<'_>) -> Result<Vec<usize>> {
    if rows.element_type().size() == 1 || rows.rows() == 0 {
        return Ok(Vec::new());
    }
    let is_flagged = !rows.device().is_cpu() && rows.rows() > FEW_ROWS;
    let flag = is_flagged.then(|| Buffer::<u32>::filled(rows.device(), 1, 0)).transpose()?;
    let scales = scales_with_flag(rows, false, flag.as_ref().map_or(Global::NULL, Buffer::global))?;
    if flag.map(|flag| flag.to_vec()).transpose()?.is_some_and(|flag| flag == [0]) {
        return Ok(Vec::new());
    }
    let scales = scales.to_vec()?;
    try_collect((0..scales.len()).filter(|&row| scales[row].is_nan()))
}
