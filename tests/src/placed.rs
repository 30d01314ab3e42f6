//! Data sets in their own element type, on a device.

use std::iter::repeat_n;
use std::ops::Range;

use warpnear_tensor::{Device, Element, ElementType, Matrix, Result, Vectors, bf16, f16};

use crate::Rows;

/// How many unused elements come before and after each row. They hold NaN, or 99 among bytes.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Elements before each row.
    pub before: usize,
    /// Elements after each row.
    pub after: usize,
}

impl Layout {
    /// No gaps.
    pub const CONTIGUOUS: Self = Self { before: 0, after: 0 };

    /// For rows of whole 16-byte pieces: gaps that keep the alignment, that spoil the start's alone, the
    /// stride's alone, and both.
    pub const GAPPED: [Self; 4] = [
        Self { before: 16, after: 16 },
        Self { before: 1, after: 15 },
        Self { before: 0, after: 1 },
        Self { before: 2, after: 4 },
    ];
}

trait AnyMatrix: Send + Sync {
    fn columns(&self, range: Range<usize>) -> Vectors<'_>;
}

impl<T: Element> AnyMatrix for Matrix<T> {
    fn columns(&self, range: Range<usize>) -> Vectors<'_> {
        self.view().slice_columns(range).expect("the columns are inside the layout").into()
    }
}

/// [`Rows`] on a device. `&Placed` is an input.
pub struct Placed {
    matrix: Box<dyn AnyMatrix>,
    columns: Range<usize>,
}

fn matrix<T: Element>(
    rows: &Rows,
    device: &Device,
    Layout { before, after }: Layout,
    narrow: impl Fn(f32) -> T,
) -> Result<Box<dyn AnyMatrix>> {
    let (filler, stride) = (if size_of::<T>() == 1 { 99.0 } else { f32::NAN }, before + rows.dim() + after);
    let mut values = Vec::with_capacity(rows.rows() * stride);
    for row in rows.values().chunks(rows.dim()) {
        let padded = repeat_n(filler, before).chain(row.iter().copied()).chain(repeat_n(filler, after));
        values.extend(padded.map(&narrow));
    }
    Ok(Box::new(Matrix::from_vec(device, values, [rows.rows(), stride])?))
}

impl Placed {
    pub(crate) fn new(rows: &Rows, device: &Device, layout: Layout) -> Result<Self> {
        let matrix = match rows.element_type() {
            ElementType::F16 => matrix(rows, device, layout, f16::from_f32),
            ElementType::Bf16 => matrix(rows, device, layout, bf16::from_f32),
            ElementType::U8 => matrix(rows, device, layout, |value| value as u8),
            ElementType::I8 => matrix(rows, device, layout, |value| value as i8),
            _ => matrix(rows, device, layout, |value| value),
        }?;
        Ok(Self { matrix, columns: layout.before..layout.before + rows.dim() })
    }

    /// The rows as an input.
    pub fn vectors(&self) -> Vectors<'_> {
        self.matrix.columns(self.columns.clone())
    }
}

impl<'a> From<&'a Placed> for Vectors<'a> {
    fn from(placed: &'a Placed) -> Self {
        placed.vectors()
    }
}
