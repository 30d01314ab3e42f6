//! The layout of a RaBitQ code.
//!
//! A level's bits are split into planes of 8, or of 4, 2 and 1 bits. The planes follow each other, and the widest
//! comes first and has the lowest bits. One shift and one mask of a plane's word give four dimensions, a byte each.
//! Then come padding to a multiple of 8 bytes, and two f32: the scale and the correction.

use core::array::from_fn;

use crate::search::rows::{Format, Quad, Quads};
use crate::simt::Global;
use crate::simt::math::mul_add;

/// Planes hold whole groups of this many dimensions. The spare bits are zero.
pub const GROUP: u32 = 32;

/// Codes of `bits` bits, 1 to 8, for each dimension. On a card they are aligned to 8 bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Planes {
    pub dim: u32,
    pub bits: u32,
}

/// One plane of a code.
#[derive(Clone, Copy)]
pub struct Plane {
    /// How many of a level's bits it has, and the lowest of those.
    pub width: u32,
    pub lowest: u32,
    pub first_word: u32,
}

impl Plane {
    /// Its bits of a quad's four bytes.
    #[inline(always)]
    pub fn mask(self) -> u32 {
        ((1 << self.width) - 1) * 0x0101_0101
    }

    /// The word of the code that has a row's `quad`-th four dimensions, and their lowest bit in each of its bytes.
    #[inline(always)]
    pub fn place(self, quad: u32) -> (u32, u32) {
        (self.first_word + quad * self.width / 8, quad * self.width % 8)
    }
}

impl Planes {
    #[inline(always)]
    pub fn groups(self) -> u32 {
        self.dim.div_ceil(GROUP)
    }

    /// The plane of this width, if there is one.
    #[inline(always)]
    pub fn plane(self, width: u32) -> Option<Plane> {
        let lowest = self.bits & !(2 * width - 1);
        (self.bits & width != 0).then_some(Plane { width, lowest, first_word: lowest * self.groups() })
    }

    /// The words of all planes, without padding.
    #[inline(always)]
    pub fn words(self) -> u32 {
        self.bits * self.groups()
    }

    /// Where the scale and the correction are, in bytes.
    #[inline(always)]
    pub fn factors_offset(self) -> u32 {
        4 * self.words().next_multiple_of(2)
    }

    /// Level `u` stands for `u − half + ½` times the scale.
    #[inline(always)]
    pub fn half(self) -> u32 {
        (1 << self.bits) / 2
    }

    /// The scale and the correction of a code in host memory.
    #[inline(always)]
    pub fn host_factors(self, code: &[u8]) -> [f32; 2] {
        bytemuck::pod_read_unaligned(&code[self.factors_offset() as usize..][..8])
    }

    pub fn scale(self, code: Global<u8>) -> f32 {
        code.offset(self.factors_offset()).cast().read(0u32)
    }

    /// The quads at `columns`, each from its own code. Values past the row's end are zero.
    #[inline(always)]
    fn quads_of<const N: usize>(self, codes: [Global<u8>; N], columns: [u32; N]) -> [Quad; N] {
        // A quad past the end is read from column 0 and dropped, so that no branch parts the loads.
        let quads: [_; N] = from_fn(|index| if columns[index] < self.dim { columns[index] / 4 } else { 0 });
        let (scales, mut levels) = (codes.map(|code| self.scale(code)), [0; N]);
        for shift in 0..4 {
            let Some(plane) = self.plane(8 >> shift) else { continue };
            for index in 0..N {
                let (word, shift) = plane.place(quads[index]);
                levels[index] |=
                    (codes[index].cast::<u32>().read(word) >> shift & plane.mask()) << plane.lowest;
            }
        }
        // A small integer in the mantissa of 2²³ is converted faster than by the instruction for that.
        let float = |level: u32| f32::from_bits(0x4b00_0000 | level);
        from_fn(|index| {
            [0, 1, 2, 3].map(|part| {
                let steps = float(levels[index] >> (8 * part) & 0xff) - float(self.half());
                let value = mul_add(steps, scales[index], 0.5 * scales[index]);
                if columns[index] + part < self.dim { value } else { 0.0 }
            })
        })
    }
}

impl Format for Planes {
    const ESTIMATES: bool = true;

    fn dim(self) -> u32 {
        self.dim
    }

    fn bytes(self) -> u32 {
        self.factors_offset() + 8
    }

    fn correction(self, code: Global<u8>) -> f32 {
        code.offset(self.factors_offset()).cast().read(1u32)
    }

    fn quad(self, code: Global<u8>, column: u32) -> Quad {
        self.quads_of([code], [column])[0]
    }

    #[inline(always)]
    fn quad_of_each(self, codes: [Global<u8>; 4], column: u32) -> Quads {
        self.quads_of(codes, [column; 4])
    }

    #[inline(always)]
    fn quads(self, code: Global<u8>, first: u32, step: u32) -> Quads {
        self.quads_of([code; 4], [first, first + step, first + 2 * step, first + 3 * step])
    }
}
