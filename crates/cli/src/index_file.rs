//! The INDEX of a command: a file of ours or of Faiss's.

use std::path::{Path, PathBuf};

use warpnear::faiss::internal::{import_any, is_faiss};
use warpnear::faiss::{self, ExportParams};
use warpnear::{FileLock, Index};
use warpnear_core::{Device, Error, Result};
use warpnear_io::internal::EarlierRows;
use warpnear_store::internal::read_file;

use crate::append::refused;
use crate::progress;

/// What a Faiss file held besides its index.
pub struct FaissFile {
    /// How to write it back, or why that would lose some of it.
    rewrite: Result<ExportParams>,
}

/// Reads an index, and says what of it was left out.
pub fn open(device: &Device, path: &Path) -> Result<(Box<dyn Index>, Option<FaissFile>)> {
    let mut notes = Vec::new();
    let read = |bytes: &[u8]| {
        if !is_faiss(bytes) {
            return Ok((warpnear::from_bytes(device, bytes)?, None));
        }
        let imported = import_any(device, bytes)?;
        let file = FaissFile { rewrite: imported.export_params() };
        notes = imported.notes;
        Ok((imported.index, Some(file)))
    };
    let opened = progress::spin("loading", || read_file(path, read));
    notes.iter().for_each(|note| eprintln!("note: {}: {note}", path.display()));
    opened
}

/// An index that no other command changes until this one has saved it or given up.
pub struct Changing {
    pub index: Box<dyn Index>,
    pub earlier: EarlierRows,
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
        let earlier = earlier_rows(path)?;
        Ok(Self { index, earlier, path: path.into(), as_faiss, _lock })
    }

    pub fn save(&self) -> Result<()> {
        progress::spin("saving", || match &self.as_faiss {
            Some(params) => {
                faiss::export(&*self.index, &self.path, params).map_err(|error| refused(&self.path, 0, error))
            }
            None => self.index.save_with(&self.path, &|out| self.earlier.write(out)),
        })
    }
}

/// The wide rows that a file remembers.
pub fn earlier_rows(path: &Path) -> Result<EarlierRows> {
    read_file(path, |bytes| Ok(EarlierRows::in_file(bytes)))
}

/// Has `write` replace a file, once no other command is changing it.
pub fn replace(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let _lock = lock(path)?;
    progress::spin("saving", || write(path))
}

pub fn lock(path: &Path) -> Result<FileLock> {
    FileLock::acquire_or_say(path, || {
        eprintln!("note: {}: waiting for another command to save it", path.display())
    })
}
