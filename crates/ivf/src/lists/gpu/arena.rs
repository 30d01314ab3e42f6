//! The memory that pages are cut from.

use warpnear_core::internal::Buffer;
use warpnear_kernels::simt::Global;
use warpnear_tensor::{Device, Result};

/// The arena grows by at least one part in this many of what lists have. So a run of small appends seldom allocates,
/// and slabs are few: the driver may waste megabytes beside each.
const GROWTH: usize = 12;

/// But by no more than this, so that an index can fill a card.
const MOST_SPARE_BYTES: usize = 256 << 20;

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

/// Which slabs stay, and a new one for the pages that those cannot hold.
pub(super) struct Regrouping {
    stays: Vec<bool>,
    growth: Growth,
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

    pub fn pages(&self) -> usize {
        self.pages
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
        let (device, lacking) = (self.spare.device(), wanted - self.spare_count);
        let ample = (self.taken() / GROWTH).min(MOST_SPARE_BYTES / self.page_bytes);
        let pages = lacking.max(ample);
        let slab = Buffer::<u8>::unwritten(device, pages.saturating_mul(self.page_bytes))?;
        let mut spare = Buffer::unwritten(device, pages + self.spare_count)?;
        spare.write(0, &Vec::from_iter(self.pages_of(&slab).rev()))?;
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

    /// Plans an arena of at `most` pages where lists have only the `held` ones, and says where each of those
    /// must then be. The oldest slabs that fit stay; if they are too few, a new one makes up `wanted` pages.
    pub fn regrouping(&self, held: &[u64], wanted: usize, most: usize) -> Result<(Regrouping, Vec<u64>)> {
        let (device, mut pages) = (self.spare.device(), Vec::new());
        let stays = Vec::from_iter(self.slabs.iter().map(|slab| {
            let fits = self.pages_of(slab).len() <= most - pages.len();
            pages.extend(self.pages_of(slab).filter(|_| fits));
            fits
        }));
        let lacking = if pages.len() < held.len() { wanted - pages.len() } else { 0 };
        let slab = Buffer::unwritten(device, lacking * self.page_bytes)?;
        pages.extend(self.pages_of(&slab));
        pages.sort_unstable();
        let mut is_spare = vec![true; pages.len()];
        let staying = Vec::from_iter(held.iter().map(|page| pages.binary_search(page).ok()));
        staying.iter().flatten().for_each(|&at| is_spare[at] = false);
        let mut spare = pages.iter().zip(is_spare).filter(|&(_, is_spare)| is_spare).map(|(&page, _)| page);
        let homes = staying.iter().filter_map(|at| at.map(|at| pages[at]).or_else(|| spare.next())).collect();
        let spare = Buffer::from_vec(device, spare.rev().collect())?;
        Ok((Regrouping { stays, growth: Growth { slab, spare } }, homes))
    }

    /// Frees the slabs that do not stay, once the work that is queued is done.
    pub fn adopt(&mut self, Regrouping { stays, growth: Growth { slab, spare } }: Regrouping) {
        let mut stays = stays.into_iter();
        self.slabs.retain(|_| stays.next() == Some(true));
        self.slabs.extend(Some(slab).filter(|slab| !slab.is_empty()));
        self.pages = self.slabs.iter().map(|slab| slab.len() / self.page_bytes).sum();
        (self.spare_count, self.spare) = (spare.len(), spare);
    }

    fn pages_of(
        &self,
        slab: &Buffer<u8>,
    ) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + use<> {
        let (start, page_bytes) = (slab.global().address(), self.page_bytes);
        (0..slab.len() / page_bytes).map(move |page| start + (page * page_bytes) as u64)
    }

    pub fn bytes(&self) -> usize {
        self.pages * self.page_bytes + self.spare.bytes()
    }
}
