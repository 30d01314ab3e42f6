//! What each loop computes, for any processor.

use super::{BLOCK_ROWS, Isa, LANES, Set, Slice, SliceTables, Words};

pub(super) fn run<R>(work: impl FnOnce(Isa) -> R) -> R {
    work(Isa(Set::Plain))
}

#[inline]
pub(super) fn squared_gaps(query: &[i16], row: &[i8]) -> u32 {
    let gaps = query.iter().zip(row).map(|(&q, &x)| i32::from(q) - i32::from(x));
    gaps.fold(0, |sum, gap| sum.wrapping_add((gap * gap) as u32))
}

#[inline]
pub(super) fn products(query: &[i16], row: &[i8]) -> [i32; 2] {
    let pairs = query.iter().zip(row).map(|(&q, &x)| (i32::from(q), i32::from(x)));
    pairs.fold([0, 0], |[qx, xx], (q, x)| [qx.wrapping_add(q * x), xx.wrapping_add(x * x)])
}

pub(super) fn look_up(tables: &[SliceTables], slices: &[Slice]) -> [u16; BLOCK_ROWS] {
    std::array::from_fn(|row| {
        let ([half, lane], mut sum) = (Slice::place(row), 0u16);
        for (SliceTables { low, high }, slice) in tables.iter().zip(slices) {
            for (place, bytes) in slice.0[half].iter().enumerate() {
                let byte = usize::from(bytes[lane]);
                sum = sum.wrapping_add(u16::from(low[place][byte & 15]) + u16::from(high[place][byte >> 4]));
            }
        }
        sum
    })
}

#[inline]
pub(super) fn below(values: &[f32; BLOCK_ROWS], limit: f32) -> u32 {
    values.iter().rfold(0, |bits, &value| bits << 1 | u32::from(value < limit))
}

pub(super) fn signs(from: &[[i16; 32]], to: &[[i16; 32]], bits: &mut [u32]) -> [i32; 2] {
    let mut sums = [0; 2];
    for ((from, to), bits) in from.iter().zip(to).zip(bits) {
        *bits = 0;
        for (bit, (&from, &to)) in from.iter().zip(to).enumerate() {
            let sign = if to >= from { 1 } else { -1 };
            *bits |= u32::from(to >= from) << bit;
            sums = [sums[0] + sign * i32::from(to - from), sums[1] + sign * i32::from(from)];
        }
    }
    sums
}

#[inline]
pub(super) fn transposed(row: impl Fn(usize) -> [u8; 16]) -> [Words; 4] {
    let rows: [[u32; 4]; LANES] = std::array::from_fn(|number| bytemuck::cast(row(number)));
    std::array::from_fn(|word| Words(rows.map(|row| row[word])))
}

pub(super) fn slice(words: [Words; 2]) -> Slice {
    let mut slice: Slice = bytemuck::Zeroable::zeroed();
    words
        .iter()
        .flat_map(|words| words.0)
        .enumerate()
        .for_each(|(row, word)| slice.put(row, word.to_ne_bytes()));
    slice
}

pub(super) fn moments(words: &[Words]) -> [[i32; LANES]; 2] {
    let bytes = |row: usize| words.iter().flat_map(move |words| words.0[row].to_ne_bytes());
    [1, 2]
        .map(|power| std::array::from_fn(|row| bytes(row).map(|byte| i32::from(byte as i8).pow(power)).sum()))
}

pub(super) fn hadamard(values: &mut [f32], scale: f32) {
    values.iter_mut().for_each(|value| *value *= scale);
    later_stages(values, 1);
}

/// The stages of a Walsh-Hadamard transform that join values which are at least `gap` apart, the nearest first.
#[inline(always)]
pub(super) fn later_stages(values: &mut [f32], mut gap: usize) {
    let join = |a: f32, b: f32| (a + b, a - b);
    // Two stages at a time read and write the values half as often.
    while 4 * gap <= values.len() {
        for run in values.chunks_exact_mut(4 * gap) {
            let (first, second) = run.split_at_mut(2 * gap);
            let ((a, b), (c, d)) = (first.split_at_mut(gap), second.split_at_mut(gap));
            for ((a, b), (c, d)) in a.iter_mut().zip(b).zip(c.iter_mut().zip(d)) {
                let (early, late) = (join(*a, *b), join(*c, *d));
                ((*a, *c), (*b, *d)) = (join(early.0, late.0), join(early.1, late.1));
            }
        }
        gap *= 4;
    }
    if gap < values.len() {
        let (first, second) = values.split_at_mut(gap);
        first.iter_mut().zip(second).for_each(|(a, b)| (*a, *b) = join(*a, *b));
    }
}
