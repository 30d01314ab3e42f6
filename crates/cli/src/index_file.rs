//! The INDEX of a command: a file of ours or of Faiss's.

use std::path::{Path, PathBuf};

use warpnear::FileLock;
use warpnear::faiss::ExportParams;
use warpnear::internal::{AnyIndex, FaissFile};
use warpnear_core::{Device, Error, Result};

use crate::append::refused;
use crate::progress;

/// Reads an index, and says what of it was left out.
pub fn open(device: &Device, path: &Path) -> Result<(AnyIndex, Option<FaissFile>)> {
    let (index, faiss) = progress::spin("loading", || AnyIndex::load(device, path))?;
    let notes = faiss.iter().flat_map(|faiss| &faiss.notes);
    notes.for_each(|note| eprintln!("note: {}: {note}", path.display()));
    Ok((index, faiss))
}

/// An index that no other command changes until this one has saved it or given up.
pub struct Changing {
    pub index: AnyIndex,
    path: PathBuf,
    /// A Faiss file stays one.
    as_faiss: Option<ExportParams>,
    _lock: FileLock,
}

impl Changing {
    pub fn open(device: &Device, path: &Path) -> Result<Self> {
        let _lock = lock(path)?;
        let (index, faiss) = open(device, path)?;
        let named = |error: Error| Error::invalid_file(path, error.to_string());
        let as_faiss = faiss.map(|faiss| faiss.rewrite).transpose().map_err(named)?;
        Ok(Self { index, path: path.into(), as_faiss, _lock })
    }

    pub fn save(&self) -> Result<()> {
        progress::spin("saving", || match &self.as_faiss {
            Some(params) => {
                self.index.export_with(&self.path, params).map_err(|error| refused(&self.path, 0, error))
            }
            None => self.index.save(&self.path),
        })
    }
}

/// Has `write` replace a file, once no other command is changing it.
pub fn replace(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let _lock = lock(path)?;
    progress::spin("saving", || write(path))
}

fn lock(path: &Path) -> Result<FileLock> {
    FileLock::acquire_or_say(path, || {
        eprintln!("note: {}: waiting for another command to save it", path.display())
    })
}
