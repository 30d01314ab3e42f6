//! The `simt` layer on a GPU: an instruction or intrinsic for each function of `host.rs`, which documents them.

use core::arch::{asm, global_asm, nvptx};
pub use core::f32::math::{mul_add, sqrt};
pub use core::f64::math::sqrt as sqrt_f64;

use super::{Atomic, Space};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap ends the launch with an error.
    unsafe { nvptx::trap() }
}

global_asm!(".extern .shared .align 1024 .b8 block_memory[];");

// As LLVM intrinsics these are `convergent`; inline assembly may be copied into divergent branches.
unsafe extern "unadjusted" {
    #[link_name = "llvm.nvvm.bar.warp.sync"]
    safe fn bar_warp(mask: u32);
    #[link_name = "llvm.nvvm.shfl.sync.idx.i32"]
    safe fn shfl_idx(mask: u32, value: u32, lane: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.shfl.sync.bfly.i32"]
    safe fn shfl_bfly(mask: u32, value: u32, lanes: u32, clamp: u32) -> u32;
    #[link_name = "llvm.nvvm.vote.ballot.sync"]
    safe fn vote_ballot(mask: u32, vote: bool) -> u32;
    #[link_name = "llvm.nvvm.match.any.sync.i32"]
    safe fn match_any_sync(mask: u32, value: u32) -> u32;
    #[link_name = "llvm.nvvm.redux.sync.umin"]
    safe fn redux_min(value: u32, mask: u32) -> u32;
}

/// Wraps an instruction that touches memory or the thread's state.
macro_rules! instruction {
    ($($operands:tt)*) => {
        // SAFETY: the launch vouches for the kernel's addresses; the operands match the instruction.
        unsafe { asm!($($operands)*) }
    };
}

macro_rules! special_register {
    ($($name:ident = $read:ident;)*) => {$(
        pub fn $name() -> u32 {
            // SAFETY: reading a special register has no precondition.
            unsafe { nvptx::$read() as u32 }
        }
    )*};
}

special_register! {
    thread_idx_x = _thread_idx_x;
    block_idx_x = _block_idx_x;
    block_dim_x = _block_dim_x;
    grid_dim_x = _grid_dim_x;
}

pub fn sync_threads() {
    // SAFETY: kernels reach a barrier with their whole block, which the simulator checks.
    unsafe { nvptx::_syncthreads() }
}

pub fn device_fence() {
    instruction!("fence.acq_rel.gpu;", options(nostack));
}

pub fn sync_warp() {
    bar_warp(!0);
}

pub fn shuffle(value: u32, lane: u32) -> u32 {
    shfl_idx(!0, value, lane, 31)
}

pub fn shuffle_xor(value: u32, mask: u32) -> u32 {
    shfl_bfly(!0, value, mask, 31)
}

pub fn ballot(vote: bool) -> u32 {
    vote_ballot(!0, vote)
}

pub fn match_any(value: u32) -> u32 {
    match_any_sync(!0, value)
}

pub fn reduce_min(value: u32) -> u32 {
    redux_min(value, !0)
}

pub fn shared_base() -> u32 {
    let address;
    instruction!("mov.u32 {}, block_memory;", out(reg32) address, options(pure, nomem, nostack));
    address
}

pub fn load(space: Space, address: u64, bytes: usize) -> [u32; 4] {
    let [mut a, mut b, mut c, mut d] = [0; 4];
    macro_rules! from {
        ($ld:literal, $class:ident, $at:expr) => {
            match bytes {
                1 => instruction!(concat!($ld, ".u8 {}, [{}];"), out(reg32) a, in($class) $at, options(pure, readonly, nostack)),
                2 => instruction!(concat!($ld, ".u16 {}, [{}];"), out(reg32) a, in($class) $at, options(pure, readonly, nostack)),
                4 => instruction!(concat!($ld, ".b32 {}, [{}];"), out(reg32) a, in($class) $at, options(pure, readonly, nostack)),
                8 => instruction!(concat!($ld, ".v2.b32 {{{}, {}}}, [{}];"), out(reg32) a, out(reg32) b,
                    in($class) $at, options(pure, readonly, nostack)),
                _ => instruction!(concat!($ld, ".v4.b32 {{{}, {}, {}, {}}}, [{}];"), out(reg32) a, out(reg32) b,
                    out(reg32) c, out(reg32) d, in($class) $at, options(pure, readonly, nostack)),
            }
        };
    }
    match space {
        Space::Global => from!("ld.global", reg64, address),
        Space::ReadOnly => from!("ld.global.nc", reg64, address),
        Space::Shared => from!("ld.shared", reg32, address as u32),
    }
    [a, b, c, d]
}

pub fn acquire(address: u64) -> u32 {
    let value;
    instruction!("ld.acquire.gpu.global.b32 {}, [{}];", out(reg32) value, in(reg64) address, options(nostack));
    value
}

pub fn store(space: Space, address: u64, bytes: usize, [a, b, c, d]: [u32; 4]) {
    macro_rules! to {
        ($st:literal, $class:ident, $at:expr) => {
            match bytes {
                1 => instruction!(concat!($st, ".u8 [{}], {};"), in($class) $at, in(reg32) a, options(nostack)),
                2 => instruction!(concat!($st, ".u16 [{}], {};"), in($class) $at, in(reg32) a, options(nostack)),
                4 => instruction!(concat!($st, ".b32 [{}], {};"), in($class) $at, in(reg32) a, options(nostack)),
                8 => instruction!(concat!($st, ".v2.b32 [{}], {{{}, {}}};"), in($class) $at, in(reg32) a,
                    in(reg32) b, options(nostack)),
                _ => instruction!(concat!($st, ".v4.b32 [{}], {{{}, {}, {}, {}}};"), in($class) $at, in(reg32) a,
                    in(reg32) b, in(reg32) c, in(reg32) d, options(nostack)),
            }
        };
    }
    match space {
        Space::Shared => to!("st.shared", reg32, address as u32),
        _ => to!("st.global", reg64, address),
    }
}

pub fn atomic(space: Space, address: u64, bytes: usize, update: Atomic, value: u64) -> u64 {
    macro_rules! on {
        ($atom:literal, $class:ident, $at:expr, $bits:literal, $register:ident, $word:ty) => {{
            let old: $word;
            macro_rules! apply {
                ($operation:literal) => {
                    instruction!(concat!($atom, $operation, $bits, " {}, [{}], {};"), out($register) old,
                        in($class) $at, in($register) value as $word, options(nostack))
                };
            }
            match update {
                Atomic::Add => apply!(".add.u"),
                Atomic::Min => apply!(".min.u"),
                Atomic::Max => apply!(".max.u"),
                Atomic::Or => apply!(".or.b"),
                Atomic::Exchange => apply!(".exch.b"),
                Atomic::CompareExchange { expected } => instruction!(
                    concat!($atom, ".cas.b", $bits, " {}, [{}], {}, {};"), out($register) old, in($class) $at,
                    in($register) expected as $word, in($register) value as $word, options(nostack)),
            }
            old as u64
        }};
    }
    match (space, bytes) {
        (Space::Shared, 4) => on!("atom.shared", reg32, address as u32, "32", reg32, u32),
        (Space::Shared, _) => on!("atom.shared", reg32, address as u32, "64", reg64, u64),
        (_, 4) => on!("atom.global", reg64, address, "32", reg32, u32),
        _ => on!("atom.global", reg64, address, "64", reg64, u64),
    }
}

pub fn prefetch(address: u64) {
    instruction!("prefetch.global.L2 [{}];", in(reg64) address, options(nostack));
}

pub fn copy_async(to: u32, from: u64) {
    instruction!("cp.async.cg.shared.global [{}], [{}], 16;", in(reg32) to, in(reg64) from, options(nostack));
}

pub fn commit_copies() {
    instruction!("cp.async.commit_group;", options(nostack));
}

pub fn wait_for_copies<const PENDING: usize>() {
    instruction!("cp.async.wait_group {};", const PENDING, options(nostack));
}

// The intrinsics for these two take half vectors and shared-space pointers, which Rust cannot spell. They
// are safe as assembly because kernels call them only in code that the whole warp runs.
pub fn load_matrices(row: u32) -> [u32; 4] {
    let (a, b, c, d);
    instruction!("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{{}, {}, {}, {}}}, [{}];",
        out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) row, options(nostack));
    [a, b, c, d]
}

