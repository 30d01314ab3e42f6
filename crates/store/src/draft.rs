//! Replacing a file in one step.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;
use warpnear_core::Result;

use crate::content::io_error;

/// A file under a temporary name, beside the one that it will replace. Dropping it deletes it.
pub struct Draft {
    file: BufWriter<File>,
    temporary: TempPath,
    /// As the caller spelt it, and with symbolic links followed.
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    /// An empty draft of `path`, with the permissions of the file that is there.
    pub fn new(path: &Path) -> Result<Self> {
        Self::create(path).map_err(io_error(path))
    }

    fn create(path: &Path) -> io::Result<Self> {
        let (target, permissions) = match fs::metadata(path) {
            Ok(old) if !old.is_file() => return Err(io::Error::other("not a regular file; name a file")),
            Ok(old) => (path.canonicalize()?, Some(old.permissions())),
            Err(error) if error.kind() == ErrorKind::NotFound => (std::path::absolute(path)?, None),
            Err(error) => return Err(error),
        };
        // Made like any new file: tempfile's own are readable by their owner alone.
        let made = tempfile::Builder::new().make_in(folder_of(&target), |name| File::create_new(name))?;
        let (file, temporary) = made.into_parts();
        permissions.map(|permissions| file.set_permissions(permissions)).transpose()?;
        Ok(Self { file: BufWriter::with_capacity(1 << 16, file), temporary, path: path.into(), target })
    }

    /// Appends bytes.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(io_error(&self.path))
    }

    /// Waits until the disk has all that was written.
    pub fn sync(&mut self) -> Result<()> {
        self.file.flush().and_then(|()| self.file.get_ref().sync_all()).map_err(io_error(&self.path))
    }

    /// Puts the draft in the file's place.
    pub fn publish(mut self) -> Result<()> {
        self.sync()?;
        self.temporary.persist(&self.target).map_err(|failure| io_error(&self.path)(failure.error))?;
        // The file is replaced, so this is no failure; and not every system can sync a folder.
        let _ = File::open(folder_of(&self.target)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}
