//! The inner loops of walks and fast scans, in the instructions that the processor has. Every set gives the same results.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod plain;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use super::simd::prefetch_at;

/// How many rows' codes are looked up together.
pub const BLOCK_ROWS: usize = 32;

/// The largest entry of a table, so that two of them fit a byte.
pub const LARGEST_ENTRY: u8 = 127;

/// How many rows are multiplied side by side: the words of the widest vector register.
pub const LANES: usize = 16;

/// One word of each of [`LANES`] rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Words(pub [u32; LANES]);

/// Four bytes of the codes of [`BLOCK_ROWS`] rows. [`put`](Self::put) says where each lies.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Slice([[[u8; 16]; 4]; 2]);

impl Slice {
    /// Sixteen rows' bytes fill a register, with rows 0 to 7 in the low halves of its 16-bit lanes.
    #[inline(always)]
    fn place(row: usize) -> [usize; 2] {
        [row / 16, row % 8 * 2 + row / 8 % 2]
    }

    /// A row's bytes.
    #[inline(always)]
    pub fn get(&self, row: usize) -> [u8; 4] {
        let [half, lane] = Self::place(row);
        std::array::from_fn(|place| self.0[half][place][lane])
    }

    /// Sets a row's bytes.
    #[inline(always)]
    pub fn put(&mut self, row: usize, bytes: [u8; 4]) {
        let [half, lane] = Self::place(row);
        self.0[half].iter_mut().zip(bytes).for_each(|(all, byte)| all[lane] = byte);
    }
}

/// What each value of each nibble of a [`Slice`] counts for, up to [`LARGEST_ENTRY`].
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
#[allow(missing_docs)] // a table for that nibble of each byte
pub struct SliceTables {
    pub low: [[u8; 16]; 4],
    pub high: [[u8; 16]; 4],
}

impl SliceTables {
    /// The table of one of a row's eight nibbles, the low one of each byte first.
    #[inline(always)]
    pub fn of(&mut self, nibble: usize) -> &mut [u8; 16] {
        &mut (if nibble.is_multiple_of(2) { &mut self.low } else { &mut self.high })[nibble / 2]
    }
}

#[derive(Clone, Copy, Debug)]
enum Set {
    Plain,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// A set of instructions that the processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(Set);

/// Calls the set's function of this name.
macro_rules! in_set {
    ($isa:expr, $name:ident($($argument:expr),*)) => {
        match $isa.0 {
            Set::Plain => plain::$name($($argument),*),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: only `Isa::all` makes a set, and only where the processor has it.
            Set::Avx2 => unsafe { avx2::$name($($argument),*) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            Set::Avx512 => unsafe { avx512::$name($($argument),*) },
            #[cfg(target_arch = "aarch64")]
            // SAFETY: as above.
            Set::Neon => unsafe { neon::$name($($argument),*) },
        }
    };
}

impl Isa {
    /// The best comes last.
    fn all() -> Vec<Self> {
        let sets = [
            (Set::Plain, true),
            #[cfg(target_arch = "x86_64")]
            (Set::Avx2, avx2::is_present()),
            #[cfg(target_arch = "x86_64")]
            (Set::Avx512, avx512::is_present()),
            #[cfg(target_arch = "aarch64")]
            (Set::Neon, std::arch::is_aarch64_feature_detected!("neon")),
        ];
        sets.into_iter().filter(|&(_, is_present)| is_present).map(|(set, _)| Self(set)).collect()
    }

    /// Runs `work`, which must be inlined, with the best set. Its loops are inlined there too, and the compiler may use it.
    #[inline(always)]
    pub fn best<R>(work: impl FnOnce(Self) -> R) -> R {
        static BEST: LazyLock<Isa> = LazyLock::new(|| Isa::all().pop().unwrap_or(Isa(Set::Plain)));
        in_set!(*BEST, run(work))
    }

    /// Σ (q − x)², modulo 2³². The query's values fit a byte, and both have the same multiple of 16 values.
    #[inline(always)]
    pub fn squared_gaps(self, query: &[i16], row: &[i8]) -> u32 {
        debug_assert!(query.len() == row.len() && row.len().is_multiple_of(16));
        in_set!(self, squared_gaps(query, row))
    }

    /// Σ q·x and Σ x·x, for the same.
    #[inline(always)]
    pub fn products(self, query: &[i16], row: &[i8]) -> [i32; 2] {
        debug_assert!(query.len() == row.len() && row.len().is_multiple_of(16));
        in_set!(self, products(query, row))
    }

    /// For each row, the sum of its nibbles' entries, modulo 2¹⁶. Up to 64 slices cannot reach that.
    #[inline(always)]
    pub fn look_up(self, tables: &[SliceTables], slices: &[Slice]) -> [u16; BLOCK_ROWS] {
        debug_assert!(tables.len() == slices.len());
        in_set!(self, look_up(tables, slices))
    }

    /// A bit for each value of `to − from` that is not negative. With `y` as 1 for those and −1 for the others, it also returns
    /// Σ y (to − from) and Σ y · from. There are 32 values for each word, and none is over 2¹³ in size.
    #[inline(always)]
    pub fn signs(self, from: &[i16], to: &[i16], bits: &mut [u32]) -> [i32; 2] {
        debug_assert!(from.len() == 32 * bits.len() && to.len() == from.len());
        in_set!(self, signs(from.as_chunks().0, to.as_chunks().0, bits))
    }

    /// The words of the first [`LANES`] of some `codes`, which start `stride` bytes apart. What it gives for missing rows, and
    /// past the end of a code, means nothing. It also asks for the codes that would follow.
    #[inline(always)]
    pub fn transpose(self, codes: &[u8], stride: usize, spare: &mut Vec<u8>, words: &mut [[Words; 4]]) {
        let needed = (LANES - 1) * stride + 16 * words.len();
        if codes.len() < needed {
            spare.resize(needed, 0);
            spare[..codes.len()].copy_from_slice(codes);
        }
        let later = codes.as_ptr().wrapping_add(2 * LANES * stride);
        let codes = if codes.len() < needed { spare } else { codes };
        for (piece, words) in words.iter_mut().enumerate() {
            prefetch_at(later.wrapping_add(size_of_val(words) * piece), size_of_val(words));
            // SAFETY: the codes have the `needed` bytes, which end with the last row's last piece.
            let row = |row: usize| unsafe {
                codes.as_ptr().add(row * stride + 16 * piece).cast::<[u8; 16]>().read()
            };
            *words = in_set!(self, transposed(row));
        }
    }

    /// The slice of one word of each row.
    #[inline(always)]
    pub fn slice(self, words: [Words; 2]) -> Slice {
        in_set!(self, slice(words))
    }

    /// Σ x and Σ x·x for each row, whose words are four signed bytes. None is −128.
    #[inline(always)]
    pub fn moments(self, words: &[Words]) -> [[i32; LANES]; 2] {
        in_set!(self, moments(words))
    }

    /// The Walsh-Hadamard transform of a power of two of values, which are first scaled so that no sum overflows.
    #[inline(always)]
    pub fn hadamard(self, values: &mut [f32], scale: f32) {
        debug_assert!(values.len().is_power_of_two());
        if values.len() < 32 {
            plain::hadamard(values, scale)
        } else {
            in_set!(self, hadamard(values, scale))
        }
    }

    /// A bit for each value that is less than `limit`.
    #[inline(always)]
    pub fn below(self, values: &[f32; BLOCK_ROWS], limit: f32) -> u32 {
        in_set!(self, below(values, limit))
    }
}
