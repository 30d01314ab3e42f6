//! The loops in NEON.

use std::arch::aarch64::*;

use bytemuck::cast;

use super::{BLOCK_ROWS, Isa, LANES, Set, Slice, SliceTables, Words};

#[target_feature(enable = "neon")]
pub(super) fn run<R>(work: impl FnOnce(Isa) -> R) -> R {
    work(Isa(Set::Neon))
}

/// Adds the products of eight pairs.
#[inline]
#[target_feature(enable = "neon")]
fn add_products(sums: &mut [int32x4_t; 2], a: int16x8_t, b: int16x8_t) {
    *sums = [vmlal_s16(sums[0], vget_low_s16(a), vget_low_s16(b)), vmlal_high_s16(sums[1], a, b)];
}

#[inline]
#[target_feature(enable = "neon")]
fn total([[a, b], [c, d]]: [[int32x4_t; 2]; 2]) -> i32 {
    vaddvq_s32(vaddq_s32(vaddq_s32(a, b), vaddq_s32(c, d)))
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn squared_gaps(query: &[i16], row: &[i8]) -> u32 {
    let mut sums = [[vdupq_n_s32(0); 2]; 2];
    for (&q, &x) in query.as_chunks::<16>().0.iter().zip(row.as_chunks::<16>().0) {
        let (q, x): ([int16x8_t; 2], int8x16_t) = (cast(q), cast(x));
        for (sums, gaps) in sums.iter_mut().zip([vsubw_s8(q[0], vget_low_s8(x)), vsubw_high_s8(q[1], x)]) {
            add_products(sums, gaps, gaps);
        }
    }
    total(sums) as u32
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn products(query: &[i16], row: &[i8]) -> [i32; 2] {
    let [mut qx, mut xx] = [[[vdupq_n_s32(0); 2]; 2]; 2];
    for (&q, &x) in query.as_chunks::<16>().0.iter().zip(row.as_chunks::<16>().0) {
        let (q, x): ([int16x8_t; 2], int8x16_t) = (cast(q), cast(x));
        for (half, x) in [vmovl_s8(vget_low_s8(x)), vmovl_high_s8(x)].into_iter().enumerate() {
            add_products(&mut qx[half], q[half], x);
            add_products(&mut xx[half], x, x);
        }
    }
    [total(qx), total(xx)]
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn look_up(tables: &[SliceTables], slices: &[Slice]) -> [u16; BLOCK_ROWS] {
    let mut sums = [[vdupq_n_u16(0); 2]; 2];
    for (&tables, &slice) in tables.iter().zip(slices) {
        let ([low, high], halves): ([[uint8x16_t; 4]; 2], [[uint8x16_t; 4]; 2]) = (cast(tables), cast(slice));
        for place in 0..4 {
            for half in 0..2 {
                let (bytes, [whole, upper]) = (halves[half][place], sums[half]);
                let entries = vreinterpretq_u16_u8(vaddq_u8(
                    vqtbl1q_u8(low[place], vandq_u8(bytes, vdupq_n_u8(15))),
                    vqtbl1q_u8(high[place], vshrq_n_u8::<4>(bytes)),
                ));
                sums[half] = [vaddq_u16(whole, entries), vsraq_n_u16::<8>(upper, entries)];
            }
        }
    }
    let [[a, b], [c, d]] = sums;
    cast([vsubq_u16(a, vshlq_n_u16::<8>(b)), b, vsubq_u16(c, vshlq_n_u16::<8>(d)), d])
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn below(values: &[f32; BLOCK_ROWS], limit: f32) -> u32 {
    let (mut bits, mut weights) = (vdupq_n_u32(0), cast([1u32, 2, 4, 8]));
    for values in cast::<_, [float32x4_t; 8]>(*values) {
        bits = vorrq_u32(bits, vandq_u32(vcltq_f32(values, vdupq_n_f32(limit)), weights));
        weights = vshlq_n_u32::<4>(weights);
    }
    vaddvq_u32(bits)
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn signs(from: &[[i16; 32]], to: &[[i16; 32]], bits: &mut [u32]) -> [i32; 2] {
    let (mut sums, weights) = ([vdupq_n_s32(0); 2], cast([1u16, 2, 4, 8, 16, 32, 64, 128]));
    for ((&from, &to), bits) in from.iter().zip(to).zip(bits) {
        let (from, to, mut bytes): ([int16x8_t; 4], [int16x8_t; 4], _) = (cast(from), cast(to), [0; 4]);
        for part in 0..4 {
            let rises = vcgeq_s16(to[part], from[part]);
            sums[0] = vpadalq_s16(sums[0], vabdq_s16(to[part], from[part]));
            sums[1] = vpadalq_s16(sums[1], vbslq_s16(rises, from[part], vnegq_s16(from[part])));
            bytes[part] = vaddvq_u16(vandq_u16(rises, weights)) as u8;
        }
        *bits = u32::from_le_bytes(bytes);
    }
    [vaddvq_s32(sums[0]), vaddvq_s32(sums[1])]
}

#[inline]
#[target_feature(enable = "neon")]
#[allow(clippy::needless_range_loop)] // `part` is the second index
pub(super) fn transposed(row: impl Fn(usize) -> [u8; 16]) -> [Words; 4] {
    let mut words = [[vdupq_n_u32(0); 4]; 4];
    for part in 0..4 {
        let own = |number: usize| cast(row(4 * part + number));
        let (even, odd) = (vzipq_u32(own(0), own(2)), vzipq_u32(own(1), own(3)));
        let (early, late) = (vzipq_u32(even.0, odd.0), vzipq_u32(even.1, odd.1));
        (words[0][part], words[1][part], words[2][part], words[3][part]) = (early.0, early.1, late.0, late.1);
    }
    cast(words)
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn slice(words: [Words; 2]) -> Slice {
    let starts: uint8x16_t = cast([0u8, 32, 4, 36, 8, 40, 12, 44, 16, 48, 20, 52, 24, 56, 28, 60]);
    let mut halves: [[uint8x16_t; 4]; 2] = cast(words);
    for half in &mut halves {
        let bytes = uint8x16x4_t(half[0], half[1], half[2], half[3]);
        for (place, to) in half.iter_mut().enumerate() {
            *to = vqtbl4q_u8(bytes, vaddq_u8(starts, vdupq_n_u8(place as u8)));
        }
    }
    cast(halves)
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn moments(words: &[Words]) -> [[i32; LANES]; 2] {
    let [mut sums, mut squares] = [[vdupq_n_s32(0); 4]; 2];
    for &words in words {
        for (part, bytes) in cast::<_, [int8x16_t; 4]>(words).into_iter().enumerate() {
            let low = vget_low_s8(bytes);
            sums[part] = vpadalq_s16(sums[part], vpaddlq_s8(bytes));
            squares[part] =
                vpadalq_s16(squares[part], vpaddq_s16(vmull_s8(low, low), vmull_high_s8(bytes, bytes)));
        }
    }
    cast([sums, squares])
}

#[inline]
#[target_feature(enable = "neon")]
pub(super) fn hadamard(values: &mut [f32], scale: f32) {
    // A product with 1 or −1 is exact, so each stage rounds as a sum or a difference does.
    let signs: [float32x4_t; 2] = cast([1f32, -1.0, 1.0, -1.0, 1.0, 1.0, -1.0, -1.0]);
    let join = |a, b| [vaddq_f32(a, b), vsubq_f32(a, b)];
    for run in values.as_chunks_mut::<16>().0 {
        let mut own: [float32x4_t; 4] = cast(*run);
        for four in &mut own {
            *four = vmulq_n_f32(*four, scale);
            *four = vfmaq_f32(vrev64q_f32(*four), *four, signs[0]);
            *four = vfmaq_f32(vextq_f32::<2>(*four, *four), *four, signs[1]);
        }
        let ([a, b], [c, d]) = (join(own[0], own[1]), join(own[2], own[3]));
        let ([a, c], [b, d]) = (join(a, c), join(b, d));
        *run = cast([a, b, c, d]);
    }
    super::plain::later_stages(values, 16);
}
