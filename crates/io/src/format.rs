//! Tells formats apart: by their first bytes where they have a signature, else by the file's name.

use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

use crate::array::Array;
use crate::content::{Shared, decode};
use crate::params::ReadParams;
use crate::table::Table;
use crate::{Parsed, headers, npy, safetensors, text};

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
    /// With the array of its ids, if those were asked for.
    Array(Array, Option<Array>),
    Table(Sheet),
}

/// A file that holds a table.
pub enum Sheet {
    Text(Shared),
    #[cfg(feature = "parquet")]
    Parquet(crate::parquet::File),
}

/// In lower case, and without `.gz`.
fn extension_of(path: &Path) -> OsString {
    let is_gzipped = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
    let name = if is_gzipped { path.with_extension("") } else { path.into() };
    name.extension().unwrap_or_default().to_ascii_lowercase()
}

/// A file's extension, if that is one of those that files of vectors have.
pub fn vector_extension(path: &Path) -> Option<OsString> {
    let (extension, known) = (extension_of(path), ["csv", "npy", "parquet", "pq", "safetensors", "tsv"]);
    (headers::headerless(&extension).is_some() || known.iter().any(|known| extension == *known))
        .then_some(extension)
}

pub fn identify(path: &Path, file: &Shared, params: &ReadParams) -> Parsed<Format> {
    let extension = extension_of(path);
    let array = if file.starts_with(npy::MAGIC) {
        npy::read(file)?
    } else if let Some((read, stored)) = headers::headerless(&extension) {
        read(file, stored)?
    } else if safetensors::starts(file) {
        return safetensors::read(file, params).map(|(vectors, ids)| Format::Array(vectors, ids));
    } else if let Some(stored) = headers::idx_type(file) {
        headers::read_idx(file, stored)?
    } else if file.starts_with(b"PAR1") {
        #[cfg(feature = "parquet")]
        return crate::parquet::File::open(file.clone()).map(Sheet::Parquet).map(Format::Table);
        #[cfg(not(feature = "parquet"))]
        return Err("it is a Parquet file; rebuild this program with the `parquet` feature".into());
    } else if let Some((_, what)) = UNREADABLE.iter().find(|(magic, _)| file.starts_with(magic)) {
        return Err(format!("it is {what}"));
    } else if ["npy", "parquet", "safetensors"].iter().any(|known| extension == *known) {
        return Err(format!(
            "it does not start as a .{} file does; copy or save it again",
            extension.display()
        ));
    } else {
        return Ok(Format::Table(Sheet::Text(file.clone())));
    };
    match params.id_column {
        Some(_) => {
            Err("it is an array, without columns to name; give ids with --ids, and no --id-column".into())
        }
        None => Ok(Format::Array(array, None)),
    }
}

impl Sheet {
    /// How many values each of the parts has that can be read by themselves.
    pub fn groups(&self) -> Vec<usize> {
        match self {
            Self::Text(file) => vec![file.len()],
            #[cfg(feature = "parquet")]
            Self::Parquet(file) => file.groups(),
        }
    }

    /// Some of those parts. `None` if they have no rows.
    #[cfg_attr(not(feature = "parquet"), expect(unused_variables))] // text is one part
    pub fn read(&self, groups: Range<usize>, params: &ReadParams) -> Parsed<Option<Table>> {
        match self {
            Self::Text(file) => text::read(&decode(file)?, params),
            #[cfg(feature = "parquet")]
            Self::Parquet(file) => file.read(groups, params),
        }
    }

    pub fn read_all(&self, params: &ReadParams) -> Parsed<Option<Table>> {
        self.read(0..self.groups().len(), params)
    }
}
