//! Taking turns to change a file.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::Path;

use warpnear_core::Result;

use crate::content::io_error;

/// The sole right to change a file, until this is dropped or the process ends.
///
/// A save replaces its file in one step, so readers need no lock. Hold one from `load` to `save` where others
/// may change the same file, as the `warpnear` program does; otherwise the later save undoes the earlier. It
/// covers one save: take a new lock for the next.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct FileLock {
    _held: Option<File>,
}

impl FileLock {
    /// Waits for whoever holds the lock of `path`, and takes it. A file that does not exist has none to take.
    pub fn acquire(path: impl AsRef<Path>) -> Result<Self> {
        Self::acquire_or_say(path.as_ref(), || {})
    }

    /// Like [`acquire`](Self::acquire), and calls `before_waiting` if it must wait.
    #[doc(hidden)]
    pub fn acquire_or_say(path: &Path, before_waiting: impl FnOnce()) -> Result<Self> {
        match lock(path, Some(before_waiting)) {
            Ok(file) => Ok(Self { _held: Some(file) }),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self { _held: None }),
            Err(error) => Err(io_error(path)(error)),
        }
    }
}

fn lock(path: &Path, mut before_waiting: Option<impl FnOnce()>) -> io::Result<File> {
    loop {
        let file = open(path)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                before_waiting.take().into_iter().for_each(|say| say());
                file.lock().map_err(no_locks)?;
            }
            Err(TryLockError::Error(error)) => return Err(no_locks(error)),
            Ok(()) => {}
        }
        if is_current(&file, path)? {
            return Ok(file);
        }
    }
}

/// Lustre, some FUSE mounts and NFS without its lock service each refuse in words that do not mention locks.
fn no_locks(error: io::Error) -> io::Error {
    let remedy = "change a copy on a local disk, or mount it with locks";
    io::Error::new(error.kind(), format!("its file system refuses to lock it with flock ({error}); {remedy}"))
}

/// For writing, because NFS locks no other file.
#[cfg(unix)]
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// The last holder may have put a new file in the place of the one that was locked.
#[cfg(unix)]
fn is_current(file: &File, path: &Path) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;
    let (held, current) = (file.metadata()?, path.metadata()?);
    Ok((held.dev(), held.ino()) == (current.dev(), current.ino()))
}

/// A lock on the file itself would keep its readers out.
#[cfg(not(unix))]
fn open(path: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path.canonicalize()?.with_added_extension("lock"))
}

#[cfg(not(unix))]
fn is_current(_: &File, _: &Path) -> io::Result<bool> {
    Ok(true)
}
