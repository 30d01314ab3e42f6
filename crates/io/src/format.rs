//! Tells formats apart: by their first bytes where they have a signature, else by the file's name.

use std::ffi::OsStr;
use std::path::Path;

use crate::array::Array;
use crate::number::Stored;
use crate::{Parsed, headers, npy};

type Reader = fn(&[u8], Stored) -> Parsed<Array>;

/// How to read a format that only its extension tells.
pub fn headerless(extension: &OsStr) -> Option<(Reader, Stored)> {
    Some(match extension.to_ascii_lowercase().to_str()? {
        "fvecs" => (headers::read_vecs, Stored::F32),
        "bvecs" => (headers::read_vecs, Stored::Unsigned(1)),
        "ivecs" => (headers::read_vecs, Stored::Signed(4)),
        "fbin" => (headers::read_bin, Stored::F32),
        "f16bin" | "hbin" => (headers::read_bin, Stored::F16),
        "dbin" => (headers::read_bin, Stored::F64),
        "u8bin" => (headers::read_bin, Stored::Unsigned(1)),
        "i8bin" => (headers::read_bin, Stored::Signed(1)),
        "ibin" => (headers::read_bin, Stored::Signed(4)),
        _ => return None,
    })
}

pub fn read(path: &Path, file: &[u8]) -> Parsed<Array> {
    let is_gzipped = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let name = if is_gzipped { path.with_extension("") } else { path.into() };
    if file.starts_with(npy::MAGIC) {
        npy::read(file)
    } else if let Some((read, stored)) = name.extension().and_then(headerless) {
        read(file, stored)
    } else if let Some(stored) = headers::idx_type(file) {
        headers::read_idx(file, stored)
    } else {
        Err("its format is unknown; use .npy, .fvecs, .fbin or IDX".into())
    }
}
