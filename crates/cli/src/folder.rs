//! The files of vectors in a folder.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use warpnear_core::{Error, Result};
use warpnear_io::internal::vector_extension;

/// These files, with those that a folder and its subfolders hold in its place. The `others` are no vectors.
pub fn expand(paths: &[PathBuf], others: &[&PathBuf]) -> Result<Vec<PathBuf>> {
    let others = Vec::from_iter(others.iter().filter_map(|other| other.canonicalize().ok()));
    let mut files = Vec::new();
    for path in paths {
        match path.is_dir() {
            true => files.extend(vector_files(path, &others)?),
            false => files.push(path.clone()),
        }
    }
    Ok(files)
}

fn vector_files(folder: &Path, others: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    walk(folder, &mut found)?;
    found.retain(|path| !path.canonicalize().is_ok_and(|path| others.contains(&path)));
    let (files, rest): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|path| vector_extension(path).is_some());
    let refuse = |reason: String| Err(Error::invalid_file(folder, reason));
    let Some(first) = files.first() else {
        return refuse(
            "it has no files named as those of vectors are, such as .npy, .parquet or .csv; name the files"
                .into(),
        );
    };
    // One kind is then likely to describe the rows of the other.
    if let Some(other) = files.iter().find(|file| vector_extension(file) != vector_extension(first)) {
        let [first, other] = [first, other].map(|file| file.display());
        return refuse(format!(
            "it has files of two formats, {first} and {other}; name those with the vectors"
        ));
    }
    if let [first, more @ ..] = &rest[..] {
        let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        eprintln!("note: {}: left out {}{more}", folder.display(), first.display());
    }
    Ok(files)
}

/// Leaves out hidden entries, and those such as Spark's `_SUCCESS`. A link to a folder is not followed.
fn walk(folder: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    let entries = folder.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut entries = entries.map_err(|source| Error::io(folder, source))?;
    entries.retain(|entry| !entry.file_name().to_string_lossy().starts_with(['.', '_']));
    entries.sort_by_cached_key(|entry| (natural_order(&entry.file_name()), entry.file_name()));
    for entry in entries {
        match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            true => walk(&entry.path(), found)?,
            false => found.push(entry.path()),
        }
    }
    Ok(())
}

/// Puts `part-2` before `part-10`: each run of digits is padded to the length that no name exceeds.
fn natural_order(name: &OsStr) -> Vec<u8> {
    const LONGEST_NAME: usize = 255;
    let runs = name.as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let padding =
        |run: &[u8]| if run[0].is_ascii_digit() { LONGEST_NAME.saturating_sub(run.len()) } else { 0 };
    runs.flat_map(|run| std::iter::repeat_n(b'0', padding(run)).chain(run.iter().copied())).collect()
}
