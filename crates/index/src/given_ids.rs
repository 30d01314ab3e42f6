//! One pass over the caller's ids, on the device that has them unless they are few.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::search::pick::{CHECK_IDS, CheckIds, descending};
use warpnear_tensor::{Device, MatrixView, Result};

/// Up to this many ids come from a card sooner than it checks them.
const FEW_IDS: usize = 2048;

/// What an index must know of a column of ids before it takes them.
#[derive(Clone, Copy, Debug)]
pub struct GivenIds {
    /// The first row whose id is past the limit, and that id.
    pub first_misfit: Option<(usize, i64)>,
    /// The highest id, or `i64::MIN` if there are none.
    pub highest: i64,
}

impl GivenIds {
    /// An id is past the limit if, taken as unsigned, it is above `most`.
    pub fn check(ids: MatrixView<'_, i64>, most: u64) -> Result<Self> {
        let (cpu, mut copy) = (Device::cpu(), None);
        let ids = if ids.rows() <= FEW_IDS { ids.on(&cpu, &mut copy)? } else { ids };
        let (device, count) = (ids.device(), ids.rows());
        if device.is_cpu() {
            let all = || ids.host_span().iter().copied().step_by(ids.stride().max(1));
            let widen = |(highest, widest): (i64, u64), id: i64| (highest.max(id), widest.max(id as u64));
            let (highest, widest) = all().fold((i64::MIN, 0), widen);
            let first_misfit = (widest > most).then(|| all().enumerate().find(|&(_, id)| id as u64 > most));
            return Ok(Self { first_misfit: first_misfit.flatten(), highest });
        }
        let least = Buffer::<u64>::filled(device, 2, 0xff)?;
        let (stride, count) = (ids.stride() as u64, count as u64);
        let job = CheckIds { ids: ids.global(), stride, count, most, least: least.global() };
        // SAFETY: the kernel reads the borrowed column, and writes the two words.
        unsafe { device.launch(&CHECK_IDS, Launch::covering(ids.rows()), &job)? };
        let least = least.to_vec()?;
        let first_misfit = match least[0] as usize {
            usize::MAX => None,
            row => Some((row, ids.slice_rows(row..row + 1)?.to_vec()?[0])),
        };
        Ok(Self { first_misfit, highest: descending(least[1]) as i64 })
    }
}
