//! The input of every algorithm: a view whose element type is a run-time value.

use std::ops::Range;

use warpnear_core::internal::Buffer;
use warpnear_core::{Device, Error, Result};

use crate::region::Region;
use crate::{Element, ElementType, Matrix, MatrixView};

/// The longest vector.
pub const MAX_DIM: usize = 65_536;

/// The most rows in a data set or an index.
pub const MAX_ROWS: usize = u32::MAX as usize - 1;

/// Borrowed vectors of any [`Element`] type, in host or device memory.
///
/// Functions take `impl Into<Vectors>`, so a `&Matrix` or a [`MatrixView`] can be passed as it is. Vectors
/// that are not on the device that does the work are copied there in batches.
#[derive(Clone, Copy, Debug)]
pub struct Vectors<'a> {
    pub(crate) region: Region<'a>,
    element: ElementType,
}

/// Holds a copy of vectors that were on another device.
#[derive(Default)]
pub struct Staging(Option<Buffer<u32>>);

impl<'a> Vectors<'a> {
    /// The number of vectors.
    #[inline]
    pub fn rows(&self) -> usize {
        self.region.rows
    }

    /// The length of each vector.
    #[inline]
    pub fn dim(&self) -> usize {
        self.region.row_bytes / self.element.size()
    }

    /// What the vectors are made of.
    #[inline]
    pub fn element_type(&self) -> ElementType {
        self.element
    }

    /// Where the memory is.
    pub fn device(&self) -> &'a Device {
        self.region.device
    }

    /// Some of the vectors.
    pub fn slice_rows(&self, range: Range<usize>) -> Result<Self> {
        Ok(Self { region: self.region.slice(range)?, ..*self })
    }

    /// The first vector, and each `step`-th after it.
    #[doc(hidden)]
    pub fn step_by(&self, step: usize) -> Self {
        Self { region: self.region.step_by(step), ..*self }
    }

    /// The typed view, if the elements are `T`.
    #[inline]
    pub fn downcast<T: Element>(&self) -> Option<MatrixView<'a, T>> {
        (self.element == T::TYPE).then(|| MatrixView::of_region(self.region))
    }

    /// Views bytes as vectors. They must be aligned for the element type.
    #[doc(hidden)]
    pub fn from_bytes(bytes: MatrixView<'a, u8>, element: ElementType) -> Self {
        let Region { address, row_bytes, stride_bytes, rows, .. } = bytes.region;
        let aligned = (address as usize | row_bytes | stride_bytes).is_multiple_of(element.size());
        assert!(aligned || rows == 0, "misaligned {element} rows");
        Self { region: bytes.region, element }
    }

    /// Like [`from_bytes`](Self::from_bytes). Bytes that are not aligned are copied into `copy`.
    #[doc(hidden)]
    pub fn from_any_bytes(
        bytes: MatrixView<'a, u8>,
        element: ElementType,
        copy: &'a mut Vec<u32>,
    ) -> Result<Self> {
        if (bytes.as_ptr().addr() | bytes.stride()).is_multiple_of(element.size()) {
            return Ok(Self::from_bytes(bytes, element));
        }
        *copy = bytes.region.to_vec()?;
        let copied = &bytemuck::cast_slice(copy)[..bytes.rows() * bytes.columns()];
        Ok(Self::from_bytes(MatrixView::from_slice(copied, [bytes.rows(), bytes.columns()])?, element))
    }

    /// The rows as bytes.
    #[doc(hidden)]
    #[inline]
    pub fn bytes(&self) -> MatrixView<'a, u8> {
        MatrixView::of_region(self.region)
    }

    /// Checks the limits on the dimension and the row count.
    #[doc(hidden)]
    pub fn check_limits(&self) -> Result<()> {
        Error::check_range("the dimension", self.dim(), 1..=MAX_DIM)?;
        Error::check_range("the number of rows", self.rows(), 0..=MAX_ROWS)
    }

    /// Checks that these vectors, called `what` in the message, have `expected` dimensions.
    #[doc(hidden)]
    pub fn check_dim(&self, what: &'static str, expected: usize) -> Result<()> {
        Error::check_dim(what, self.dim(), expected)
    }

    /// The bytes that [`on`](Self::on) takes for each row.
    #[doc(hidden)]
    pub fn staged_row_bytes(&self, device: &Device) -> usize {
        if self.device() == device { 0 } else { self.region.row_bytes }
    }

    /// These vectors if they are on `device`, else a copy that `staging` keeps.
    #[doc(hidden)]
    pub fn on<'b>(self, device: &Device, staging: &'b mut Staging) -> Result<Vectors<'b>>
    where
        'a: 'b,
    {
        if self.device() == device {
            return Ok(self);
        }
        staging.0 = None;
        let buffer = staging.0.insert(self.region.to_buffer(device)?);
        let Region { rows, row_bytes, .. } = self.region;
        let whole = MatrixView::of_buffer(buffer, [1, buffer.len()]).region;
        Ok(Vectors {
            region: Region { rows, row_bytes, stride_bytes: row_bytes, ..whole },
            element: self.element,
        })
    }
}

impl<'a, T: Element> From<MatrixView<'a, T>> for Vectors<'a> {
    fn from(view: MatrixView<'a, T>) -> Self {
        Self { region: view.region, element: T::TYPE }
    }
}

impl<'a, T: Element> From<&'a Matrix<T>> for Vectors<'a> {
    fn from(matrix: &'a Matrix<T>) -> Self {
        matrix.view().into()
    }
}

/// `0..total` in ranges of at most `most`, as even as they can be.
pub fn batches(total: usize, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let size = total.div_ceil(total.div_ceil(most.max(1)).max(1)).max(1);
    (0..total).step_by(size).map(move |start| start..total.min(start + size))
}
