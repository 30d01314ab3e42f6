//! Replacing a file in one step.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use tempfile::TempPath;
use warpnear_core::Result;

use crate::content::io_error;

/// The disk is set to work once this much waits for it. Otherwise it would start only at the end.
const UNSYNCED_BYTES: usize = 32 << 20;

/// A file under a temporary name, beside the one that it will replace. Dropping it deletes it.
///
/// It is locked while it is written. One without a lock was left by a process that was killed, and the next draft
/// of the same file deletes it.
pub struct Draft {
    file: BufWriter<File>,
    temporary: TempPath,
    /// As the caller spelt it, and with symbolic links followed.
    path: PathBuf,
    target: PathBuf,
    /// What was written since the last sync began, and that sync.
    unsynced: usize,
    syncing: Option<JoinHandle<io::Result<()>>>,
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
        let (folder, prefix) = (folder_of(&target), prefix_for(&target));
        delete_abandoned(folder, &prefix);
        let made = tempfile::Builder::new().prefix(&prefix).suffix(".tmp").make_in(folder, create_locked)?;
        let (file, temporary) = made.into_parts();
        permissions.map(|permissions| file.set_permissions(permissions)).transpose()?;
        let file = BufWriter::with_capacity(1 << 16, file);
        Ok(Self { file, temporary, path: path.into(), target, unsynced: 0, syncing: None })
    }

    /// Appends bytes.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.unsynced += bytes.len();
        self.file.write_all(bytes).and_then(|()| self.keep_disk_busy()).map_err(io_error(&self.path))
    }

    fn keep_disk_busy(&mut self) -> io::Result<()> {
        if self.unsynced >= UNSYNCED_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.finish_syncing()?;
            let file = self.file.get_ref().try_clone()?;
            (self.unsynced, self.syncing) =
                (0, Some(thread::Builder::new().spawn(move || file.sync_data())?));
        }
        Ok(())
    }

    /// The system reports a failed write only once, so no sync's outcome may be lost.
    fn finish_syncing(&mut self) -> io::Result<()> {
        self.syncing.take().map_or(Ok(()), |thread| thread.join().expect("a sync does not panic"))
    }

    /// Waits until the disk has all that was written.
    pub fn sync(&mut self) -> Result<()> {
        let synced = self.file.flush().and_then(|()| self.file.get_ref().sync_all());
        self.finish_syncing().and(synced).map_err(io_error(&self.path))
    }

    /// Puts the draft in the file's place.
    pub fn publish(mut self) -> Result<()> {
        self.sync()?;
        replace(&self.temporary, &self.target).map_err(io_error(&self.path))?;
        self.temporary.disable_cleanup(true);
        // The file is replaced, so neither of these is a failure. Closing would not unlock it after a fork.
        let _ = self.file.get_ref().unlock();
        let _ = File::open(folder_of(&self.target)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

/// On Windows this replaces a file that readers have open, which tempfile's `persist` does not.
fn replace(draft: &Path, target: &Path) -> io::Result<()> {
    fs::rename(draft, target).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied if cfg!(windows) => io::Error::new(
            error.kind(),
            format!(
                "{error}; if a program has the file open or mapped, close it there or save under another name"
            ),
        ),
        _ => error,
    })
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

/// How the names of a file's drafts start. Its own name may be too long to be part of them.
fn prefix_for(file: &Path) -> String {
    format!(".warpnear-{:08x}-", crc32fast::hash(file.file_name().unwrap_or_default().as_encoded_bytes()))
}

/// Made like any new file: tempfile's own are readable by their owner alone.
fn create_locked(name: &Path) -> io::Result<File> {
    let file = File::create_new(name)?;
    // Another save may have taken it for abandoned before it was locked. This error has a new name tried.
    if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) || !name.exists() {
        return Err(ErrorKind::AlreadyExists.into());
    }
    Ok(file)
}

/// A draft that cannot be deleted is no reason to fail a save.
fn delete_abandoned(folder: &Path, prefix: &str) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock_shared().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
