//! A file's bytes.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;

use bytemuck::Pod;
use memmap2::{Mmap, MmapOptions};
use warpnear_core::internal::try_vec;
use warpnear_core::{Device, Error, Result};

/// A whole file.
#[derive(Debug)]
pub enum Content {
    /// A regular file.
    Mapped(Mmap),
    /// Anything else, such as a pipe.
    Read(Vec<u8>),
}

impl Content {
    /// Maps or reads a file.
    pub fn open(path: &Path) -> Result<Self> {
        File::open(path).and_then(Self::of).map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => {
                Error::out_of_memory(&Device::cpu(), path.metadata().map_or(0, |file| file.len() as usize))
            }
            _ => Error::io(path, error),
        })
    }

    fn of(mut file: File) -> io::Result<Self> {
        if file.metadata()?.is_file() {
            // SAFETY: the docs ask that a file be left unchanged while it is open, and warpnear only
            // replaces files by renaming. The map is private, because FUSE mounts may refuse a shared one.
            return unsafe { MmapOptions::new().map_copy_read_only(&file) }.map(Self::Mapped);
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(Self::Read(bytes))
    }
}

impl Deref for Content {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Read(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Content {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// What `parse` makes of a file's bytes. Its complaints about them get the file's name.
pub fn read_file<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    parse(&Content::open(path)?).map_err(|error| match error {
        Error::InvalidInput(_) | Error::OutOfRange { .. } | Error::DimensionMismatch { .. } => {
            Error::invalid_file(path, error.to_string())
        }
        other => other,
    })
}

/// The whole values in `bytes`: where they are if they are aligned, else in a copy.
pub fn values_of<T: Pod>(bytes: &[u8]) -> Result<Cow<'_, [T]>> {
    if let Ok(values) = bytemuck::try_cast_slice(bytes) {
        return Ok(Cow::Borrowed(values));
    }
    let mut values: Vec<T> = try_vec(bytes.len() / size_of::<T>())?;
    let to: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
    to.copy_from_slice(&bytes[..to.len()]);
    Ok(Cow::Owned(values))
}

/// Names the file in a failure of the system's.
pub fn io_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |source| Error::io(path, source)
}
