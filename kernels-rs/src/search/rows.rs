//! Reading rows as f32, four values at a time, whatever they are stored as.

use crate::simt::Global;
use crate::simt::math::{widen_bf16, widen_f16};

/// Four consecutive values of a row.
pub type Quad = [f32; 4];

/// The quads that a thread loads together, so that all four are in flight at once.
pub type Quads = [Quad; 4];

/// How the values of a row are stored.
pub trait Format: Copy {
    /// Whether an index may store rows of this format as offsets from their centroids.
    const MAY_BE_RESIDUAL: bool = true;

    /// Whether a row's score is an estimate: that of its values plus its [`correction`](Self::correction), and not below
    /// zero but for a product. Under cosine the values are not normalised, and score half their squared distance from
    /// the unit query.
    const ESTIMATES: bool = false;

    fn dim(self) -> u32;

    /// The size of a stored row.
    fn bytes(self) -> u32;

    /// What is added to a row's score, or under the Euclidean metric to its square.
    fn correction(self, _row: Global<u8>) -> f32 {
        0.0
    }

    /// Whether rows are f32 that can be loaded by the quad.
    fn is_aligned_floats(self) -> bool {
        false
    }

    /// The four values from `column`, a multiple of 4 below `dim`. Those past the row's end are zero.
    fn quad(self, row: Global<u8>, column: u32) -> Quad;

    /// The same for four rows, whose loads overlap.
    fn quad_of_each(self, rows: [Global<u8>; 4], column: u32) -> Quads;

    /// The quads at `first`, `first + step` and so on. Those past the row's end are zero.
    ///
    /// A format that branches should override this, and branch once around all the loads.
    fn quads(self, row: Global<u8>, first: u32, step: u32) -> Quads {
        each_quad(self.dim(), first, step, [0.0; 4], |column| self.quad(row, column))
    }
}

/// `load` of the four columns `first`, `first + step` and so on, or `zero` from `dim` on.
pub fn each_quad<T: Copy>(dim: u32, first: u32, step: u32, zero: T, load: impl Fn(u32) -> T) -> [T; 4] {
    let mut loaded = [zero; 4];
    for index in 0..4 {
        let column = first + index as u32 * step;
        if column < dim {
            loaded[index] = load(column);
        }
    }
    loaded
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32,
    F16,
    Bf16,
    U8,
    I8,
}

impl Element {
    pub fn size(self) -> u32 {
        // A `match` would become a table in global memory.
        4 >> (self as u32).div_ceil(2)
    }
}

/// Whether every quad is whole and aligned to its own size, so that one load fetches it.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Aligned,
    Ragged,
}

/// Rows of plain elements.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Plain {
    pub element: Element,
    pub fit: Fit,
    pub dim: u32,
}

impl Plain {
    /// The format of rows that all start at multiples of `alignment`'s lowest set bit.
    pub fn new(dim: u32, element: Element, alignment: u64) -> Self {
        let aligned = dim.is_multiple_of(4) && alignment.is_multiple_of(u64::from(4 * element.size()));
        Self { dim, element, fit: if aligned { Fit::Aligned } else { Fit::Ragged } }
    }

    /// The format of a contiguous f32 matrix in an allocation of its own.
    pub fn floats(dim: u32) -> Self {
        Self::new(dim, Element::F32, 0)
    }

    /// The same where `dim` is a multiple of 4, in a form that the compiler can see through.
    pub fn aligned_floats(dim: u32) -> Self {
        Self { element: Element::F32, fit: Fit::Aligned, dim }
    }

    /// One value of a row.
    pub fn value(self, row: Global<u8>, column: u32) -> f32 {
        match self.element {
            Element::F32 => row.cast::<f32>().read(column),
            Element::F16 => widen_f16(row.cast::<u16>().read(column)),
            Element::Bf16 => widen_bf16(row.cast::<u16>().read(column)),
            Element::U8 => row.read(column).into(),
            Element::I8 => (row.read(column) as i8).into(),
        }
    }

