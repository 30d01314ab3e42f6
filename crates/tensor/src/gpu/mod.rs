//! The host side of the kernels that every search shares.

mod fields;

pub use fields::{kernel_element, kernel_rows};
