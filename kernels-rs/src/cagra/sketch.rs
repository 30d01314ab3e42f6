//! The sketch: a 4-bit copy of the rows, made from their 8-bit codes.
//!
//! Its sixteen levels span the bulk of each column, and other values are clamped. A level is the high half of a code on a
//! grid of its own, so the sketch is scored as the 8-bit copy is. The low half is whatever lies below it in its word: the
//! encoder allows for that, and so unpacking takes one shift for eight columns.

use super::grid::code;
use crate::search::rows::Quad;
use crate::simt::{Global, thread};

/// The steps of the sketch's grid from one level to the next.
pub const LEVEL_STEPS: f32 = 16.0;

/// A row's sketch is padded to a multiple of this many columns, which fill a sector of memory.
pub const COLUMNS: usize = 64;

/// The codes of the first or the second four columns of a word.
#[inline]
pub fn unpacked(word: u32, half: usize) -> u32 {
    word << (4 * half)
}

/// The word for eight 8-bit codes. `origins` are where level zero lies, and levels are `1 / inverse_spacing` apart, both
/// in steps of the 8-bit grid.
#[inline]
#[allow(clippy::manual_clamp)] // `clamp` keeps a NaN
pub fn packed(fine: [u32; 2], origins: [Quad; 2], inverse_spacing: f32) -> u32 {
    let (mut word, mut below) = (0, 0);
    for place in 0..8 {
        let (half, part) = (1 - place % 2, place / 2);
        let steps = f32::from((fine[half] >> (8 * part)) as i8) - origins[half][part];
        let level = steps * inverse_spacing - below as f32 / LEVEL_STEPS;
        below = u32::from(code(level.max(-8.0).min(7.0), false) & 15);
        word |= below << (4 * place);
    }
    word
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Encode {
    pub count: u32,
    /// The 8-bit codes, and their words for each row.
    pub fine: Global<[u32; 2]>,
    pub fine_words: u32,
    /// One for each column of the sketch, zero for those that only pad.
    pub origins: Global<Quad>,
    pub inverse_spacing: f32,
    pub sketch: Global<u32>,
    pub words: u32,
}

/// A thread for each word of the sketch.
pub fn encode(job: &Encode) {
    let index = thread::index();
    let (row, number) = (index / u64::from(job.words), (index % u64::from(job.words)) as u32);
    if row < job.count.into() {
        let fine = match 2 * number < job.fine_words {
            true => job.fine.read(row * u64::from(job.fine_words / 2) + u64::from(number)),
            false => [0; 2],
        };
        let origins = [0, 1].map(|half| job.origins.read(2 * number + half));
        job.sketch.store(index, packed(fine, origins, job.inverse_spacing));
    }
}
