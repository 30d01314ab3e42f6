//! The container of index files: named fields under a version and a checksum, saved whole or not at all.
//!
//! Indexes have their own `save` and `load`. Only [`FileLock`] is for use from outside.

mod content;
mod draft;
mod fields;
mod lock;
mod writer;

pub use lock::FileLock;
#[doc(no_inline)]
pub use warpnear_core::{Error, Result};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::content::{Content, io_error, read_file, values_of};
    pub use crate::draft::Draft;
    pub use crate::fields::{Access, Fields, MAGIC, damaged};
    pub use crate::writer::Writer;
}

const _: () = assert!(cfg!(target_endian = "little"), "files hold numbers as they are in memory");
