//! The rows of many files, of which one piece at a time is in memory. They are read once to be counted and checked, and
//! then again to be used.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use warpnear::{AddReport, Ids};
use warpnear_core::internal::{try_collect, try_extend};
use warpnear_core::{Error, Result};
use warpnear_index::internal::Repeats;
use warpnear_io::internal::{EarlierRows, Pieces, StoredAs};
use warpnear_io::{ReadParams, VectorFile};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{ElementType, Vectors};

use crate::append::{IdsOption, ids_of, refused};
use crate::{input, progress};

/// How many numbers a piece has at most, where its file allows.
const PIECE_VALUES: usize = 1 << 25;

pub struct DataSet {
    files: Vec<File>,
    params: ReadParams,
    /// It has admitted the wide rows, and learns their ids as they are fed.
    pub earlier: EarlierRows,
    /// From a file of their own.
    ids: Option<Vec<i64>>,
    pub rows: usize,
    pub dim: usize,
    /// That of all files, or else f32, which holds every type.
    pub element: ElementType,
}

struct File {
    path: PathBuf,
    rows: usize,
    /// Its pieces, if it is all there is or cannot be read again, as a pipe cannot.
    held: Option<Vec<VectorFile>>,
}

impl DataSet {
    /// Reads the files for the first time. `look` sees each piece, unless there is only the one that is [`whole`](Self::whole).
    pub fn survey(
        paths: &[PathBuf],
        naming: &IdsOption,
        (tables, earlier): (&input::Tables, &EarlierRows),
        mut look: impl FnMut(Vectors<'_>) -> Result<()>,
    ) -> Result<Self> {
        let (params, element) = (naming.column_of(tables.params()).after(earlier), ElementType::F32);
        let mut all =
            Self { files: Vec::new(), params, earlier: earlier.clone(), ids: None, rows: 0, dim: 0, element };
        let (mut noted, mut first) = (HashSet::new(), None::<&Path>);
        let bar = progress::of_files(paths.len());
        for path in paths {
            let pieces = Pieces::open(path, &all.params, PIECE_VALUES)?;
            let is_whole = paths.len() == 1 && pieces.count() == 1;
            let mut file =
                File { path: path.clone(), rows: 0, held: (is_whole || !path.is_file()).then(Vec::new) };
            for number in 0..pieces.count() {
                let Some(piece) = pieces.read_part(number, &all.params)? else { continue };
                let rows = piece.vectors();
                for note in piece.notes().iter().filter(|&note| noted.insert(note.clone())) {
                    bar.suspend(|| eprintln!("note: {}: {note}", path.display()));
                }
                if first.is_none() {
                    (all.dim, all.element, all.params) =
                        (rows.dim(), rows.element_type(), all.params.like(piece.shape()));
                }
                input::check_dim(path, rows, first.get_or_insert(path), all.dim)?;
                input::check_ids(path, piece.ids().unwrap_or_default(), file.rows)?;
                if rows.element_type() != all.element {
                    all.element = ElementType::F32;
                }
                if !is_whole {
                    look(rows)?;
                }
                earlier.end_part(rows.rows());
                (file.rows, all.rows) = (file.rows + rows.rows(), all.rows + rows.rows());
                if let Some(held) = &mut file.held {
                    held.push(piece);
                }
            }
            all.files.push(file);
            bar.inc(1);
        }
        drop(bar);
        if first.is_none() {
            return Err(Error::invalid_file(
                &paths[0],
                "it is empty, or has no rows; save a row of numbers for each vector",
            ));
        }
        let name =
            if let [only] = paths { only.display().to_string() } else { format!("{} files", paths.len()) };
        // The second reading need not check the rounding again.
        Ok(Self { ids: naming.read(&name, all.rows, tables)?, params: all.params.round(true), ..all })
    }

    /// A file that has rows.
    pub fn first_path(&self) -> &Path {
        &self.files.iter().find(|file| file.rows > 0).unwrap_or(&self.files[0]).path
    }

    /// All rows, if they are one piece.
    pub fn whole(&self) -> Option<Vectors<'_>> {
        let [File { held: Some(pieces), .. }] = &self.files[..] else { return None };
        (pieces.len() == 1).then(|| pieces[0].vectors())
    }

    /// The ids of all rows, if they have any.
    pub fn given_ids(&self) -> Result<Vec<i64>> {
        if let Some(ids) = &self.ids {
            return try_collect(ids.iter().copied());
        }
        let mut ids = Vec::new();
        for file in &self.files {
            self.each_piece(file, |piece| {
                try_extend(&mut ids, piece.ids().unwrap_or_default().iter().copied())
            })?;
        }
        Ok(ids)
    }

    /// Gives `take` all rows in their order, up to `most` at a time, under a bar. It warns of those that are skipped, and
    /// returns how many were added, and in place of how many. Rows without ids are numbered from `first_id`.
    pub fn feed(
        &self,
        most: usize,
        (first_id, repeats): (i64, Repeats),
        mut take: impl FnMut(Vectors<'_>, Ids<'_>) -> Result<AddReport>,
    ) -> Result<[usize; 2]> {
        let (bar, mut start, mut totals) = (progress::bar("adding", self.rows), 0, [0, 0]);
        for file in &self.files {
            let (mut done, mut skipped) = (0, Vec::new());
            self.each_piece(file, |piece| {
                let rows = piece.vectors();
                let ids = piece.ids().or(self.ids.as_ref().map(|ids| &ids[start + done..]));
                for batch in batches(rows.rows(), most) {
                    let report = take(rows.slice_rows(batch.clone())?, ids_of(ids, batch.clone()));
                    let report = report.map_err(|error| refused(&file.path, done, error))?;
                    let naming =
                        (ids.map(|ids| &ids[batch.clone()]), first_id.saturating_add((start + done) as i64));
                    self.earlier.stored(
                        batch.len(),
                        StoredAs::by(repeats == Repeats::Replaced, naming, &report.skipped),
                    );
                    skipped.extend(report.skipped.iter().map(|row| done + row));
                    (done, totals) =
                        (done + batch.len(), [totals[0] + report.added, totals[1] + report.replaced]);
                    bar.inc(batch.len() as u64);
                }
                Ok(())
            })?;
            bar.suspend(|| input::warn_of_rows(&file.path, &skipped, file.rows, "they are skipped"));
            start += file.rows;
        }
        Ok(totals)
    }

    fn each_piece(&self, file: &File, mut take: impl FnMut(&VectorFile) -> Result<()>) -> Result<()> {
        if let Some(held) = &file.held {
            return held.iter().try_for_each(take);
        }
        let changed =
            || Error::invalid_file(&file.path, "it has changed while it was read; run the command again");
        let (pieces, mut left) = (Pieces::open(&file.path, &self.params, PIECE_VALUES)?, file.rows);
        for number in 0..pieces.count() {
            if let Some(piece) = pieces.read_part(number, &self.params)? {
                left = left.checked_sub(piece.vectors().rows()).ok_or_else(changed)?;
                take(&piece)?;
            }
        }
        if left == 0 { Ok(()) } else { Err(changed()) }
    }
}
