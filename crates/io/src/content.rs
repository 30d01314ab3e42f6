//! A file's bytes.

use std::borrow::Cow;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use warpnear_core::{Error, Result};
use warpnear_store::internal::{Content, io_error};

use crate::Parsed;

/// Each piece of a file that is used where it lies keeps all of it.
pub type Shared = Arc<Content>;

const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

/// The file, unpacked if it was gzipped.
pub fn open(path: &Path) -> Result<Shared> {
    if path.is_dir() {
        return Err(invalid(path)(
            "it is a folder, which only `build` and `add` read; name a file in it".into(),
        ));
    }
    let stored = Content::open(path)?;
    // These start with a count, which may look like anything.
    let has_no_magic = crate::headers::headerless(path.extension().unwrap_or_default()).is_some();
    if has_no_magic || !stored.starts_with(&GZIP_MAGIC) {
        return Ok(stored.into());
    }
    let mut unpacked = Vec::new();
    MultiGzDecoder::new(&*stored).read_to_end(&mut unpacked).map_err(|error| match error.kind() {
        io::ErrorKind::OutOfMemory => io_error(path)(error),
        _ => invalid(path)(format!("the gzip data is damaged or cut short ({error}); copy the file again")),
    })?;
    Ok(Content::Read(unpacked).into())
}

/// Only names and labels suffer from a wrong encoding, so that is no error.
pub fn decode(file: &[u8]) -> Parsed<Cow<'_, str>> {
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    if text.contains('\0') {
        return Err("it is neither text nor a known binary format; .fvecs, .fbin and their relatives are \
                    known only by those extensions"
            .into());
    }
    Ok(text)
}

pub fn invalid(path: &Path) -> impl Fn(String) -> Error {
    move |reason| Error::invalid_file(path, reason)
}
