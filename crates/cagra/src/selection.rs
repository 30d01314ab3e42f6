//! Which rows a filter allows, now that some may be removed.

use std::sync::Arc;

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, Launch, try_collect};
use warpnear_kernels::cagra::CHOOSE;
use warpnear_kernels::cagra::wanted::Choose;
use warpnear_tensor::internal::set_bits;
use warpnear_tensor::{Filter, Result};

use crate::Index;
use crate::walk::Wanted;

/// A bit for each row of the store.
pub(crate) struct Selection {
    bits: Vec<u32>,
    count: usize,
}

impl Selection {
    pub fn rows(&self) -> impl Iterator<Item = u32> {
        set_bits(&self.bits).map(|row| row as u32)
    }
}

impl Index {
    pub(crate) fn wanted<'a>(&'a self, filter: Option<&'a Filter>) -> Wanted<'a> {
        Wanted { ids: &self.store.ids, filter }
    }

    /// The rows that are not removed, and that the filter allows.
    pub(crate) fn select(&self, filter: Option<&Filter>) -> Result<Selection> {
        let (device, rows, wanted) = (self.device(), self.store.count, self.wanted(filter));
        let mut bits = Buffer::<u32>::unwritten(device, rows.div_ceil(32))?;
        if device.is_cpu() {
            bits.host_mut().par_iter_mut().enumerate().with_min_len(1024).for_each(|(word, bits)| {
                let rows = (32 * word..rows.min(32 * word + 32)).filter(|&row| wanted.has(row as u32));
                *bits = rows.fold(0, |bits, row| bits | 1 << (row % 32));
            });
        } else {
            let job = Choose { wanted: wanted.for_kernel()?, count: rows as u32, bits: bits.global() };
            // SAFETY: each row has an id and a bit, and the filter is borrowed until the bits are read.
            unsafe { device.launch(&CHOOSE, Launch::covering(rows), &job)? };
        }
        let bits = bits.to_vec()?;
        Ok(Selection { count: bits.iter().map(|word| word.count_ones() as usize).sum(), bits })
    }

    /// The rows that have one of these ids, ascending.
    pub(crate) fn rows_with(&self, ids: &[i64]) -> Result<Vec<u32>> {
        try_collect(self.select(Some(&Filter::allow(ids)?))?.rows())
    }

    /// Like [`select`](Self::select), but once for each filter and state of the index.
    fn selected(&self, filter: Option<&Filter>) -> Result<Arc<Selection>> {
        filter.unwrap_or(&self.no_filter).prepared(&self.revision, || self.select(filter))
    }

    pub(crate) fn count_wanted(&self, filter: Option<&Filter>) -> Result<usize> {
        filter.map_or(Ok(self.len()), |_| Ok(self.selected(filter)?.count))
    }

    /// The same rows as a filter of row numbers, for an exact search of the store.
    pub(crate) fn row_filter(&self, filter: Option<&Filter>) -> Result<Arc<Filter>> {
        let allow = || Filter::allow(self.selected(filter)?.rows().map(i64::from));
        filter.unwrap_or(&self.no_filter).prepared(&self.revision, allow)
    }
}
