//! Faiss's packing of 4- to 8-bit numbers: number `i` starts at bit `i × bits`, least significant bit first.
//!
//! Eight numbers fill `bits` whole bytes, so they are moved eight at a time.

use warpnear_core::internal::Spare;

/// Packs `levels` into the start of `code`, with spare bits zero.
#[inline(always)]
pub(crate) fn pack(levels: &[u8], bits: u32, code: &mut [u8]) {
    if bits == 8 {
        return code[..levels.len()].copy_from_slice(levels);
    }
    for (eight, bytes) in levels.chunks(8).zip(code.chunks_mut(bits as usize)) {
        let word = eight.iter().rev().fold(0u64, |word, &level| word << bits | u64::from(level));
        bytes.copy_from_slice(&word.to_le_bytes()[..bytes.len()]);
    }
}

/// Unpacks codes, one at a time.
pub(crate) struct Unpacker {
    count: usize,
    bits: u32,
    levels: Spare<[u8; 8]>,
}

impl Unpacker {
    pub fn new(count: usize, bits: u32) -> Self {
        Self { count, bits, levels: Spare::filled([0; 8], if bits < 8 { count.div_ceil(8) } else { 0 }) }
    }

    /// The numbers at the start of `code`.
    #[inline(always)]
    pub fn unpack<'a>(&'a mut self, code: &'a [u8]) -> &'a [u8] {
        if self.bits == 8 {
            return &code[..self.count];
        }
        if self.bits == 4 {
            // Byte by byte, which the compiler vectorises.
            let pairs = self.levels.as_flattened_mut().as_chunks_mut().0.iter_mut();
            pairs.zip(code).for_each(|(pair, &byte)| {
                *pair = (u16::from(byte & 15) | u16::from(byte >> 4) << 8).to_le_bytes()
            });
            return &self.levels.as_flattened()[..self.count];
        }
        for (index, eight) in self.levels.iter_mut().enumerate() {
            let rest = &code[index * self.bits as usize..];
            let word = match rest.first_chunk() {
                Some(&bytes) => u64::from_le_bytes(bytes),
                None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
            };
            *eight = spread(word, self.bits).to_le_bytes();
        }
        &self.levels.as_flattened()[..self.count]
    }
}

/// Gives each of the first eight numbers of `word` a byte, by moving halves, quarters and eighths apart.
#[inline(always)]
fn spread(mut word: u64, bits: u32) -> u64 {
    for (numbers, groups) in [(4, 1), (2, 1 << 32 | 1), (1, 0x0001_0001_0001_0001)] {
        let lower = ((1u64 << (numbers * bits)) - 1) * groups;
        word = word & lower | (word >> (numbers * bits) & lower) << (8 * numbers);
    }
    word
}
