//! Tells formats apart: by their first bytes where they have a signature, else by the file's name.

use std::path::Path;

use crate::array::Array;
use crate::content::Content;
use crate::number::Target;
use crate::table::{ReadParams, Table};
use crate::{Parsed, headers, npy, text};

/// Files that people may expect to be read, by their first bytes.
const UNREADABLE: &[(&[u8], &str)] = &[
    (b"PK\x03\x04", "a zip archive, such as .npz, .pt or .xlsx; save one array as .npy, or one sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save one sheet as CSV"),
    (b"\x89HDF", "an HDF5 file; save one of its data sets as .npy"),
    (warpnear_store::internal::MAGIC, "a warpnear index; name a file of vectors here"),
    (b"ARROW1", "an Arrow file; save it as Parquet"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"),
    (b"\xfd7zXZ", "compressed with xz; unpack it first"),
    (b"BZh91AY&SY", "compressed with bzip2; unpack it first"),
    (b"\x80\x04\x95", PICKLE),
    (b"\x80\x05\x95", PICKLE),
    (b"{\"", "JSON; save the vectors as .npy, CSV or Parquet"),
    (b"version https://git-lfs", "a Git LFS pointer; fetch the data with `git lfs pull`"),
];

const PICKLE: &str = "a Python pickle; save the vectors with `numpy.save`";

pub enum Format {
    Array(Array),
    Table(TableFormat),
}

pub enum TableFormat {
    Text,
    Parquet,
}

pub fn identify(path: &Path, file: &[u8]) -> Parsed<Format> {
    let is_gzipped = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let name = if is_gzipped { path.with_extension("") } else { path.into() };
    let extension = name.extension().unwrap_or_default();
    if file.starts_with(npy::MAGIC) {
        npy::read(file).map(Format::Array)
    } else if let Some((read, stored)) = headers::headerless(extension) {
        read(file, stored).map(Format::Array)
    } else if let Some(stored) = headers::idx_type(file) {
        headers::read_idx(file, stored).map(Format::Array)
    } else if file.starts_with(b"PAR1") {
        Ok(Format::Table(TableFormat::Parquet))
    } else if let Some((_, what)) = UNREADABLE.iter().find(|(magic, _)| file.starts_with(magic)) {
        Err(format!("it is {what}"))
    } else if ["npy", "parquet"].iter().any(|known| extension.eq_ignore_ascii_case(known)) {
        Err(format!("it does not start as a .{} file does; copy or save it again", extension.display()))
    } else {
        Ok(Format::Table(TableFormat::Text))
    }
}

impl TableFormat {
    pub fn read<T: Target>(self, content: Content, params: &ReadParams) -> Parsed<Table<T>> {
        match self {
            Self::Text => text::read_table(&text::decode(&content)?, params),
            #[cfg(feature = "parquet")]
            Self::Parquet => crate::parquet::read(content, params),
            #[cfg(not(feature = "parquet"))]
            Self::Parquet => {
                Err("it is a Parquet file; rebuild this program with the `parquet` feature".into())
            }
        }
    }
}
