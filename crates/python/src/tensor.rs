//! An array that Python has lent for one call.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use warpnear::{Device, Error, Matrix, MatrixView, NeighborsMut, Result, Value, Vectors, bf16, f16};

use crate::call::exception;
use crate::dlpack::{self, DataType, Description};

/// Rows with evenly spaced starts, or one column. The lender has finished its own work on them, or ordered it
/// before CUDA's legacy stream, which each thread's own stream waits for.
pub struct Tensor {
    device: Device,
    address: usize,
    data_type: DataType,
    shape: [usize; 2],
    stride: usize,
    _lent: Py<PyAny>,
}

/// A value with a DLPack type.
pub trait Typed: Value {
    const DATA_TYPE: DataType;
}

macro_rules! typed {
    ($($type:ty => $name:ident),*) => {$(
        impl Typed for $type {
            const DATA_TYPE: DataType = DataType::$name;
        }
    )*};
}

typed!(f32 => F32, f16 => F16, bf16 => BF16, u8 => U8, i8 => I8, i64 => I64);

impl<'py> FromPyObject<'_, 'py> for Tensor {
    type Error = PyErr;

    fn extract(lent: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Description::read(&lent, |description| Self::new(description, lent.to_owned().unbind()))
    }
}

impl Tensor {
    fn new(description: &Description, lent: Py<PyAny>) -> PyResult<Self> {
        let device = match description.device_type {
            dlpack::CPU | dlpack::CUDA_PINNED => Device::cpu(),
            dlpack::CUDA | dlpack::CUDA_MANAGED => {
                Device::cuda(description.device_number as usize).map_err(exception)?
            }
            other => {
                return Err(refusal(&format!("is on a DLPack device of type {other}; use the CPU or CUDA")));
            }
        };
        let ([rows, columns], [stride, step]) = match (description.shape(), description.strides()) {
            (&[rows], strides) => ([rows, 1], [strides.map_or(1, |strides| strides[0]), 1]),
            (&[rows, columns], None) => ([rows, columns], [columns, 1]),
            (&[rows, columns], Some(&[stride, step])) => ([rows, columns], [stride, step]),
            (shape, _) => return Err(refusal(&format!("has the shape {shape:?}; give it one or two axes"))),
        };
        let is_empty = rows == 0 || columns == 0;
        let stride = if rows == 1 || is_empty { columns } else { stride };
        // An empty array's address may be null.
        let address = if is_empty { align_of::<i64>() } else { description.address() };
        if address == 0 {
            return Err(refusal("has no memory behind it; supply one that holds its values"));
        }
        let data_type = description.data_type;
        if !is_empty
            && (stride < columns || step != 1 && columns > 1 || !address.is_multiple_of(data_type.size()))
        {
            return Err(refusal("is not stored row after row; make it contiguous"));
        }
        let (shape, stride) = ([rows as usize, columns as usize], stride as usize);
        Ok(Self { device, address, data_type, shape, stride, _lent: lent })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn view<T: Typed>(&self) -> Result<MatrixView<'_, T>> {
        let start = self.start::<T>()?;
        // SAFETY: what was lent keeps these aligned rows alive. The docs ask that no thread write to them.
        Ok(unsafe { MatrixView::from_raw_parts(&self.device, start, self.shape, self.stride) })
    }

    pub fn vectors(&self) -> Result<Vectors<'_>> {
        match self.data_type {
            DataType::F16 => self.view::<f16>().map(Vectors::from),
            DataType::BF16 => self.view::<bf16>().map(Vectors::from),
            DataType::U8 => self.view::<u8>().map(Vectors::from),
            DataType::I8 => self.view::<i8>().map(Vectors::from),
            _ => self.view::<f32>().map(Vectors::from),
        }
    }

    fn start<T: Typed>(&self) -> Result<*mut T> {
        if self.data_type != T::DATA_TYPE {
            let (found, wanted) = (self.data_type, std::any::type_name::<T>());
            return Err(Error::InvalidInput(format!("an array holds {found:?}; convert it to {wanted}")));
        }
        Ok(std::ptr::with_exposed_provenance_mut(self.address))
    }

    /// The start of room that the package has made for a result, and that nothing else refers to yet.
    fn room<T: Typed>(&mut self, shape: [usize; 2]) -> Result<*mut T> {
        assert!(self.shape == shape && self.stride == shape[1], "room for a result has its shape");
        self.start()
    }

    /// Results for a result on the host, which the package has zeroed.
    pub fn host_room<T: Typed>(&mut self, shape: [usize; 2]) -> Result<&mut [T]> {
        assert!(self.device.is_cpu(), "this room is on the host");
        // SAFETY: it is aligned, contiguous, of this shape, initialised, and borrowed exclusively.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.room(shape)?, shape[0] * shape[1]) })
    }

    /// Copies a result into the room for it.
    pub fn fill<T: Typed>(&mut self, result: &Matrix<T>) -> Result<()> {
        let (to, count) =
            (self.room::<T>([result.rows(), result.columns()])?, result.rows() * result.columns());
        let (mut copy, bytes) = (None, count * size_of::<T>());
        let from = result.view().on(&self.device, &mut copy)?.as_ptr();
        // SAFETY: both are `count` values on this device, in different allocations.
        unsafe {
            match self.device.accelerator() {
                Some(card) => card.copy(from.addr() as u64, to.addr() as u64, bytes)?,
                None => to.copy_from_nonoverlapping(from, count),
            }
        }
        self.device.synchronize()
    }
}

/// The number of rows and of the card, or −1 for the host, if this is a matrix of vectors that needs no conversion.
#[pyfunction]
pub fn plain_rows(lent: &Bound<'_, PyAny>) -> PyResult<Option<(i64, i32)>> {
    Description::read(lent, |array| {
        let &[rows, columns] = array.shape() else { return Ok(None) };
        let is_by_rows = array.strides().is_none_or(|strides| strides[0] >= columns && strides[1] == 1);
        let card = if array.device_type == dlpack::CUDA { array.device_number } else { -1 };
        Ok((is_by_rows && DataType::ELEMENTS.contains(&array.data_type)).then_some((rows, card)))
    })
}

fn refusal(problem: &str) -> PyErr {
    PyValueError::new_err(format!("an array {problem}"))
}

/// Results for ids and distances.
#[derive(FromPyObject)]
pub struct Results(pub Tensor, pub Tensor);

impl Results {
    pub fn k(&self) -> usize {
        self.0.shape[1]
    }

    pub fn neighbors(&mut self) -> Result<NeighborsMut<'_>> {
        let Self(ids, distances) = self;
        assert!(ids.device == distances.device, "room for results is on one device");
        let (id_start, distance_start) = (ids.room(ids.shape)?, distances.room(ids.shape)?);
        // SAFETY: both are aligned, zeroed if on the host, of this shape, and borrowed exclusively.
        Ok(unsafe { NeighborsMut::from_raw_parts(&ids.device, id_start, distance_start, ids.shape) })
    }
}
