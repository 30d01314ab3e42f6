//! Reads the codes of any codec as rows of f32.

use core::array::from_fn;

use super::source::{Team, store_quad};
use crate::search::rows::{Element, Format, Plain, Quad, Quads};
use crate::simt::Global;
use crate::simt::math::mul_add;

/// What the numbers in a code are.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    F32,
    F16,
    Bf16,
    /// A level for each column.
    Levels,
    /// Codewords that are all the same whole number of quads.
    QuadCodewords,
    /// Codewords of two values.
    PairCodewords,
    /// Codewords of any widths.
    Codewords,
}

/// A trained codec. It reads codes that are padded to whole words and aligned as they would be in an array:
/// to the greatest power of two, up to 16, that divides their size. Any bytes are a valid code.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Decoder {
    pub layout: Layout,
    pub dim: u32,
    pub bits: u32,
    /// The size of a padded code.
    pub bytes: u32,
    /// Rows of `dim` values, padded with zeros to whole quads. Level `l` means row 0 plus `l` times row 1;
    /// row `c` is codeword `c` of each codebook.
    pub table: Global<f32>,
    /// For `Codewords`: the bit at which each column's number starts. The last is repeated to a whole quad.
    pub positions: Global<[u32; 4]>,
    /// For `QuadCodewords`: 2³² over their width, rounded up.
    pub reciprocal: u32,
}

impl Decoder {
    /// The bits of a code from `position` on, of which the first `count` are right, as far as the code goes.
    fn bits_at(self, code: Global<u8>, position: u32, count: u32) -> u32 {
        let (words, word, shift) = (code.cast::<u32>().offset(position / 32), position / 32, position % 32);
        let straddles = shift + count > 32 && 4 * (word + 1) < self.bytes;
        let (low, high) = (words.read(0u32), if straddles { words.read(1u32) } else { 0 });
        ((u64::from(high) << 32 | u64::from(low)) >> shift) as u32
    }

    fn number(self, bits: u32) -> u32 {
        bits & ((1 << self.bits) - 1)
    }

    fn table_at(self, row: u32, column: u32) -> Global<f32> {
        self.table.offset(row * self.dim.next_multiple_of(4) + column)
    }

    fn levels(self, packed: u32, column: u32) -> Quad {
        let bases: Quad = self.table_at(0, column).cast().read(0u32);
        let steps: Quad = self.table_at(1, column).cast().read(0u32);
        [0, 1, 2, 3].map(|part| {
            // A small integer in the mantissa of 2²³ is converted faster than by the instruction for that.
            let level = f32::from_bits(0x4b00_0000 | self.number(packed >> (part as u32 * self.bits)));
            mul_add(level - 8_388_608.0, steps[part], bases[part])
        })
    }

    fn quad_codeword(self, code: Global<u8>, column: u32) -> Quad {
        let part = ((u64::from(column) * u64::from(self.reciprocal)) >> 32) as u32;
        let number = self.number(self.bits_at(code, part * self.bits, self.bits));
        self.table_at(number, column).cast().read(0u32)
    }

    fn pair_codewords(self, code: Global<u8>, column: u32) -> Quad {
        let packed = self.bits_at(code, column / 2 * self.bits, 2 * self.bits);
        let [a, b]: [f32; 2] = self.table_at(self.number(packed), column).cast().read(0u32);
        let [c, d]: [f32; 2] = self.table_at(self.number(packed >> self.bits), column).cast().read(1u32);
        [a, b, c, d]
    }

    fn any_codewords(self, code: Global<u8>, column: u32) -> Quad {
        let positions = self.positions.read(column / 4);
        let packed = self.bits_at(code, positions[0], 32);
        [0, 1, 2, 3].map(|part| {
            let number = self.number(packed >> (positions[part] - positions[0]));
            self.table_at(number, column).read(part as u32)
        })
    }

    /// The quads at any `N` columns, behind one branch. Those past the row's end are zero.
    #[inline(always)]
    pub fn quads_at<const N: usize>(self, code: Global<u8>, columns: [u32; N]) -> [Quad; N] {
        self.quads_of([code; N], columns)
    }

    /// The same, each from its own code.
    #[inline(always)]
    fn quads_of<const N: usize>(self, codes: [Global<u8>; N], columns: [u32; N]) -> [Quad; N] {
        let plain = |element| Plain::new(self.dim, element, self.bytes.into()).quads_of(codes, columns);
        // A quad past the end is read from column 0 and dropped, so that no branch parts the loads.
        let within: [_; N] =
            from_fn(|index| (codes[index], if columns[index] < self.dim { columns[index] } else { 0 }));
        let mut quads = match self.layout {
            Layout::F32 => return plain(Element::F32),
            Layout::F16 | Layout::Bf16 => {
                return plain(if self.layout == Layout::F16 { Element::F16 } else { Element::Bf16 });
            }
            Layout::Levels if self.bits == 8 => within
                .map(|(code, column)| Self { bits: 8, ..self }.levels(code.cast().read(column / 4), column)),
            Layout::Levels => within.map(|(code, column)| {
                self.levels(self.bits_at(code, column * self.bits, 4 * self.bits), column)
            }),
            Layout::QuadCodewords => within.map(|(code, column)| self.quad_codeword(code, column)),
            Layout::PairCodewords => within.map(|(code, column)| self.pair_codewords(code, column)),
            Layout::Codewords => within.map(|(code, column)| self.any_codewords(code, column)),
        };
        for index in 0..N {
            if columns[index] >= self.dim {
                quads[index] = [0.0; 4];
            }
        }
        quads
    }
}

impl Format for Decoder {
    fn dim(self) -> u32 {
        self.dim
    }

    fn bytes(self) -> u32 {
        self.bytes
    }

    fn quad(self, code: Global<u8>, column: u32) -> Quad {
        self.quads_at(code, [column])[0]
    }

    #[inline(always)]
    fn quad_of_each(self, codes: [Global<u8>; 4], column: u32) -> Quads {
        self.quads_of(codes, [column; 4])
    }

    #[inline(always)]
    fn quads(self, code: Global<u8>, first: u32, step: u32) -> Quads {
        self.quads_at(code, [first, first + step, first + 2 * step, first + 3 * step])
    }
}

/// Decodes consecutive padded codes into a contiguous matrix, a team to each.
#[repr(C)]
pub struct Decode<F> {
    pub format: F,
    pub codes: Global<u8>,
    pub rows: Global<f32>,
    pub count: u64,
    pub lanes: u32,
}

pub fn decode<F: Format>(job: &Decode<F>) {
    let (format, team) = (job.format, Team::of_thread(job.lanes));
    if team.index >= job.count {
        return;
    }
    let code = job.codes.offset(team.index * u64::from(format.bytes()));
    for columns in team.columns(format.dim()) {
        let quads = format.quads(code, columns[0], 4 * team.lanes);
        for quad in 0..4 {
            store_quad(job.rows, format.dim(), team.index, columns[quad], quads[quad]);
        }
    }
}
