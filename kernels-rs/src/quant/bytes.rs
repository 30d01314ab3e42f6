//! Codes as signed bytes, which tensor cores multiply without decoding them.

use crate::quant::rabitq::Planes;
use crate::search::screen::products::Piece;
use crate::simt::thread::{block_share, sync_threads};
use crate::simt::{Global, Shared};

/// Turns unsigned bytes into signed ones that are 128 less.
const SIGNS: u32 = 0x8080_8080;

/// The columns of a step: a piece for each of four lanes.
pub const STEP: u32 = 64;

/// Byte `y` in column `i` stands for `middles[i] + scale × steps[i] × (y + shift)`. The scale may be the row's own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ByteScale {
    pub dim: u32,
    pub scale: f32,
    pub shift: f32,
    /// All are padded with zeros to whole steps. A step is at most 1 and has two spare bits, so that three times it is exact.
    /// The inverse of zero is zero.
    pub steps: Global<f32>,
    pub inverse_steps: Global<f32>,
    pub middles: Global<f32>,
    /// The length of `middles`.
    pub reach: f32,
    /// The furthest that a stored row is from its point.
    pub error: f32,
    /// So a row's squared distance is at least its point's, less this share of that and less these squares.
    pub error_share: f32,
    pub error_squares: f32,
}

pub trait Codes: Copy {
    /// As in [`Format`](crate::search::rows::Format). Only such codes have a shift, and their steps are all 1.
    const ESTIMATES: bool = false;

    /// What it keeps at the start of shared memory.
    fn shared_bytes(self) -> u32 {
        0
    }

    /// The whole block calls this first.
    fn begin(self) {}

    /// Each code's 16 bytes from `column`, a multiple of 16 below the dimension.
    fn pieces(self, codes: [Global<u8>; 4], column: u32) -> [Piece; 4];

    /// A code's own scale, and what is added to its scores.
    fn factors(self, _code: Global<u8>) -> Option<[f32; 2]> {
        None
    }
}

/// A byte for each column.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Levels {
    /// Of a padded code.
    pub words: u32,
}

impl Codes for Levels {
    #[inline(always)]
    fn pieces(self, codes: [Global<u8>; 4], column: u32) -> [Piece; 4] {
        let word = |code: Global<u8>, quad: u32| {
            if column / 4 + quad < self.words { code.offset(column).cast().read(quad) } else { 0 }
        };
        let pieces: [Piece; 4] = match self.words % 4 {
            0 => codes.map(|code| code.cast().read(column / 16)),
            _ => codes.map(|code| [0, 1, 2, 3].map(|quad| word(code, quad))),
        };
        pieces.map(|piece| piece.map(|word| word ^ SIGNS))
    }
}

/// Numbers of 4 or 8 bits, of codewords that are a power of two of quads. Each block keeps those in shared memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Codewords {
    /// By quad and number, for whole pieces.
    pub table: Global<Piece>,
    pub table_pieces: u32,
    pub bits: u32,
    /// A codeword has `1 << quad_shift` quads.
    pub quad_shift: u32,
}

impl Codes for Codewords {
    fn shared_bytes(self) -> u32 {
        16 * self.table_pieces
    }

    fn begin(self) {
        block_share(self.table_pieces).for_each(|piece| Shared::base().store(piece, self.table.read(piece)));
        sync_threads();
    }

    #[inline(always)]
    fn pieces(self, codes: [Global<u8>; 4], column: u32) -> [Piece; 4] {
        // The usual case gets a path of its own, with less arithmetic.
        match (self.bits, self.quad_shift) {
            (8, 0) => Self { bits: 8, quad_shift: 0, ..self }.look_up(codes, column),
            _ => self.look_up(codes, column),
        }
    }
}

impl Codewords {
    #[inline(always)]
    fn look_up(self, codes: [Global<u8>; 4], column: u32) -> [Piece; 4] {
        let column = column & !15;
        let position = |quad: u32| ((column / 4 + quad) >> self.quad_shift) * self.bits;
        codes.map(|code| code.cast::<u32>().read(position(0) / 32)).map(|numbers| {
            [0, 1, 2, 3].map(|quad| {
                let number = numbers >> (position(quad) % 32) & ((1 << self.bits) - 1);
                Shared::base().offset((column / 4 + quad) << self.bits).load(number)
            })
        })
    }
}

/// Levels of 8 bits are 128 less, and the others as they are.
impl Codes for Planes {
    const ESTIMATES: bool = true;

    #[inline(always)]
    fn pieces(self, codes: [Global<u8>; 4], column: u32) -> [Piece; 4] {
        let pair = |code: Global<u8>, number: u32| code.cast::<[u32; 2]>().read(number);
        if self.bits == 8 {
            let halves = codes.map(|code| [0, 1].map(|half| pair(code, column / 8 + half)));
            return halves.map(|[[a, b], [c, d]]| [a, b, c, d].map(|word| word ^ SIGNS));
        }
        let mut pieces = [[0; 4]; 4];
        if let Some(plane) = self.plane(4) {
            pieces = codes
                .map(|code| pair(code, column / 16))
                .map(|[low, high]| [low, low >> 4, high, high >> 4].map(|word| word & plane.mask()));
        }
        let mut add = |width: u32| {
            let Some(plane) = self.plane(width) else { return };
            let (word, shift) = plane.place(column / 4);
            let words = codes.map(|code| code.cast::<u32>().read(word) >> shift);
            for (row, quad) in (0..16).map(|at| (at / 4, at % 4)) {
                pieces[row][quad] += (words[row] >> (quad as u32 * width) & plane.mask()) << plane.lowest;
            }
        };
        crate::unrolled!(add: 2 1);
        pieces
    }

    fn factors(self, code: Global<u8>) -> Option<[f32; 2]> {
        Some(code.offset(self.factors_offset()).cast().read(0u32))
    }
}
