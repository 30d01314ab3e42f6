//! The matrix instructions, each done once for a whole warp. The layouts are those of the PTX ISA.

use crate::races::{Access, Actor};
use crate::shared::SharedMemory;
use crate::{Checked, LANES};

/// Sixteen halves, in pairs: one row of either operand.
type Row = [u32; 8];

/// The products of a warp's 16 rows of `a` with up to 128 rows of `b`, indexed by `b`'s row first.
pub struct Products([[f32; 16]; 128]);

/// The operands of an `mma`, from the registers of each lane.
pub fn fragment_rows(registers: &[[u32; 6]; LANES]) -> ([Row; 16], [Row; 8]) {
    let (mut a, mut b) = ([Row::default(); 16], [Row::default(); 8]);
    for (lane, &held) in registers.iter().enumerate() {
        let (row, pair) = (lane / 4, lane % 4);
        [a[row][pair], a[row + 8][pair], a[row][pair + 4], a[row + 8][pair + 4]] =
            [held[0], held[1], held[2], held[3]];
        [b[row][pair], b[row][pair + 4]] = [held[4], held[5]];
    }
    (a, b)
}

/// An operand of a `wgmma` that is in shared memory, from its row `first` on.
pub fn tile_rows<const ROWS: usize>(
    shared: &mut SharedMemory,
    warp: usize,
    address: u32,
    first: usize,
) -> Checked<[Row; ROWS]> {
    if !address.is_multiple_of(32) || address % 1024 >= 128 {
        return Err(
            format!("shared address {address:#x} is misaligned: not a column of a tile's first row").into()
        );
    }
    // The 128-byte swizzle flips address bits 4 to 6 by bits 7 to 9.
    shared_rows(shared, warp, |row, piece| {
        let address = u64::from(address) + (first as u64 + row) * 128 + piece * 16;
        address ^ (address >> 3 & 0x70)
    })
}

/// An operand of 64 rows without a swizzle, from its `first` piece of 16 bytes on.
pub fn narrow_rows(shared: &mut SharedMemory, warp: usize, first: u32) -> Checked<[Row; 64]> {
    shared_rows(shared, warp, |row, piece| 16 * (u64::from(first) + row / 8 * 16 + piece * 8 + row % 8))
}

impl Products {
    pub fn new() -> Self {
        Self([[0.0; 16]; 128])
    }

    /// The products that `lane` holds of rows `8 * group..` of `b`.
    pub fn fragment(&self, lane: usize, group: usize) -> [f32; 4] {
        std::array::from_fn(|index| {
            self.0[8 * group + 2 * (lane % 4) + index % 2][lane / 4 + 8 * (index / 2)]
        })
    }

    /// `mma.m16n8k16`, given each lane's four registers of `a` and then two of `b`.
    pub fn multiply_fragments(&mut self, registers: &[[u32; 6]; LANES]) {
        let (a, b) = fragment_rows(registers);
        self.multiply(&a, &b);
    }

    /// `mma.m16n8k32` of signed bytes.
    pub fn multiply_byte_fragments(&mut self, registers: &[[u32; 6]; LANES]) {
        let (a, b) = fragment_rows(registers);
        self.multiply_bytes(&a, &b);
    }

    /// `mma.m16n8k256.and.popc`.
    pub fn multiply_bit_fragments(&mut self, registers: &[[u32; 6]; LANES]) {
        let (a, b) = fragment_rows(registers);
        self.count_common_bits(&a, &b);
    }

    /// An f32 holds each of these products exactly.
    pub fn multiply_bytes(&mut self, a: &[Row; 16], b: &[Row]) {
        let (a, b): (&[[i8; 32]; 16], &[[i8; 32]]) = (bytemuck::cast_ref(a), bytemuck::cast_slice(b));
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (products, b) in self.0.iter_mut().zip(b) {
                    for (product, a) in products.iter_mut().zip(a) {
                        *product =
                            a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b)).sum::<i32>() as f32;
                    }
                }
            },
        );
    }

    pub fn count_common_bits(&mut self, a: &[Row; 16], b: &[Row]) {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                for (products, b) in self.0.iter_mut().zip(b) {
                    for (product, a) in products.iter_mut().zip(a) {
                        *product = a.iter().zip(b).map(|(a, b)| (a & b).count_ones()).sum::<u32>() as f32;
                    }
                }
            },
        );
    }

    pub fn multiply<const ROWS: usize>(&mut self, a: &[Row; 16], b: &[Row; ROWS]) {
        let a: &[[u16; 16]; 16] = bytemuck::cast_ref(a);
        let a_columns: [[u16; 16]; 16] =
            std::array::from_fn(|column| std::array::from_fn(|row| a[row][column]));
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || {
                let (a_columns, b) =
                    (widen::<16>(a_columns.as_flattened()), widen::<ROWS>(bytemuck::cast_slice(b)));
                for (products, b_row) in self.0.iter_mut().zip(&b) {
                    let mut sums = [0.0; 16];
                    for (a_column, factor) in a_columns.iter().zip(b_row) {
                        for (sum, value) in sums.iter_mut().zip(a_column) {
                            *sum += value * factor;
                        }
                    }
                    *products = sums;
                }
            },
        );
    }
}

/// Without branches or calls, unlike `half`'s conversion, so that the loop is vectorised.
#[inline(always)]
fn widen<const ROWS: usize>(halves: &[u16]) -> [[f32; 16]; ROWS] {
    let mut values = [[0.0; 16]; ROWS];
    for (value, &half) in values.as_flattened_mut().iter_mut().zip(halves) {
        let (sign, rest) = (u32::from(half & 0x8000) << 16, u32::from(half & 0x7fff));
        let subnormal = (rest as i32 as f32 / (1 << 24) as f32).to_bits();
        let rebased = (rest << 13) + (if rest < 0x7c00 { 127 - 15 } else { 255 - 31 } << 23);
        *value = f32::from_bits(sign | if rest < 0x400 { subnormal } else { rebased });
    }
    values
}

/// `address` is that of a row's first or second piece.
fn shared_rows<const ROWS: usize>(
    shared: &mut SharedMemory,
    warp: usize,
    address: impl Fn(u64, u64) -> u64,
) -> Checked<[Row; ROWS]> {
    let mut rows = [Row::default(); ROWS];
    for (index, piece) in (0..).zip(rows.as_flattened_mut().as_chunks_mut::<4>().0) {
        *piece = bytemuck::cast(shared.load::<16>(
            address(index / 2, index % 2),
            Access::Load,
            Actor::warp(warp),
        )?);
    }
    Ok(rows)
}

/// The registers that `ldmatrix.x4` gives `lane`, out of the row that each lane named.
pub fn matrix_fragment(rows: &[[u32; 4]; LANES], lane: usize) -> [u32; 4] {
    std::array::from_fn(|matrix| rows[8 * matrix + lane / 4][lane % 4])
}

#[test]
fn every_half_widens_exactly() {
    for bits in 0..=u16::MAX {
        let (ours, theirs) = (widen::<1>(&[bits])[0][0], half::f16::from_bits(bits).to_f32());
        assert!(ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan()), "{bits:#x}");
    }
}
