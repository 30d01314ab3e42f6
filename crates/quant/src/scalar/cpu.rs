//! The scalar codecs on the CPU: plain loops, which are vectorised for the instructions found at run time.

use half::slice::HalfFloatSliceExt;
use warpnear_kernels::quant::codecs::Layout;
use warpnear_kernels::quant::codecs::scalar::{level, lost_parts, narrow_bf16, overshoot};
use warpnear_kernels::simt::math::widen_bf16;
use warpnear_search::internal::cpu::simd::{dot, is_finite, vectorized};
use warpnear_tensor::f16;

use super::Scalar;
use crate::packing::{Unpacker, pack};

pub(super) fn encode(scalar: &Scalar, rows: &[f32], codes: &mut [u8], stride: usize) {
    let ([starts, widths, ..], bits) = (scalar.tables(), scalar.codec.bits());
    let code_bytes = scalar.codec.code_bytes(scalar.dim);
    let (mut levels, mut halves) = (vec![0u8; scalar.dim], vec![f16::ZERO; scalar.dim]);
    vectorized(
        #[inline(always)]
        || {
            for (row, code) in rows.chunks(scalar.dim).zip(codes.chunks_mut(stride)) {
                let code = &mut code[..code_bytes];
                match scalar.layout {
                    Layout::F32 => code.copy_from_slice(bytemuck::cast_slice(row)),
                    Layout::F16 => {
                        halves.convert_from_f32_slice(row);
                        code.copy_from_slice(bytemuck::cast_slice(&halves));
                    }
                    Layout::Bf16 => {
                        for (bytes, &value) in code.as_chunks_mut().0.iter_mut().zip(row) {
                            *bytes = narrow_bf16(value).to_le_bytes();
                        }
                    }
                    _ => {
                        for (((to, &value), &start), &width) in
                            levels.iter_mut().zip(row).zip(starts).zip(widths)
                        {
                            *to = level(value, start, width, scalar.scale) as u8;
                        }
                        pack(&levels, bits, code);
                    }
                }
            }
        },
    );
}

pub(super) fn lost(scalar: &Scalar, rows: &[f32]) -> u64 {
    let ([starts, widths, ..], mut overshoots) = (scalar.tables(), vec![0.0; scalar.dim]);
    let lost = |row: &[f32]| {
        vectorized(
            #[inline(always)]
            || {
                for (((to, &value), &start), &width) in overshoots.iter_mut().zip(row).zip(starts).zip(widths)
                {
                    *to = scalar.overshoot_weight * overshoot(value, start, width);
                }
            },
        );
        Some(lost_parts(dot(&overshoots, &overshoots))).filter(|&parts| parts > 0 && is_finite(row))
    };
    rows.chunks(scalar.dim).filter_map(lost).map(u64::from).sum()
}

pub(super) fn decode(scalar: &Scalar, codes: &[u8], stride: usize, rows: &mut [f32]) {
    let [.., bases, steps] = scalar.tables();
    let code_bytes = scalar.codec.code_bytes(scalar.dim);
    let mut unpacker = Unpacker::new(scalar.dim, scalar.codec.bits());
    vectorized(
        #[inline(always)]
        || {
            for (index, row) in rows.chunks_mut(scalar.dim).enumerate() {
                let code = &codes[index * stride..];
                match scalar.layout {
                    Layout::F32 => bytemuck::cast_slice_mut(row).copy_from_slice(&code[..code_bytes]),
                    Layout::F16 => match bytemuck::try_cast_slice::<_, f16>(&code[..code_bytes]) {
                        Ok(halves) => halves.convert_to_f32_slice(row),
                        Err(_) => widen_pairs(code, row, |bits| f16::from_bits(bits).to_f32()),
                    },
                    Layout::Bf16 => widen_pairs(code, row, widen_bf16),
                    _ => {
                        let levels = unpacker.unpack(code);
                        for (((value, &level), base), step) in
                            row.iter_mut().zip(levels).zip(bases).zip(steps)
                        {
                            *value = f32::from(level).mul_add(*step, *base);
                        }
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn widen_pairs(code: &[u8], row: &mut [f32], widen: impl Fn(u16) -> f32) {
    for (value, &bytes) in row.iter_mut().zip(code.as_chunks().0) {
        *value = widen(u16::from_le_bytes(bytes));
    }
}
