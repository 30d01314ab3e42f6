//! Asynchronous copies and tensor-core instructions. The layouts are those of the PTX ISA.

use super::{Global, Shared, raw};

/// Starts a copy of 16 bytes (`cp.async`).
pub fn copy_async(to: Shared<[u32; 4]>, from: Global<[u32; 4]>) {
    raw::copy_async(to.address(), from.address());
}

/// Closes the group of this thread's copies that were started since the last call.
pub fn commit_copies() {
    raw::commit_copies();
}

/// Waits until at most `PENDING` of this thread's groups are unfinished.
pub fn wait_for_copies<const PENDING: usize>() {
    raw::wait_for_copies::<PENDING>();
}

/// Loads four 8×8 matrices of halves (`ldmatrix.x4`). Lane `8 * m + r` names row `r` of matrix `m`; lane `l`
/// receives, from each matrix, halves `2 * (l % 4)` and the next of row `l / 4`.
pub fn load_matrices(row: Shared<[u32; 4]>) -> [u32; 4] {
    raw::load_matrices(row.address())
}

/// `sums + a × bᵀ` for a 16×16 `a` and an 8×16 `b` of halves (`mma.m16n8k16`), by a whole warp.
pub fn multiply(a: [u32; 4], b: [u32; 2], sums: [f32; 4]) -> [f32; 4] {
    raw::multiply(a, b, sums)
}

/// The same for 16×32 and 8×32 signed bytes, two in the place of each half (`mma.m16n8k32`).
pub fn multiply_bytes(a: [u32; 4], b: [u32; 2], sums: [i32; 4]) -> [i32; 4] {
    raw::multiply_bytes(a, b, sums)
}

/// The same for 16×256 and 8×256 bits, whose products are the counts of bits set in both (`mma.m16n8k256.and.popc`).
/// The sums are the bits of i32s.
pub fn multiply_bits(a: [u32; 4], b: [u32; 2], sums: [f32; 4]) -> [f32; 4] {
    raw::multiply_bits(a, b, sums.map(f32::to_bits)).map(f32::from_bits)
}

/// Hopper's copies of many pieces by one thread (`cp.async.bulk`). That thread owns the `signal`, which serves one
/// copy at a time.
pub mod bulk {
    use super::{Global, Shared, raw};

    pub fn prepare(signal: Shared<u64>) {
        raw::prepare_signal(signal.address());
    }

    pub fn copy(to: Shared<[u32; 4]>, from: Global<[u32; 4]>, pieces: u32, signal: Shared<u64>) {
        raw::copy_bulk(to.address(), from.address(), 16 * pieces, signal.address());
    }

    /// Waits for the signal's last copy, which had `earlier` ones before it. Products may read it after a barrier.
    pub fn wait(signal: Shared<u64>, earlier: u32) {
        raw::wait_for_signal(signal.address(), earlier % 2);
    }
}

/// Hopper's asynchronous products, each by four warps together (`wgmma`).
pub mod warpgroup {
    pub use super::raw::{begin_products, commit_products, finish_products, publish_shared};
    use super::{Shared, raw};

    /// Starts `sums = a × bᵀ`, or `sums += a × bᵀ`, for 64×16 and 128×16 halves.
    ///
    /// Both are 32-byte columns of tiles with 128-byte rows, aligned to 1,024 bytes, in which 16-byte piece
    /// `p` of row `r` is stored at piece `p ^ (r % 8)`. `a` and `b` are the unswizzled addresses in row 0.
    /// In warp `w` of the four, lane `l` holds in `sums[4 * j + 2 * h + e]` the product of
    /// row `16 * w + 8 * h + l / 4` of `a` and row `8 * j + 2 * (l % 4) + e` of `b`.
    pub fn multiply(a: Shared<u8>, b: Shared<u8>, sums: &mut [f32; 64], accumulate: bool) {
        raw::warpgroup_multiply(a.address(), b.address(), sums, accumulate);
    }

    /// The same with `a` in registers: each warp's 16 rows as for [`multiply`](super::multiply).
    pub fn multiply_held(a: [u32; 4], b: Shared<u8>, sums: &mut [f32; 64], accumulate: bool) {
        raw::warpgroup_multiply_held(a, b.address(), sums, accumulate);
    }

    /// The same for a `run` of 16 columns of 64 rows, where run 0 starts the sums afresh. A run is 128 pieces
    /// without a swizzle, in which piece `p` of row `r` is at `r / 8 * 16 + p * 8 + r % 8`.
    pub fn multiply_narrow(a: [u32; 4], b: Shared<u8>, run: u32, sums: &mut [f32; 32]) {
        raw::warpgroup_multiply_narrow(a, b.address() / 16 + 128 * run, sums, run > 0);
    }

    /// Like [`multiply`], for 64×32 and 128×32 signed bytes. The sums are the bits of i32s.
    pub fn multiply_bytes(a: Shared<u8>, b: Shared<u8>, sums: &mut [f32; 64], accumulate: bool) {
        raw::warpgroup_multiply_bytes(a.address(), b.address(), sums, accumulate);
    }

    /// The same for 64×256 and 128×256 bits, as in [`multiply_bits`](super::multiply_bits).
    pub fn multiply_bits(a: Shared<u8>, b: Shared<u8>, sums: &mut [f32; 64], accumulate: bool) {
        raw::warpgroup_multiply_bits(a.address(), b.address(), sums, accumulate);
    }

    /// Keeps the compiler from touching `sums` before [`finish_products`] has returned.
    pub fn pin<const SUMS: usize>(sums: &mut [f32; SUMS]) {
        for sum in sums {
            raw::pin(sum);
        }
    }
}
