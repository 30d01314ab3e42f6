//! The steps of linking that each back end has.

use std::ops::Range;

use warpnear_core::internal::Buffer;
use warpnear_search::internal::Table;
use warpnear_tensor::{Device, MatrixView, Result, Vectors};

use super::blend::Blending;
use super::{Joining, cpu, gpu};

type Links = Table<u32>;

pub(super) struct Backend {
    pub fingerprints: fn(Vectors<'_>) -> Result<Vec<u64>>,
    pub blend: fn(Blending<'_>, &mut Buffer<u32>) -> Result<()>,
    /// Replaces each link with the number at that place.
    pub renumber: fn(&mut Buffer<u32>, &Buffer<u32>) -> Result<()>,
    pub prune: fn(MatrixView<'_, u32>, &Links, usize, &mut Links) -> Result<()>,
    /// A bit for each row before the given one that is in the head of a new row's list.
    pub touched: fn(&Links, usize) -> Result<Vec<u64>>,
    pub link: fn(&Joining<'_>, &mut Links, &mut Buffer<u64>) -> Result<()>,
    /// Writes the lists, with their reverse links, of as many rows as the last table has, from the given one on.
    pub reverse: fn(&Links, usize, &mut Links) -> Result<()>,
    /// Each of these rows has a key. Those that can be reached from the rows whose keys are set get their parents there.
    pub reach: fn(&Links, Range<usize>, &mut Buffer<u64>) -> Result<()>,
}

impl Backend {
    pub fn of(device: &Device) -> Self {
        match device.is_cpu() {
            true => Self {
                fingerprints: cpu::fingerprints,
                blend: cpu::blend,
                prune: cpu::prune,
                touched: cpu::touched,
                link: cpu::link,
                renumber: cpu::renumber,
                reverse: cpu::reverse,
                reach: cpu::reach,
            },
            false => Self {
                fingerprints: gpu::fingerprints,
                blend: gpu::blend,
                prune: gpu::prune,
                touched: gpu::touched,
                link: gpu::link,
                renumber: gpu::renumber,
                reverse: gpu::reverse,
                reach: gpu::reach,
            },
        }
    }
}
