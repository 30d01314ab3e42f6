//! A folder of results, and what in it is left from an earlier search.

use std::path::{Path, PathBuf};

use warpnear_core::{Error, Result};
use warpnear_store::internal::Content;

use crate::number::Stored;
use crate::{npy, read_ids};

pub const IDS: &str = "ids.npy";
pub const DISTANCES: &str = "distances.npy";
pub const OFFSETS: &str = "offsets.npy";

/// Whether the folder has an `offsets.npy` that divides its `ids.npy`. Any other is the user's own.
pub fn holds_ranges(folder: &Path) -> bool {
    let Some((true, [_, results])) = shape(&folder.join(IDS), Stored::Signed(8)) else { return false };
    let Ok(offsets) = read_ids(folder.join(OFFSETS)) else { return false };
    offsets.first() == Some(&0) && offsets.last() == Some(&(results as i64))
}

/// The files that writing results, of a search by radius or not, would replace or delete.
pub fn replaced_by_results(folder: &Path, by_radius: bool) -> Vec<PathBuf> {
    let offsets = (by_radius || holds_ranges(folder)).then_some(OFFSETS);
    let paths = [IDS, DISTANCES].into_iter().chain(offsets).map(|name| folder.join(name));
    paths.filter(|path| path.exists()).collect()
}

/// Fails if any of those files is not from an earlier search.
pub fn check_results_folder(folder: &Path, by_radius: bool) -> Result<()> {
    let (ids, distances) =
        (shape(&folder.join(IDS), Stored::Signed(8)), shape(&folder.join(DISTANCES), Stored::F32));
    let earlier: &[&str] = match ids.filter(|_| ids == distances) {
        Some((false, _)) => &[IDS, DISTANCES],
        Some(_) if holds_ranges(folder) => &[IDS, DISTANCES, OFFSETS],
        _ => &[],
    };
    let is_foreign = |path: &PathBuf| !earlier.iter().any(|name| path.ends_with(name));
    replaced_by_results(folder, by_radius).into_iter().find(is_foreign).map_or(Ok(()), |path| {
        let reason = "this is not part of an earlier search's results, and would be lost; move it, or name \
                      another folder for the output";
        Err(Error::invalid_file(path, reason))
    })
}

/// Whether a `.npy` file of this type has only one axis, and its shape.
fn shape(path: &Path, stored: Stored) -> Option<(bool, [usize; 2])> {
    let file =
        path.is_file().then(|| Content::open(path))?.ok().filter(|file| file.starts_with(npy::MAGIC))?;
    let array = npy::read(&file).ok().filter(|array| array.stored == stored)?;
    Some((array.is_flat, [array.rows, array.columns]))
}
