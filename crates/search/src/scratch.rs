//! The temporary memory that a call may take, and the batches that keep it within that.

use std::ops::Range;

use warpnear_core::internal::check_interrupt;
use warpnear_tensor::internal::{Staging, batches};

use crate::{Device, Result, Vectors};

/// A device, and the bytes of it that some work may take. A step that holds some passes on the rest.
#[derive(Clone, Copy)]
#[allow(missing_docs)] // as just said
pub struct Scratch<'a> {
    pub device: &'a Device,
    pub bytes: usize,
}

impl<'a> Scratch<'a> {
    /// The device's whole budget. On a card it is cut to where offsets within scratch buffers still fit 32 bits.
    pub fn of(device: &'a Device) -> Self {
        let most = device.properties().map_or(usize::MAX, |_| 16 << 30);
        Self { device, bytes: device.scratch_budget().min(most) }
    }

    /// What is left beside `held` bytes.
    #[must_use]
    pub fn less(self, held: usize) -> Self {
        Self { bytes: self.bytes.saturating_sub(held), ..self }
    }

    /// Gives `answer` the queries on the device, up to `most` at a time, with their numbers. Before each batch the
    /// call may be cancelled.
    pub fn for_each_batch(
        self,
        queries: Vectors<'_>,
        most: usize,
        mut answer: impl FnMut(Range<usize>, Vectors<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut staging = Staging::default();
        batches(queries.rows(), most.min(MOST_QUERIES)).try_for_each(|batch| {
            check_interrupt()?;
            answer(batch.clone(), queries.slice_rows(batch)?.on(self.device, &mut staging)?)
        })
    }

    /// At most `most`, and on a CPU so few rows of light work that a call can be cancelled between them.
    pub fn short(self, most: usize) -> usize {
        if self.device.is_cpu() { most.min(MOST_FOR_A_THREAD * rayon::current_num_threads()) } else { most }
    }
}

const MOST_QUERIES: usize = 1 << 20;
const MOST_FOR_A_THREAD: usize = 2048;

/// `0..total` in [`short`](Scratch::short) ranges, before each of which the call may be cancelled.
pub fn short_batches(
    device: &Device,
    total: usize,
    most: usize,
) -> impl Iterator<Item = Result<Range<usize>>> + use<> {
    batches(total, Scratch::of(device).short(most)).map(|batch| check_interrupt().map(|()| batch))
}
