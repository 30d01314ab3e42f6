//! Reading an index whose kind is known only at run time.

use std::path::Path;

use warpnear_store::internal::{Fields, read_file};

use crate::{Device, Error, Index, Result};

type Reader = fn(&Device, &Fields<'_>) -> Result<Box<dyn Index>>;

/// A line for each kind.
const KINDS: &[(&str, Reader)] = &[
    #[cfg(feature = "flat")]
    (crate::flat::Index::KIND, |device, fields| {
        Ok(Box::new(crate::flat::Index::from_fields(device, fields)?))
    }),
    #[cfg(feature = "ivf")]
    (crate::ivf::Index::KIND, |device, fields| Ok(Box::new(crate::ivf::Index::from_fields(device, fields)?))),
    #[cfg(feature = "cagra")]
    (crate::cagra::Index::KIND, |device, fields| {
        Ok(Box::new(crate::cagra::Index::from_fields(device, fields)?))
    }),
];

/// Reads a saved index of any kind onto `device`. A file that was cut short or changed is an error.
///
/// Under the `faiss` feature it reads Faiss's files too, and warns of what it leaves out of those.
pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Box<dyn Index>> {
    read_file(path.as_ref(), |bytes| from_bytes(device, bytes))
}

/// Like [`load`], from a file's bytes.
pub fn from_bytes(device: &Device, bytes: &[u8]) -> Result<Box<dyn Index>> {
    #[cfg(feature = "faiss")]
    if crate::faiss::internal::is_faiss(bytes) {
        let imported = crate::faiss::internal::import_any(device, bytes)?;
        imported.notes.iter().for_each(|note| warpnear_core::internal::warn(note));
        return Ok(imported.index);
    }
    let fields = Fields::read(bytes)?;
    let kind = fields.text("kind")?;
    match KINDS.iter().find(|(known, _)| *known == kind) {
        Some((_, read)) => read(device, &fields),
        None if kind == "collection" => Err(Error::InvalidInput(
            "it holds a collection, not a bare index; load it as a `Collection`, in Rust or Python".into(),
        )),
        None => Err(Error::InvalidInput(format!(
            "the index is of the kind {kind:?}, which this build lacks; upgrade warpnear, or turn on that feature"
        ))),
    }
}