    /// The bits of each quad, laid out as one aligned load gives them.
    fn words<const N: usize>(self, rows: [Global<u8>; N], columns: [u32; N]) -> [[u32; 4]; N] {
        let mut words = [[0; 4]; N];
        macro_rules! each {
            (|$row:ident, $column:ident, $word:ident| $load:expr) => {
                for index in 0..N {
                    let ($row, $column, $word) = (rows[index], columns[index], &mut words[index]);
                    if $column < self.dim {
                        $load;
                    }
                }
            };
        }
        macro_rules! singly {
            ($type:ty) => {
                each!(|row, column, word| for part in 0..4 {
                    if column + part < self.dim {
                        let bits = u32::from(row.cast::<$type>().offset(column).read(part));
                        let first_bit = part * <$type>::BITS;
                        word[first_bit as usize / 32] |= bits << (first_bit % 32);
                    }
                })
            };
        }
        match (self.element, self.fit) {
            (Element::F32, Fit::Aligned) => each!(|row, column, word| *word = row.cast().read(column / 4)),
            (Element::F16 | Element::Bf16, Fit::Aligned) => {
                each!(|row, column, word| [word[0], word[1]] = row.cast::<[u32; 2]>().read(column / 4))
            }
            (Element::U8 | Element::I8, Fit::Aligned) => {
                each!(|row, column, word| word[0] = row.cast().read(column / 4))
            }
            (Element::F32, Fit::Ragged) => singly!(u32),
            (Element::F16 | Element::Bf16, Fit::Ragged) => singly!(u16),
            (Element::U8 | Element::I8, Fit::Ragged) => singly!(u8),
        }
        words
    }

    fn widen<const N: usize>(self, words: [[u32; 4]; N]) -> [Quad; N] {
        fn each<const N: usize>(words: [[u32; 4]; N], value: impl Fn([u32; 4], usize) -> f32) -> [Quad; N] {
            let mut quads = [[0.0; 4]; N];
            for index in 0..4 * N {
                quads[index / 4][index % 4] = value(words[index / 4], index % 4);
            }
            quads
        }
        let half = |word: [u32; 4], part: usize| (word[part / 2] >> (part % 2 * 16)) as u16;
        let byte = |word: [u32; 4], part: usize| (word[0] >> (part * 8)) as u8;
        match self.element {
            Element::F32 => each(words, |word, part| f32::from_bits(word[part])),
            Element::F16 => each(words, |word, part| widen_f16(half(word, part))),
            Element::Bf16 => each(words, |word, part| widen_bf16(half(word, part))),
            Element::U8 => each(words, |word, part| byte(word, part).into()),
            Element::I8 => each(words, |word, part| (byte(word, part) as i8).into()),
        }
    }

    /// The quads at any `N` columns, loaded together. Those past the row's end are zero.
    pub fn quads_at<const N: usize>(self, row: Global<u8>, columns: [u32; N]) -> [Quad; N] {
        self.quads_of([row; N], columns)
    }

    /// The same, each from its own row.
    pub fn quads_of<const N: usize>(self, rows: [Global<u8>; N], columns: [u32; N]) -> [Quad; N] {
        if self.is_aligned_floats() {
            // The usual case gets a straight path of its own.
            let floats = Self::aligned_floats(self.dim);
            return floats.widen(floats.words(rows, columns));
        }
        self.widen(self.words(rows, columns))
    }
}

impl Format for Plain {
    const MAY_BE_RESIDUAL: bool = false;

    fn dim(self) -> u32 {
        self.dim
    }

    fn bytes(self) -> u32 {
        self.dim * self.element.size()
    }

    fn is_aligned_floats(self) -> bool {
        self.element == Element::F32 && self.fit == Fit::Aligned
    }

    fn quad(self, row: Global<u8>, column: u32) -> Quad {
        self.quads_at(row, [column])[0]
    }

    fn quad_of_each(self, rows: [Global<u8>; 4], column: u32) -> Quads {
        self.quads_of(rows, [column; 4])
    }

    fn quads(self, row: Global<u8>, first: u32, step: u32) -> Quads {
        self.quads_at(row, [first, first + step, first + 2 * step, first + 3 * step])
    }
}

/// Evenly spaced rows of plain elements.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: Global<u8>,
    /// Bytes from one row to the next.
    pub stride: u64,
    pub format: Plain,
}

impl Rows {
    /// A contiguous f32 matrix in an allocation of its own.
    pub fn floats(start: Global<f32>, dim: u32) -> Self {
        Self { start: start.cast(), stride: 4 * u64::from(dim), format: Plain::floats(dim) }
    }

    pub fn row(self, row: u32) -> Global<u8> {
        self.start.offset(u64::from(row) * self.stride)
    }
}
