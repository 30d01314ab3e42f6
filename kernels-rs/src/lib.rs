//! warpnear's device code. It is compiled twice: to PTX by `cargo xtask build-kernels`, and for the host,
//! where it supplies each kernel's job type and, to the simulator, its body.
//!
//! This crate is shared by warpnear's own crates and has no stable API. Its memory accesses are unchecked
//! on a GPU: the `unsafe` call that launches a kernel answers for them.
#![cfg_attr(target_arch = "nvptx64", no_std)]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(
        abi_ptx,
        abi_unadjusted,
        asm_experimental_arch,
        core_float_math,
        link_llvm_intrinsics,
        stdarch_nvptx
    ),
    allow(internal_features)
)]
#![doc(hidden)]
// A job's fields are documented where their names do not say enough.
#![allow(missing_docs)]
// Register arrays must be indexed by constants, which counted loops make plain.
#![allow(clippy::needless_range_loop)]

#[cfg(feature = "cagra")]
pub mod cagra;
#[cfg(feature = "ivf")]
pub mod ivf;
pub mod kernel;
#[cfg(feature = "nndescent")]
pub mod nndescent;
#[cfg(feature = "quant")]
pub mod quant;
#[cfg(feature = "refine")]
pub mod refine;
#[cfg(feature = "search")]
pub mod search;
pub mod simt;