pub fn multiply(a: [u32; 4], b: [u32; 2], mut sums: [f32; 4]) -> [f32; 4] {
    instruction!(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
        inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
        in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
        options(nomem, nostack));
    sums
}

pub fn multiply_bytes(a: [u32; 4], b: [u32; 2], mut sums: [i32; 4]) -> [i32; 4] {
    instruction!(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
        inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
        in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
        options(nomem, nostack));
    sums
}

pub fn multiply_bits(a: [u32; 4], b: [u32; 2], mut sums: [u32; 4]) -> [u32; 4] {
    instruction!(
        "mma.sync.aligned.m16n8k256.row.col.s32.b1.b1.s32.and.popc {{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
        inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
        in(reg32) a[0], in(reg32) a[1], in(reg32) a[2], in(reg32) a[3], in(reg32) b[0], in(reg32) b[1],
        options(nomem, nostack));
    sums
}

/// An operand's address, 1,024 bytes between groups of eight rows, and the 128-byte swizzle.
fn descriptor(address: u32) -> u64 {
    u64::from(address >> 4 & 0x3fff) | 1 << 16 | 64 << 32 | 1 << 62
}

/// The same without a swizzle, in pieces of 16 bytes: 8 between the two of a row, and 16 between groups of eight rows.
fn plain_descriptor(piece: u32) -> u64 {
    u64::from(piece + (8 << 16)) | 16 << 32
}

