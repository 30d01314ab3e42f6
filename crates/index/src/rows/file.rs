//! A store's fields of an index file.

use warpnear_core::internal::{Buffer, let_go, pieces};
use warpnear_search::internal::{Picked, Table};
use warpnear_store::internal::{Fields, Writer};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{MAX_DIM, MAX_ROWS, MatrixView, Value};

use super::{RowShape, RowStore};
use crate::files::{read_element, refuse_mapping};
use crate::numbering::Numbering;
use crate::{Device, Error, Result, Vectors};

impl RowShape {
    /// That of a file's rows, and how many it has.
    pub fn read(fields: &Fields<'_>) -> Result<(Self, usize)> {
        let element = read_element(fields)?;
        let (dim, rows) = (fields.number("dim")?, fields.array::<u8>("ids")?.len() / size_of::<i64>());
        Error::check_range("the dimension", dim, 1..=MAX_DIM)?;
        Error::check_range("the number of rows", rows, 0..=MAX_ROWS)?;
        fields.matrix::<u8>("rows", [rows, dim * element.size()])?;
        let place =
            fields.find("originals_place").map(|_| fields.choice("originals_place", [(true, "host")]));
        Ok((Self { dim, element, stays_on_host: place.unwrap_or(Ok(false))? }, rows))
    }
}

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
        let (shown, most) = (self.select(None)?, Writer::piece_rows(self.device(), bytes.columns() + 16));
        let visible = |all: MatrixView<'_, u8>, piece: std::ops::Range<usize>| {
            let own = piece.clone().filter(|&row| shown.allows(row as i64)).map(|row| row as u32);
            let values = Picked::new(all.into(), &Vec::from_iter(own))?.bytes().to_vec();
            all.slice_rows(piece)?.let_go();
            values
        };
        [("ids", self.row_ids().bytes()), ("rows", bytes)].into_iter().try_for_each(|(name, all)| {
            let pieces = batches(self.count, most).map(|piece| visible(all, piece));
            out.pieces(name, self.visible() * all.columns(), pieces)
        })
    }

    /// Reads what [`write`](Self::write) wrote.
    pub fn read(device: &Device, fields: &Fields<'_>) -> Result<Self> {
        let ((RowShape { dim, element, stays_on_host }, count), mut copy) =
            (RowShape::read(fields)?, Vec::new());
        let shape = [count, dim * element.size()];
        let (bytes, ids) = (fields.matrix("rows", shape)?, fields.matrix::<i64>("ids", [count, 1])?);
        let (empty, numbering) =
            (Self::new(device, dim, element)?.staying_on_host(stays_on_host), Numbering::read(fields)?);
        if !fields.is_mapped() {
            let rows = Vectors::from_any_bytes(MatrixView::from_slice(&bytes, shape)?, element, &mut copy)?;
            return empty.holding(rows, MatrixView::from_slice(&ids, [count, 1])?, numbering);
        }
        if !device.is_cpu() {
            return Err(refuse_mapping(device));
        }
        let mut store = Self {
            filed: Some(Buffer::mapped(device, &bytes)),
            ids: Table { buffer: Buffer::mapped(device, &ids), columns: 1 },
            numbering,
            ..empty
        };
        for piece in pieces(count, size_of::<i64>()) {
            let ids = &ids[piece?];
            store.count_in(ids);
            let_go(ids);
        }
        Ok(store)
    }
}

/// Writes a field from any device.
pub fn write_matrix<T: Value>(out: &mut Writer<'_>, name: &str, matrix: MatrixView<'_, T>) -> Result<()> {
    let most = Writer::piece_rows(matrix.device(), matrix.bytes().columns());
    let pieces = batches(matrix.rows(), most).map(|rows| {
        let piece = matrix.slice_rows(rows)?;
        piece.to_vec().inspect(|_| piece.let_go())
    });
    out.pieces(name, matrix.rows() * matrix.columns(), pieces)
}
