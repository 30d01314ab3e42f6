//! Inputs with one value for each row.

use crate::{Error, Matrix, MatrixView, Result, Value};

/// Borrowed values, one for each row: a slice, or a matrix of one column or one row on any device.
#[derive(Clone, Copy, Debug)]
pub struct Column<'a, T>(MatrixView<'a, T>);

impl<'a, T: Value> Column<'a, T> {
    /// The values as a matrix of one column. Errors call them `what`.
    #[doc(hidden)]
    pub fn view(self, what: &str) -> Result<MatrixView<'a, T>> {
        let view = self.0;
        match [view.rows(), view.columns()] {
            [_, 1] => Ok(view),
            // SAFETY: these are the same elements.
            [1, len] => Ok(unsafe { MatrixView::from_raw_parts(view.device(), view.as_ptr(), [len, 1], 1) }),
            [rows, columns] => Err(Error::InvalidInput(format!(
                "the {what} are a matrix of {rows} × {columns}; supply one column or one row"
            ))),
        }
    }

    /// Like [`view`](Self::view), and checks that there are `rows` values.
    #[doc(hidden)]
    pub fn for_rows(self, what: &str, rows: usize) -> Result<MatrixView<'a, T>> {
        let view = self.view(what)?;
        if view.rows() == rows {
            return Ok(view);
        }
        Err(Error::InvalidInput(format!(
            "there are {} {what} for {rows} rows; supply one for each",
            view.rows()
        )))
    }
}

impl<'a, T: Value> From<MatrixView<'a, T>> for Column<'a, T> {
    fn from(view: MatrixView<'a, T>) -> Self {
        Self(view)
    }
}

impl<'a, T: Value> From<&'a Matrix<T>> for Column<'a, T> {
    fn from(matrix: &'a Matrix<T>) -> Self {
        Self(matrix.view())
    }
}

impl<'a, T: Value> From<&'a [T]> for Column<'a, T> {
    fn from(values: &'a [T]) -> Self {
        Self(MatrixView::from_slice(values, [values.len(), 1]).expect("a slice is a column"))
    }
}

impl<'a, T: Value> From<&'a Vec<T>> for Column<'a, T> {
    fn from(values: &'a Vec<T>) -> Self {
        values.as_slice().into()
    }
}

impl<'a, T: Value, const N: usize> From<&'a [T; N]> for Column<'a, T> {
    fn from(values: &'a [T; N]) -> Self {
        values.as_slice().into()
    }
}
