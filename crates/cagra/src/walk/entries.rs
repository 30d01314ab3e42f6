//! The rows where walks start.

use warpnear_core::internal::{Buffer, try_collect};
use warpnear_search::internal::Picked;
use warpnear_tensor::{Result, Vectors};

pub(crate) struct Entries {
    /// Ascending.
    pub rows: Vec<u32>,
    pub on_device: Buffer<u32>,
    /// A contiguous copy of their vectors.
    picked: Picked,
}

impl Entries {
    /// `numbers` are some of `rows`, which are on the device.
    pub fn new(rows: Vectors<'_>, numbers: impl IntoIterator<Item = u32>) -> Result<Self> {
        let mut numbers = try_collect(numbers)?;
        numbers.sort_unstable();
        numbers.dedup();
        let picked = Picked::in_order(rows, &numbers)?;
        Ok(Self { on_device: Buffer::from_slice(rows.device(), &numbers)?, rows: numbers, picked })
    }

    pub fn vectors(&self) -> Vectors<'_> {
        self.picked.vectors()
    }

    pub fn bytes(&self) -> usize {
        self.on_device.bytes() + self.rows.len() * self.picked.bytes().columns()
    }
}
