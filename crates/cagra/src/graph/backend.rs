//! The steps of linking that each back end has.

use warpnear_core::internal::Buffer;
use warpnear_search::internal::Table;
use warpnear_tensor::{Device, Matrix, MatrixView, Result, Vectors};

use super::{Joining, cpu, gpu};

type Neighbors = Matrix<u32>;
type Links = Table<u32>;

pub(super) struct Backend {
    pub fingerprints: fn(Vectors<'_>) -> Result<Vec<u64>>,
    pub blend: fn(&Neighbors, &Neighbors, &mut Neighbors) -> Result<()>,
    pub prune: fn(MatrixView<'_, u32>, &Links, usize, &mut Links) -> Result<()>,
    /// A bit for each row before the given one that is in the head of a new row's list.
    pub touched: fn(&Links, usize) -> Result<Vec<u64>>,
    pub link: fn(&Joining<'_>, &mut Links, &mut Buffer<u64>) -> Result<()>,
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
            },
            false => Self {
                fingerprints: gpu::fingerprints,
                blend: gpu::blend,
                prune: gpu::prune,
                touched: gpu::touched,
                link: gpu::link,
            },
        }
    }
}
