//! What an output may replace: a file of its own kind that is none of the command's inputs.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use warpnear::collection::Collection;
use warpnear::faiss::internal::is_faiss;
use warpnear_core::{Error, Result};
use warpnear_io::internal::{check_results_folder, replaced_by_results};
use warpnear_store::internal::{Draft, MAGIC};

/// A file's kind is judged from this many bytes.
const START_BYTES: u64 = 1024;

/// What a command writes into a single file.
#[derive(Clone, Copy)]
pub enum Kind {
    /// Ours or Faiss's.
    Index,
    Plot,
}

impl Kind {
    fn starts_with(self, start: &[u8]) -> bool {
        match self {
            Self::Index if Collection::is_in(start) => false,
            // A table may start with a word such as `Item`, but has no zero bytes.
            Self::Index => start.starts_with(MAGIC) || (is_faiss(start) && start.contains(&0)),
            Self::Plot => start.windows(4).any(|tag| tag == b"<svg"),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Index => "an index",
            Self::Plot => "an SVG image",
        }
    }
}

/// Fails before the work, and not after it, if `path` cannot or must not be written.
pub fn check_file<'a>(path: &Path, kind: Kind, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    check_inputs(&[path.into()], inputs)?;
    if path.is_file() {
        let mut start = Vec::new();
        let outcome = File::open(path).and_then(|file| file.take(START_BYTES).read_to_end(&mut start));
        if outcome.map_err(|source| Error::io(path, source))? > 0 && !kind.starts_with(&start) {
            let reason = format!(
                "this is not {}, and would be lost; delete it, or name another file for the output",
                kind.name()
            );
            return Err(Error::invalid_file(path, reason));
        }
    }
    Draft::new(path).map(drop)
}

/// Likewise for the results of a search, by radius or not, in a folder that exists.
pub fn check_results<'a>(
    folder: &Path,
    by_radius: bool,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    check_inputs(&replaced_by_results(folder, by_radius), inputs)?;
    check_results_folder(folder, by_radius)
}

fn check_inputs<'a>(outputs: &[PathBuf], inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let inputs = Vec::from_iter(inputs.into_iter().filter_map(|input| identity(input)));
    let is_input = |output: &&PathBuf| identity(output).is_some_and(|file| inputs.contains(&file));
    outputs.iter().find(is_input).map_or(Ok(()), |output| {
        Err(Error::invalid_file(output, "this is an input too, and would be lost; put the output elsewhere"))
    })
}

/// What all names of one file have in common.
#[cfg(unix)]
fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

#[cfg(not(unix))]
fn identity(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok()
}
