//! The memory of link codes: blocks of 32 links, each in whole cache lines.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut, from_bytes, from_bytes_mut};
use rayon::prelude::*;
use warpnear_core::internal::{Buffer, try_collect};
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::cpu::isa::{BLOCK_ROWS, Slice};
use warpnear_tensor::{Device, Result};

/// What a block starts with, for each of its slots.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Head {
    /// `NOWHERE` in a free slot.
    pub links: [u32; BLOCK_ROWS],
    /// ‖r‖² + 2s ⟨y, c⟩
    pub offsets: [f32; BLOCK_ROWS],
    /// The upper half of the bits of s.
    pub scales: [u16; BLOCK_ROWS],
}

#[derive(Clone, Copy)]
pub(crate) struct Block<'a>(pub &'a [u8]);

impl<'a> Block<'a> {
    #[inline(always)]
    pub fn head(self) -> &'a Head {
        from_bytes(&self.0[..size_of::<Head>()])
    }

    #[inline(always)]
    pub fn signs(self) -> &'a [Slice] {
        cast_slice(&self.0[size_of::<Head>()..])
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Line([u8; 64]);

/// The blocks of one row.
pub(super) struct Run<'a> {
    bytes: &'a mut [u8],
    block_bytes: usize,
}

impl Run<'_> {
    fn slots(&self) -> usize {
        self.bytes.len() / self.block_bytes * BLOCK_ROWS
    }

    /// The block that has this slot.
    #[inline(always)]
    pub fn around(&mut self, slot: usize) -> (&mut Head, &mut [Slice]) {
        let block = &mut self.bytes[slot / BLOCK_ROWS * self.block_bytes..][..self.block_bytes];
        let (head, signs) = block.split_at_mut(size_of::<Head>());
        (from_bytes_mut(head), cast_slice_mut(signs))
    }

    #[inline(always)]
    fn block(&self, slot: usize) -> Block<'_> {
        Block(&self.bytes[slot / BLOCK_ROWS * self.block_bytes..][..self.block_bytes])
    }

    #[inline(always)]
    pub fn copy_into<'a>(&self, spare: &'a mut Vec<Line>) -> Run<'a> {
        cast_slice(self.bytes).clone_into(spare);
        Run { bytes: cast_slice_mut(spare), block_bytes: self.block_bytes }
    }

    /// Where it has a link, which is `likely` at that slot or the one before. Free slots come last.
    #[inline(always)]
    pub fn slot_of(&self, link: u32, likely: usize) -> Option<usize> {
        let held = |slot: usize| self.block(slot).head().links[slot % BLOCK_ROWS];
        let all = 0..if held(0) == NOWHERE { 0 } else { self.slots() };
        [likely, likely.saturating_sub(1)].into_iter().chain(all).find(|&slot| held(slot) == link)
    }

    #[inline(always)]
    pub fn copy_slot(&mut self, slot: usize, source: &Run<'_>, source_slot: usize) {
        let ((head, signs), block) = (self.around(slot), source.block(source_slot));
        let (to, from, theirs) = (slot % BLOCK_ROWS, source_slot % BLOCK_ROWS, block.head());
        (head.links[to], head.offsets[to], head.scales[to]) =
            (theirs.links[from], theirs.offsets[from], theirs.scales[from]);
        signs.iter_mut().zip(block.signs()).for_each(|(slice, other)| slice.put(to, other.get(from)));
    }

    pub fn clear(&mut self) {
        (0..self.slots()).step_by(BLOCK_ROWS).for_each(|slot| self.around(slot).0.links.fill(NOWHERE));
    }
}

pub(super) struct Blocks {
    buffer: Buffer<u8>,
    /// Where in that the first whole cache line starts.
    start: usize,
    block_bytes: usize,
}

impl Blocks {
    pub fn new(device: &Device, bits: usize, count: usize) -> Result<Self> {
        Self::of_size(device, size_of::<Head>() + BLOCK_ROWS * bits / 8, count)
    }

    fn of_size(device: &Device, block_bytes: usize, count: usize) -> Result<Self> {
        let buffer = Buffer::<u8>::unwritten(device, count * block_bytes + align_of::<Head>())?;
        Ok(Self { start: buffer.as_ptr().addr().wrapping_neg() % align_of::<Head>(), buffer, block_bytes })
    }

    /// Makes room for `count` blocks, and keeps the first, which are `used`. Like a table, it grows by a quarter at least.
    pub fn reserve(&mut self, used: usize, count: usize) -> Result<()> {
        if count * self.block_bytes + align_of::<Head>() > self.buffer.len() {
            let mut larger =
                Self::of_size(self.buffer.device(), self.block_bytes, count.max(used + used / 4))?;
            larger.buffer.copy_from(
                larger.start,
                &self.buffer,
                self.start..self.start + used * self.block_bytes,
            )?;
            *self = larger;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn get(&self, blocks: Range<usize>) -> impl Iterator<Item = Block<'_>> {
        let all = &self.buffer.host()[self.start..];
        blocks.map(move |block| Block(&all[block * self.block_bytes..][..self.block_bytes]))
    }

    #[inline(always)]
    pub fn bytes_of(&self, blocks: Range<usize>) -> &[u8] {
        &self.buffer.host()[self.start..][blocks.start * self.block_bytes..blocks.end * self.block_bytes]
    }

    /// The runs of `each` blocks of some `picked` rows, which are ascending, and those of a `range` of later rows.
    #[allow(clippy::type_complexity)] // each run comes with its row
    pub fn runs<'a>(
        &'a mut self,
        each: usize,
        picked: &[u32],
        range: Range<usize>,
    ) -> Result<(Vec<(u32, Run<'a>)>, impl IndexedParallelIterator<Item = (u32, Run<'a>)> + use<'a>)> {
        let (block_bytes, run_bytes) = (self.block_bytes, each * self.block_bytes);
        let all = &mut self.buffer.host_mut()[self.start..][..range.end * run_bytes];
        let (earlier, later) = all.split_at_mut(range.start * run_bytes);
        let (mut earlier, mut next) = (earlier.chunks_exact_mut(run_bytes), 0);
        let picked = try_collect(picked.iter().map(|&row| {
            let bytes = earlier.nth((row - std::mem::replace(&mut next, row + 1)) as usize);
            (row, Run { bytes: bytes.expect("picked rows come before the range"), block_bytes })
        }))?;
        let later = later.par_chunks_exact_mut(run_bytes).zip(range);
        Ok((picked, later.map(move |(bytes, row)| (row as u32, Run { bytes, block_bytes }))))
    }

    /// A run of `each` blocks without links, which lies in `lines`.
    pub fn empty_run<'a>(&self, each: usize, lines: &'a mut Vec<Line>) -> Run<'a> {
        lines.resize(each * self.block_bytes / size_of::<Line>(), Line::zeroed());
        let mut run = Run { bytes: cast_slice_mut(lines), block_bytes: self.block_bytes };
        run.clear();
        run
    }

    pub fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    pub fn bytes(&self) -> usize {
        self.buffer.bytes()
    }
}
