//! A thread's rows of bytes, in the form that its instructions take.

use bytemuck::cast_slice_mut;
use warpnear_search::internal::cpu::simd;

use crate::cpu::products::BLOCK;

/// What the widest register holds.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Piece([u8; 64]);

/// Rows that are padded with zeros. AVX2 multiplies 16-bit numbers; all else takes bytes that are raised by 128.
pub(in crate::cpu) struct ByteLines {
    pieces: Vec<Piece>,
    /// The sum of each line's values, where raised bytes are multiplied.
    totals: Vec<i32>,
    stride: usize,
    is_l1: bool,
    is_wide: bool,
}

impl ByteLines {
    /// The processor must have AVX2, and for `is_wide` AVX-512 VNNI.
    pub(super) fn new([count, dim]: [usize; 2], is_l1: bool, is_wide: bool) -> Self {
        let stride = (dim * if is_l1 || is_wide { 1 } else { 2 }).div_ceil(size_of::<Piece>());
        Self { pieces: vec![Piece([0; 64]); count * stride], totals: vec![0; count], stride, is_l1, is_wide }
    }

    /// Puts a row of signed bytes on a line.
    pub fn set(&mut self, line: usize, row: &[u8]) {
        let (pieces, total) = (&mut self.pieces[line * self.stride..][..self.stride], &mut self.totals[line]);
        let (is_l1, is_wide) = (self.is_l1, self.is_wide);
        simd::vectorized(
            #[inline(always)]
            || {
                if is_l1 || is_wide {
                    cast_slice_mut(pieces)
                        .iter_mut()
                        .zip(row)
                        .for_each(|(to, byte): (&mut u8, _)| *to = byte ^ 0x80);
                } else {
                    cast_slice_mut(pieces)
                        .iter_mut()
                        .zip(row)
                        .for_each(|(to, &byte): (&mut i16, _)| *to = (byte as i8).into());
                }
                if is_wide && !is_l1 {
                    *total = row.iter().fold(0, |sum: i32, &byte| sum.wrapping_add((byte as i8).into()));
                }
            },
        );
    }

    /// The sums of the [`BLOCK`] lines from `active` with those from `others`: distances under `l1`, else products.
    #[inline(always)]
    pub fn compare(&self, active: usize, others: usize) -> [[f32; BLOCK]; BLOCK] {
        let totals: [i32; BLOCK] = std::array::from_fn(|line| self.totals[others + line]);
        let [active, others] =
            [active, others].map(|first| &self.pieces[first * self.stride..][..BLOCK * self.stride]);
        cfg_select! {
            // SAFETY: lines are made only for instructions that the processor has.
            target_arch = "x86_64" => unsafe {
                use bytemuck::cast_slice as registers;

                use super::x86::{narrow, wide};
                match (self.is_wide, self.is_l1) {
                    (true, true) => wide::<true>(registers(active), registers(others), totals),
                    (true, false) => wide::<false>(registers(active), registers(others), totals),
                    (false, true) => narrow::<true>(registers(active), registers(others)),
                    (false, false) => narrow::<false>(registers(active), registers(others)),
                }
            },
            _ => unreachable!("no instructions for {} pieces", active.len() + others.len() + totals.len()),
        }
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use warpnear_kernels::nndescent::rules::hash;

    use super::super::{Compact, x86};
    use super::*;

    #[test]
    fn each_set_of_instructions_gives_the_plain_sums() {
        let widths = [(false, Compact::is_possible()), (true, x86::has_wide())];
        for (is_wide, _) in widths.into_iter().filter(|&(_, is_present)| is_present) {
            for (is_l1, dim) in
                [1, 31, 64, 65, 784, 65_536].into_iter().flat_map(|dim| [(false, dim), (true, dim)])
            {
                let value = |line: usize, at: usize| match line % BLOCK {
                    0 => i8::MIN,
                    1 => i8::MAX,
                    _ => hash(at as u32, line as u32) as i8,
                };
                let mut lines = ByteLines::new([2 * BLOCK, dim], is_l1, is_wide);
                for line in 0..2 * BLOCK {
                    lines.set(line, &Vec::from_iter((0..dim).map(|at| value(line, at) as u8)));
                }
                let plain = |a: usize, b: usize| {
                    let pairs = (0..dim).map(|at| (i64::from(value(a, at)), i64::from(value(b, at))));
                    pairs.map(|(a, b)| if is_l1 { (a - b).abs() } else { a * b }).sum::<i64>() as f32
                };
                let expected = std::array::from_fn(|a| std::array::from_fn(|b| plain(a, BLOCK + b)));
                assert_eq!(lines.compare(0, BLOCK), expected, "wide {is_wide}, l1 {is_l1}, dimension {dim}");
            }
        }
    }
}
