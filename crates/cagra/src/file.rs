//! Saving and loading. `docs/index-files.md` lists the fields.

use std::path::Path;

use warpnear_index::internal::Numbering;
use warpnear_store::internal::{Fields, Writer, read_file};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Device, ElementType, Error, MAX_DIM, MatrixView, Result, Value, Vectors};

use crate::Index;
use crate::parts::Parts;

const KIND: &str = "cagra";

/// A matrix comes to the host in pieces of about this many values.
const PIECE: usize = 16 << 20;

impl Index {
    /// Writes the index to a file that any device can [`load`](Self::load).
    ///
    /// The file is replaced in one step, so after a failure or a crash it is the old one or the new one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Writer::save(path.as_ref(), KIND, |out| self.write(out))
    }

    /// Reads a saved index onto `device`. A file that was cut short or changed is an error.
    pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        read_file(path.as_ref(), |bytes| Self::from_bytes(device, bytes))
    }

    /// The bytes that [`save`](Self::save) writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Writer::to_bytes(KIND, |out| self.write(out))
    }

    /// Like [`load`](Self::load), from a file's bytes.
    pub fn from_bytes(device: &Device, bytes: &[u8]) -> Result<Self> {
        Self::from_fields(device, &Fields::read_kind(bytes, KIND)?)
    }

    fn write(&self, out: &mut Writer<'_>) -> Result<()> {
        let Parts { metric, intermediate_degree, seed, numbering, rows, ids, links, entries, grid } =
            self.parts();
        out.text("metric", metric)?;
        out.text("element", rows.element_type())?;
        out.number("dim", rows.dim())?;
        out.number("degree", links.columns())?;
        out.number("intermediate_degree", intermediate_degree)?;
        out.array("seed", &[seed])?;
        numbering.write(out)?;
        out.array("entries", entries)?;
        if let Some((centre, step)) = grid {
            out.array("grid_centre", centre)?;
            out.array("grid_step", &[step])?;
        }
        write_matrix(out, "ids", ids)?;
        write_matrix(out, "links", links)?;
        write_matrix(out, "rows", rows.bytes())
    }

    #[doc(hidden)]
    pub fn from_fields(device: &Device, fields: &Fields<'_>) -> Result<Self> {
        let element = fields.choice("element", ElementType::ALL.iter().map(|&element| (element, element)))?;
        let (dim, degree) = (fields.number("dim")?, fields.number("degree")?);
        Error::check_range("the dimension", dim, 1..=MAX_DIM)?;
        let ids = fields.array::<i64>("ids")?;
        let (count, row_bytes) = (ids.len(), dim * element.size());
        let (links, rows) =
            (fields.matrix("links", [count, degree])?, fields.matrix("rows", [count, row_bytes])?);
        let centre =
            fields.find("grid_centre").map(|_| fields.matrix("grid_centre", [1, dim])).transpose()?;
        let grid =
            centre.as_deref().map(|centre| fields.matrix("grid_step", [1, 1]).map(|step| (centre, step[0])));
        let mut copy = Vec::new();
        let parts = Parts {
            metric: fields.text("metric")?.parse()?,
            intermediate_degree: fields.number("intermediate_degree")?,
            seed: fields.matrix("seed", [1, 1])?[0],
            numbering: Numbering::read(fields)?,
            rows: Vectors::from_any_bytes(
                MatrixView::from_slice(&rows, [count, row_bytes])?,
                element,
                &mut copy,
            )?,
            ids: MatrixView::from_slice(&ids, [count, 1])?,
            links: MatrixView::from_slice(&links, [count, degree])?,
            entries: &fields.array("entries")?,
            grid: grid.transpose()?,
        };
        Self::from_parts(device, parts)
    }
}

fn write_matrix<T: Value>(out: &mut Writer<'_>, name: &str, matrix: MatrixView<'_, T>) -> Result<()> {
    let pieces =
        batches(matrix.rows(), PIECE / matrix.columns()).map(|rows| matrix.slice_rows(rows)?.to_vec());
    out.pieces(name, matrix.rows() * matrix.columns(), pieces)
}
