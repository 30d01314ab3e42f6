//! The kit for behaviour tests: seeded data, a plain f64 reference, and one test body for every device.
//!
//! ```
//! use warpnear_search::exact;
//! use warpnear_tests::{Device, Metric, Reference, Result, Rows, on_every_device, sized};
//!
//! fn finds_the_nearest_rows(device: &Device) -> Result<()> {
//!     let base = Rows::gaussian([sized(device, [300, 3_000, 30_000]), 24], 1);
//!     let queries = Rows::gaussian([5, 24], 2);
//!     let found = exact::search(device, &base.on(device)?, &queries, 10, &exact::SearchParams::new())?;
//!     Reference::new(&base, &queries, Metric::L2).assert_exact(&found);
//!     Ok(())
//! }
//! on_every_device!(finds_the_nearest_rows);
//! # finds_the_nearest_rows(&Device::cpu()).unwrap();
//! ```
//!
//! | Variable | Effect |
//! |---|---|
//! | `WARPNEAR_REQUIRE_GPU=1` | A CUDA test fails where it would skip: without a card, or without the `cuda` feature |
//! | `WARPNEAR_SCHEDULE=N` | The simulator runs threads in another order |

pub mod damage;
pub mod devices;
mod failures;
mod found;
mod huge;
mod placed;
pub mod rabitq;
mod range;
mod reference;
mod rows;
mod warnings;

pub use devices::{is_simulated, on_threads, sized};
pub use failures::{assert_error, fail_each_allocation, fail_some_allocations};
pub use found::{Found, recall};
pub use huge::HugeRows;
pub use placed::{Layout, Placed};
pub use range::assert_range;
pub use reference::{Reference, distance};
pub use rows::{ELEMENT_TYPES, Random, Rows, random};
pub use warnings::warnings_of;
pub use warpnear_search::Neighbors;
pub use warpnear_tensor::{Device, ElementType, Error, Matrix, MatrixView, Metric, Result};