/// Defines a `wgmma` of this shape and these types, which ends in these operands.
macro_rules! warpgroup_product {
    ($name:ident, $kind:literal, $last:literal) => {
        warpgroup_product!($name(a: u32), $kind, concat!("{a}, {b}, ", $last), [a = in(reg64) descriptor(a)]);
    };
    ($name:ident(held), $kind:literal $(, $($shape:tt)+)?) => {
        warpgroup_product!($name(a: [u32; 4]), $kind, "{{{a0}, {a1}, {a2}, {a3}}}, {b}, keep, 1, 1, 0",
            [a0 = in(reg32) a[0], a1 = in(reg32) a[1], a2 = in(reg32) a[2], a3 = in(reg32) a[3]] $(, $($shape)+)?);
    };
    ($name:ident($a:ident: $type:ty), $kind:literal, $last:expr, $operands:tt) => {
        warpgroup_product!($name($a: $type), $kind, $last, $operands, descriptor, 64: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15
            16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52
            53 54 55 56 57 58 59 60 61 62 63);
    };
    ($name:ident($a:ident: $type:ty), $kind:literal, $last:expr, [$($operand:tt)*], $describe:ident,
        $sums:literal: $first:literal $($rest:literal)*) => {
        pub fn $name($a: $type, b: u32, sums: &mut [f32; $sums], accumulate: bool) {
            instruction!(
                concat!("{{ .reg .pred keep; setp.ne.b32 keep, {accumulate}, 0; ",
                    "wgmma.mma_async.sync.aligned.", $kind, " {{{", $first, "}", $(", {", $rest, "}",)*
                    "}}, ", $last, "; }}"),
                inout(reg32) sums[$first], $(inout(reg32) sums[$rest],)*
                b = in(reg64) $describe(b), accumulate = in(reg32) u32::from(accumulate), $($operand)*, options(nostack))
        }
    };
}

