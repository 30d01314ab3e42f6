//! A file's bytes.

use std::io::{self, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use warpnear_core::{Error, Result};
pub use warpnear_store::internal::Content;
use warpnear_store::internal::io_error;

const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

/// The file, unpacked if it was gzipped.
pub fn open(path: &Path) -> Result<Content> {
    if path.is_dir() {
        return Err(invalid(path)("it is a folder; name a file in it, or save its parts as one file".into()));
    }
    let stored = Content::open(path)?;
    // These start with a count, which may look like anything.
    let has_no_magic = crate::headers::headerless(path.extension().unwrap_or_default()).is_some();
    if has_no_magic || !stored.starts_with(&GZIP_MAGIC) {
        return Ok(stored);
    }
    let mut unpacked = Vec::new();
    MultiGzDecoder::new(&*stored).read_to_end(&mut unpacked).map_err(|error| match error.kind() {
        io::ErrorKind::OutOfMemory => io_error(path)(error),
        _ => invalid(path)(format!("the gzip data is damaged or cut short ({error}); copy the file again")),
    })?;
    Ok(Content::Read(unpacked))
}

pub fn invalid(path: &Path) -> impl Fn(String) -> Error {
    move |reason| Error::invalid_file(path, reason)
}
