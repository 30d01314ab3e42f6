//! A file's bytes.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use memmap2::Mmap;
use warpnear_core::{Error, Result};

const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 8];

/// Mapped where that is possible, else read; and unpacked if it was gzipped.
#[derive(Debug)]
pub enum Content {
    Mapped(Mmap),
    Read(Vec<u8>),
}

impl Content {
    pub fn open(path: &Path) -> Result<Self> {
        let stored = Self::stored(path).map_err(io_error(path))?;
        // These start with a count, which may look like anything.
        let has_no_magic = crate::format::headerless(path.extension().unwrap_or_default()).is_some();
        if has_no_magic || !stored.starts_with(&GZIP_MAGIC) {
            return Ok(stored);
        }
        let mut unpacked = Vec::new();
        MultiGzDecoder::new(&*stored).read_to_end(&mut unpacked).map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => io_error(path)(error),
            _ => {
                invalid(path)(format!("the gzip data is damaged or cut short ({error}); copy the file again"))
            }
        })?;
        Ok(Self::Read(unpacked))
    }

    fn stored(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        if file.metadata()?.is_file() {
            // SAFETY: the docs ask that a file be left unchanged while it is open, and this crate only
            // replaces files by renaming.
            return unsafe { Mmap::map(&file) }.map(Self::Mapped);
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

pub fn io_error(path: &Path) -> impl Fn(io::Error) -> Error {
    |source| Error::Io { path: path.into(), source }
}

pub fn invalid(path: &Path) -> impl Fn(String) -> Error {
    |reason| Error::InvalidFile { path: path.into(), reason }
}
