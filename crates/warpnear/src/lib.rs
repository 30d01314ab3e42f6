//! Nearest-neighbour search on GPU and CPU, with its kernels written in Rust.
//!
//! ```
//! use warpnear::{Device, MatrixView, ivf};
//!
//! let rows = MatrixView::from_slice(&[0.0f32, 0.0, 3.0, 4.0, 1.0, 1.0, 9.0, 9.0], [4, 2])?;
//! let index = ivf::Index::build(&Device::auto(), rows, &ivf::IndexParams::new())?;
//! let query = MatrixView::from_slice(&[3.0f32, 3.0], [1, 2])?;
//! assert_eq!(index.search(query, 2, &ivf::SearchParams::new())?.ids.to_vec()?, [1, 2]);
//! # Ok::<(), warpnear::Error>(())
//! ```
//!
//! A call runs on the [`Device`] that it is given, or on that of its index. It borrows its input from any device,
//! as a [`Matrix`] or a [`MatrixView`], and has finished when it returns. Options are in a `…Params` builder whose
//! `new` gives the defaults. A search returns [`Neighbors`], and its `…_into` form writes into your own memory.
//!
//! Every kind of index is an [`Index`], and [`load`] reads a file of any kind. A [`Cancellation`] ends long calls.
//!
//! [`exact`] search is always there. Each module below is a feature of its name, on by default, and also a crate
//! of its own, such as `warpnear-ivf`.
//!
//! | Module | For |
//! |---|---|
//! | `collection` | Rows with keys and attributes, in an index that is chosen for you |
//! | `flat` | An index for exact search |
//! | `ivf` | Inverted-file indexes, flat or compressed: quick to build and to change |
//! | `cagra` | Graph indexes: the quickest search at high recall |
//! | `nndescent` | The k-nearest-neighbour graph of a data set |
//! | `refine` | Exact re-ranking of candidates |
//! | `quant` | k-means, and scalar and product quantizers |
//! | `io` | Files of vectors, ids and results |
//! | `faiss` | Faiss index files, in and out |
//!
//! The default feature `cuda` uses NVIDIA cards wherever the program finds their driver, and needs nothing to build.
//! `serde` serialises parameters. `parquet` lets `io` read Parquet. `cust` lets views borrow the buffers of a rust-cuda program.
//!
//! # Compatibility
//!
//! A program that uses only what is documented here keeps working with every later release. Hidden items, the
//! `internal` modules, the kernels and the simulator are for warpnear's own crates, and change without notice. The
//! only types from another crate are the `f16` and `bf16` of `half` 2 and, under their features, those of `cust` 0.3 and
//! `serde` 1.

mod load;

pub use load::{from_bytes, load, load_mapped};
#[cfg(feature = "cagra")]
#[doc(inline)]
pub use warpnear_cagra as cagra;
#[cfg(feature = "collection")]
#[doc(inline)]
pub use warpnear_collection as collection;
#[cfg(feature = "faiss")]
#[doc(inline)]
pub use warpnear_faiss as faiss;
#[cfg(feature = "flat")]
#[doc(inline)]
pub use warpnear_flat as flat;
#[doc(inline)]
pub use warpnear_index::{AddReport, Fact, Ids, Index, Request, tune};
#[cfg(feature = "io")]
#[doc(inline)]
pub use warpnear_io as io;
#[cfg(feature = "ivf")]
#[doc(inline)]
pub use warpnear_ivf as ivf;
#[cfg(feature = "nndescent")]
#[doc(inline)]
pub use warpnear_nndescent as nndescent;
#[cfg(feature = "quant")]
#[doc(inline)]
pub use warpnear_quant as quant;
#[cfg(feature = "refine")]
#[doc(inline)]
pub use warpnear_refine as refine;
#[doc(inline)]
pub use warpnear_search::{Filter, Filters, Neighbors, NeighborsMut, RangeNeighbors, exact, top_k};
pub use warpnear_store::FileLock;
#[doc(inline)]
pub use warpnear_tensor::{
    Cancellation, Column, Device, DeviceInfo, Element, ElementType, Error, MAX_DIM, MAX_ROWS, Matrix,
    MatrixView, Metric, Result, Value, Vectors, devices, release_memory,
};
#[doc(no_inline)]
pub use warpnear_tensor::{bf16, f16};

/// The pages whose Rust is tested.
#[cfg(doctest)]
mod pages {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/index-files.md")]
    struct IndexFiles;
    #[doc = include_str!("../../../docs/ivf.md")]
    struct Ivf;
    #[doc = include_str!("../../../docs/codecs.md")]
    struct Codecs;
    #[doc = include_str!("../../../docs/indexes.md")]
    struct Indexes;
    #[doc = include_str!("../../../docs/collections.md")]
    struct Collections;
    #[doc = include_str!("../../../docs/filters.md")]
    struct Filters;
    #[doc = include_str!("../../../docs/tuning.md")]
    struct Tuning;
    #[doc = include_str!("../../../docs/cagra.md")]
    struct Cagra;
    #[doc = include_str!("../../../docs/hamming.md")]
    struct Hamming;
    #[doc = include_str!("../../../docs/graphs.md")]
    struct Graphs;
}
