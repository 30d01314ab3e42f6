//! Reading an index whose kind is known only at run time.

use std::path::Path;

use warpnear_store::internal::{Access, Fields, read_file};

use crate::{Device, Error, Index, Result};

/// What a kind does with a file: it says whether that would fit, and reads it.
struct Kind {
    name: &'static str,
    check_fit: fn(&Device, &Fields<'_>) -> Result<()>,
    read: fn(&Device, &Fields<'_>) -> Result<Box<dyn Index>>,
}

#[allow(unused_macros)] // in a build without any kind
macro_rules! kind {
    ($index:ty) => {
        Kind {
            name: <$index>::KIND,
            check_fit: <$index>::check_file_fits,
            read: |device, fields| Ok(Box::new(<$index>::from_fields(device, fields)?)),
        }
    };
}

/// A line for each kind.
const KINDS: &[Kind] = &[
    #[cfg(feature = "flat")]
    kind!(crate::flat::Index),
    #[cfg(feature = "ivf")]
    kind!(crate::ivf::Index),
    #[cfg(feature = "cagra")]
    kind!(crate::cagra::Index),
];

/// Reads a saved index of any kind onto `device`. A file that was cut short or changed is an error.
///
/// Under the `faiss` feature it reads Faiss's files too, and warns of what it leaves out of those.
pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Box<dyn Index>> {
    read_file(path.as_ref(), |bytes| from_bytes(device, bytes))
}

/// Like [`load`], but the rows stay in the file, and searches on the CPU read them there.
///
/// The file is read once for its checksum. Changes are kept in memory, and never written to it. If another program
/// writes into it, calls fail; one may replace it, as [`Index::save`] does. On a card, only the host originals of an IVF
/// index can stay in their file. Faiss's files cannot be mapped.
pub fn load_mapped(device: &Device, path: impl AsRef<Path>) -> Result<Box<dyn Index>> {
    read_file(path.as_ref(), |bytes| {
        #[cfg(feature = "faiss")]
        if crate::faiss::internal::is_faiss(bytes) {
            return Err(Error::InvalidInput(
                "a Faiss file cannot be mapped; load and save it, or use `warpnear import`, and map that file".into(),
            ));
        }
        read(device, bytes, Access::Mapped)
    })
}

/// Like [`load`], from a file's bytes.
pub fn from_bytes(device: &Device, bytes: &[u8]) -> Result<Box<dyn Index>> {
    #[cfg(feature = "faiss")]
    if crate::faiss::internal::is_faiss(bytes) {
        let imported = crate::faiss::internal::import_any(device, bytes)?;
        imported.notes.iter().for_each(|note| warpnear_core::internal::warn(note));
        return Ok(imported.index);
    }
    read(device, bytes, Access::Copied)
}

fn read(device: &Device, bytes: &[u8], access: Access) -> Result<Box<dyn Index>> {
    let named = |kind: &str| KINDS.iter().find(|known| known.name == kind);
    let fields = Fields::read_for(bytes, access, |fields| {
        named(fields.text("kind")?).map_or(Ok(()), |kind| (kind.check_fit)(device, fields))
    })?;
    let kind = fields.text("kind")?;
    match named(kind) {
        Some(Kind { read, .. }) => read(device, &fields),
        None if kind == "collection" => Err(Error::InvalidInput(
            "it holds a collection, not a bare index; load it as a `Collection`, in Rust or Python, and not mapped"
                .into(),
        )),
        None => Err(Error::InvalidInput(format!(
            "the index is of the kind {kind:?}, which this build lacks; upgrade warpnear, or turn on that feature"
        ))),
    }
}
