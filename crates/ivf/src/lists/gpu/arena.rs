//! The memory that pages are cut from.

use warpnear_core::internal::Buffer;
use warpnear_kernels::simt::Global;
use warpnear_tensor::{Device, Result};

/// The arena grows by at least one part in this many, so that a run of small appends seldom allocates.
const GROWTH: usize = 12;

pub(super) struct Arena {
    page_bytes: usize,
    slabs: Vec<Buffer<u8>>,
    pages: usize,
    /// A stack of the addresses of pages that no list has.
    spare: Buffer<u64>,
    spare_count: usize,
}

/// A slab that the arena does not own yet, and the stack of spare pages with it.
pub(super) struct Growth {
    slab: Buffer<u8>,
    spare: Buffer<u64>,
}

impl Arena {
    pub fn new(device: &Device, page_bytes: usize) -> Result<Self> {
        Ok(Self {
            page_bytes,
            slabs: Vec::new(),
            pages: 0,
            spare: Buffer::unwritten(device, 0)?,
            spare_count: 0,
        })
    }

    /// The pages that lists have.
    pub fn taken(&self) -> usize {
        self.pages - self.spare_count
    }

    /// What must be added for `wanted` pages to be spare, if anything.
    pub fn growth_for(&self, wanted: usize) -> Result<Option<Growth>> {
        if wanted <= self.spare_count {
            return Ok(None);
        }
        let (device, pages) = (self.spare.device(), (wanted - self.spare_count).max(self.pages / GROWTH));
        let slab = Buffer::<u8>::unwritten(device, pages.saturating_mul(self.page_bytes))?;
        let addresses =
            (0..pages).rev().map(|page| slab.global().offset((page * self.page_bytes) as u64).address());
        let mut spare = Buffer::unwritten(device, pages + self.spare_count)?;
        spare.write(0, &addresses.collect::<Vec<_>>())?;
        spare.copy_from(pages, &self.spare, 0..self.spare_count)?;
        Ok(Some(Growth { slab, spare }))
    }

    /// The stack of spare pages and its height, as they will be with `growth`.
    pub fn spare_with(&self, growth: Option<&Growth>) -> (Global<u64>, usize) {
        growth.map_or((self.spare.global(), self.spare_count), |growth| {
            (growth.spare.global(), growth.spare.len())
        })
    }

    /// Takes on `growth`, and notes how many pages the lists now have.
    pub fn commit(&mut self, growth: Option<Growth>, taken: usize) {
        if let Some(Growth { slab, spare }) = growth {
            self.pages += slab.len() / self.page_bytes;
            self.slabs.push(slab);
            self.spare = spare;
        }
        self.spare_count = self.pages - taken;
    }

    pub fn bytes(&self) -> usize {
        self.pages * self.page_bytes + self.spare.bytes()
    }
}