warpgroup_product!(warpgroup_multiply, "m64n128k16.f32.f16.f16", "keep, 1, 1, 0, 0");
warpgroup_product!(warpgroup_multiply_bytes, "m64n128k32.s32.s8.s8", "keep");
warpgroup_product!(warpgroup_multiply_bits, "m64n128k256.s32.b1.b1.and.popc", "keep");
warpgroup_product!(warpgroup_multiply_held(held), "m64n128k16.f32.f16.f16");
warpgroup_product!(warpgroup_multiply_narrow(held), "m64n64k16.f32.f16.f16", plain_descriptor,
    32: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);

pub fn prepare_signal(signal: u32) {
    instruction!("mbarrier.init.shared::cta.b64 [{}], 1;", in(reg32) signal, options(nostack));
    publish_shared();
}

pub fn copy_bulk(to: u32, from: u64, bytes: u32, signal: u32) {
    instruction!(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [{3}], {2}; \
         cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [{0}], [{1}], {2}, [{3}];",
        in(reg32) to, in(reg64) from, in(reg32) bytes, in(reg32) signal, options(nostack));
}

pub fn wait_for_signal(signal: u32, parity: u32) {
    let mut arrived = 0u32;
    while arrived == 0 {
        instruction!(
            "{{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, [{1}], {2}; selp.b32 {0}, 1, 0, done; }}",
            lateout(reg32) arrived, in(reg32) signal, in(reg32) parity, options(nostack));
    }
}

pub fn publish_shared() {
    instruction!("fence.proxy.async.shared::cta;", options(nostack));
}

/// `COPY` keeps LLVM from merging this with another branch's. ptxas would then add a fence, and print that it did.
pub fn begin_products<const COPY: u32>() {
    instruction!("wgmma.fence.sync.aligned; // {}", const COPY, options(nostack));
}

pub fn commit_products<const COPY: u32>() {
    instruction!("wgmma.commit_group.sync.aligned; // {}", const COPY, options(nostack));
}

pub fn finish_products() {
    instruction!("wgmma.wait_group.sync.aligned 0;", options(nostack));
}

pub fn pin(sum: &mut f32) {
    instruction!("// {}", inout(reg32) * sum, options(nostack));
}

pub fn inverse_sqrt(value: f32) -> f32 {
    let root;
    instruction!("rsqrt.approx.ftz.f32 {}, {};", out(reg32) root, in(reg32) value, options(pure, nomem, nostack));
    root
}

pub fn widen_f16(bits: u16) -> f32 {
    let value;
    instruction!("cvt.f32.f16 {}, {};", out(reg32) value, in(reg16) bits, options(pure, nomem, nostack));
    value
}

pub fn narrow_f16_pair(low: f32, high: f32) -> u32 {
    let pair;
    instruction!("cvt.rn.f16x2.f32 {}, {}, {};", out(reg32) pair, in(reg32) high, in(reg32) low,
        options(pure, nomem, nostack));
    pair
}

pub fn finite_f16_pair(pair: u32) -> u32 {
    let finite;
    instruction!("min.xorsign.abs.f16x2 {}, {}, {};", out(reg32) finite, in(reg32) pair, in(reg32) 0x7bff_7bffu32,
        options(pure, nomem, nostack));
    finite
}

pub fn add_gaps_f16_pair(a: u32, b: u32, sums: u32) -> u32 {
    let total;
    instruction!("{{ .reg .b32 gap; sub.f16x2 gap, {1}, {2}; abs.f16x2 gap, gap; add.f16x2 {0}, {3}, gap; }}",
        lateout(reg32) total, in(reg32) a, in(reg32) b, in(reg32) sums, options(pure, nomem, nostack));
    total
}

pub fn dot_bytes(a: u32, b: u32, mut sum: i32) -> i32 {
    instruction!("dp4a.s32.s32 {0}, {1}, {2}, {0};", inout(reg32) sum, in(reg32) a, in(reg32) b,
        options(pure, nomem, nostack));
    sum
}

pub fn byte_gaps(a: u32, b: u32, mut sum: i32) -> i32 {
    instruction!("vabsdiff4.u32.u32.u32.add {0}, {1}, {2}, {0};", inout(reg32) sum, in(reg32) a, in(reg32) b,
        options(pure, nomem, nostack));
    sum
}
