//! The container of index files: named fields under a version and a checksum, saved whole or not at all.
//!
//! Indexes have their own `save` and `load`. Only [`FileLock`] is for use from outside.

mod content;
mod draft;
mod fields;
mod lock;
mod writer;

use std::io;
use std::path::Path;

pub use lock::FileLock;
use warpnear_core::Error;

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::content::{Content, read_file, values_of};
    pub use crate::draft::Draft;
    pub use crate::fields::{Fields, MAGIC, damaged};
    pub use crate::io_error;
    pub use crate::writer::Writer;
}

const _: () = assert!(cfg!(target_endian = "little"), "files hold numbers as they are in memory");

#[doc(hidden)]
pub fn io_error(path: &Path) -> impl Fn(io::Error) -> Error {
    |source| Error::Io { path: path.into(), source }
}
