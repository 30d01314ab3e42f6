//! A thread's rows of packed bits.

use warpnear_search::internal::cpu::bits::{counting, distances, words};

use super::products::BLOCK;

/// Rows that are padded with zeros to whole words, by block, word and line: a block's words share a vector register.
pub(super) struct BitLines {
    words: Vec<[u64; BLOCK]>,
    stride: usize,
}

impl BitLines {
    pub fn new(lines: usize, dim: usize) -> Self {
        let stride = dim.div_ceil(8);
        Self { words: vec![[0; BLOCK]; lines.div_ceil(BLOCK) * stride], stride }
    }

    pub fn set(&mut self, line: usize, row: &[u8]) {
        let mut block = self.words[line / BLOCK * self.stride..].iter_mut();
        words(row).for_each(|word| block.next().into_iter().for_each(|to| to[line % BLOCK] = word));
    }

    /// The distances of the [`BLOCK`] lines from `active` to those from `others`. Both start a block.
    #[inline(always)]
    pub fn compare(&self, active: usize, others: usize) -> [[f32; BLOCK]; BLOCK] {
        let [active, others] =
            [active, others].map(|first| &self.words[first / BLOCK * self.stride..][..self.stride]);
        let sums = counting(
            #[inline(always)]
            || distances(active, others),
        );
        sums.map(|sums| sums.map(|sum| sum as i32 as f32))
    }
}
