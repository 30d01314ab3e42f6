//! A store's fields of an index file.

use warpnear_core::internal::check_interrupt;
use warpnear_search::internal::Picked;
use warpnear_store::internal::{Fields, Writer};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{ElementType, MAX_DIM, MatrixView, Value};

use super::RowStore;
use crate::numbering::Numbering;
use crate::{Device, Error, Result, Vectors};

/// A matrix comes to the host in pieces of about this many values.
const PIECE: usize = 16 << 20;

impl RowStore {
    /// Hidden rows are left out, unless something else counts on the rows' numbers.
    pub fn write(&self, out: &mut Writer<'_>, keeps_hidden: bool) -> Result<()> {
        out.text("element", self.element)?;
        out.number("dim", self.dim)?;
        self.numbering.write(out)?;
        if self.stays_on_host {
            out.text("originals_place", "host")?;
        }
        let bytes = self.rows().bytes();
        if keeps_hidden || self.hidden == 0 {
            write_matrix(out, "ids", self.row_ids())?;
            return write_matrix(out, "rows", bytes);
        }
        out.array("ids", &self.ids()?)?;
        let visible = self.select(None)?.rows_below(self.count)?;
        let pieces = visible
            .chunks(PIECE / bytes.columns())
            .map(|rows| Picked::new(self.rows(), rows)?.bytes().to_vec());
        out.pieces("rows", visible.len() * bytes.columns(), pieces)
    }

    /// Reads what [`write`](Self::write) wrote.
    pub fn read(device: &Device, fields: &Fields<'_>) -> Result<Self> {
        let element = fields.choice("element", ElementType::ALL.iter().map(|&element| (element, element)))?;
        let (dim, ids, mut copy) = (fields.number("dim")?, fields.array::<i64>("ids")?, Vec::new());
        Error::check_range("the dimension", dim, 1..=MAX_DIM)?;
        let shape = [ids.len(), dim * element.size()];
        let bytes = fields.matrix("rows", shape)?;
        let rows = Vectors::from_any_bytes(MatrixView::from_slice(&bytes, shape)?, element, &mut copy)?;
        rows.check_limits()?;
        let place =
            fields.find("originals_place").map(|_| fields.choice("originals_place", [(true, "host")]));
        let empty = Self::new(device, dim, element)?.staying_on_host(place.unwrap_or(Ok(false))?);
        empty.holding(rows, MatrixView::from_slice(&ids, [ids.len(), 1])?, Numbering::read(fields)?)
    }
}

/// Writes a field from any device.
pub fn write_matrix<T: Value>(out: &mut Writer<'_>, name: &str, matrix: MatrixView<'_, T>) -> Result<()> {
    let piece = |rows| check_interrupt().and_then(|()| matrix.slice_rows(rows)?.to_vec());
    out.pieces(
        name,
        matrix.rows() * matrix.columns(),
        batches(matrix.rows(), PIECE / matrix.columns()).map(piece),
    )
}
