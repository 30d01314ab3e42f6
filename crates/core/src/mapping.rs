//! Index files that are read where they lie.

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock, Weak};
use std::time::SystemTime;

use memmap2::{Mmap, MmapOptions};

use crate::interrupt::check_interrupt;
use crate::{Error, Result};

/// A pass takes this many pieces, within these sizes.
const PIECES: usize = 64;
const PIECE_BYTES: [usize; 2] = [4 << 20, 128 << 20];

/// Every mapping, so that code which is lent only bytes can tell when they are a file's.
static MAPPINGS: RwLock<Vec<Weak<Mapping>>> = RwLock::new(Vec::new());

/// A whole file in the address space, which cannot be written through.
#[derive(Debug)]
pub struct Mapping {
    map: Mmap,
    file: File,
    path: PathBuf,
    stamp: Stamp,
}

/// A file's length, and when it was last written.
type Stamp = (u64, Option<SystemTime>);

fn stamp(file: &File) -> io::Result<Stamp> {
    file.metadata().map(|facts| (facts.len(), facts.modified().ok()))
}

impl Mapping {
    /// Maps a regular file.
    pub fn new(file: File, path: &Path) -> io::Result<Arc<Self>> {
        let stamp = stamp(&file)?;
        // Some FUSE mounts refuse a shared mapping.
        // SAFETY: the docs ask that a file be left unchanged while it is open, and warpnear only replaces files by
        // renaming.
        let map = unsafe { MmapOptions::new().map_copy_read_only(&file)? };
        let mapping = Arc::new(Self { map, file, path: path.into(), stamp });
        let mut all = MAPPINGS.write().unwrap_or_else(PoisonError::into_inner);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&mapping));
        Ok(mapping)
    }

    /// The mapping that these values lie in, if any.
    pub fn holding<T>(values: &[T]) -> Option<Arc<Self>> {
        let all = MAPPINGS.read().unwrap_or_else(PoisonError::into_inner);
        all.iter().filter_map(Weak::upgrade).find(|mapping| mapping.range_of(values).is_some())
    }

    fn range_of<T>(&self, values: &[T]) -> Option<Range<usize>> {
        let start = values.as_ptr().addr().checked_sub(self.map.as_ptr().addr())?;
        Some(start..start + size_of_val(values)).filter(|range| start < self.len() && range.end <= self.len())
    }

    /// Fails if the file was written to since it was mapped. Another that has taken its name does not count.
    pub fn check(&self) -> Result<()> {
        match stamp(&self.file).map_err(|error| Error::io(&self.path, error))? == self.stamp {
            true => Ok(()),
            false => Err(Error::invalid_file(
                &self.path,
                "the file was changed while it was mapped; load it again, and replace such a file by renaming \
                 another, as `save` does",
            )),
        }
    }

    #[cfg(unix)]
    fn let_go(&self, range: Range<usize>) {
        // A fault maps the pages around it too, up to this far.
        const REACH: usize = 2 << 20;
        let (start, end) = (range.start.saturating_sub(REACH), (range.end + REACH).min(self.len()));
        // SAFETY: the mapping cannot be written, so the same bytes come back when they are next read.
        // A refusal only leaves them resident.
        _ = unsafe {
            self.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start)
        };
    }

    #[cfg(not(unix))]
    fn let_go(&self, _: Range<usize>) {}
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

/// Says that a pass is done with these values. If they are a mapped file's, their pages stop being resident.
pub fn let_go<T>(values: &[T]) {
    if let Some(mapping) = Mapping::holding(values) {
        mapping.range_of(values).into_iter().for_each(|range| mapping.let_go(range));
    }
}

/// How many of these rows a pass should read before it [lets go](let_go) of them.
pub fn piece_rows(rows: usize, row_bytes: usize) -> usize {
    let bytes = (rows.saturating_mul(row_bytes) / PIECES).clamp(PIECE_BYTES[0], PIECE_BYTES[1]);
    bytes.div_ceil(row_bytes.max(1))
}

/// `0..rows` in such pieces, before each of which the call may be cancelled.
pub fn pieces(rows: usize, row_bytes: usize) -> impl Iterator<Item = Result<Range<usize>>> {
    let size = piece_rows(rows, row_bytes);
    (0..rows).step_by(size).map(move |start| check_interrupt().map(|()| start..rows.min(start + size)))
}
