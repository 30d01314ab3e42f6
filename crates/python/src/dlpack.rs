//! DLPack's two ways to lend an array: a capsule, of version 1 or from before there were versions, and the
//! quicker exchange API of the array's class.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};
use pyo3::{ffi, intern};

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
pub const CUDA_PINNED: i32 = 3;
pub const CUDA_MANAGED: i32 = 13;

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl DataType {
    pub const I8: Self = Self::of(0, 8);
    pub const I64: Self = Self::of(0, 64);
    pub const U8: Self = Self::of(1, 8);
    pub const F16: Self = Self::of(2, 16);
    pub const F32: Self = Self::of(2, 32);
    pub const BF16: Self = Self::of(4, 16);

    pub const ELEMENTS: [Self; 5] = [Self::F32, Self::F16, Self::BF16, Self::U8, Self::I8];

    const fn of(code: u8, bits: u8) -> Self {
        Self { code, bits, lanes: 1 }
    }

    pub fn size(self) -> usize {
        usize::from(self.bits) * usize::from(self.lanes) / 8
    }
}

/// `DLTensor`, which an unversioned capsule starts with.
#[repr(C)]
pub struct Description {
    data: *mut c_void,
    pub device_type: i32,
    pub device_number: i32,
    axes: i32,
    pub data_type: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    description: Description,
}

type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut Description) -> c_int;

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
struct Exchange {
    major: u32,
    minor: u32,
    older: *const c_void,
    owning_functions: [*const c_void; 3],
    describe: Option<Describe>,
}

/// How arrays of this class describe themselves without a capsule, if they can.
pub fn describer(class: &Bound<'_, PyType>) -> Option<Describe> {
    // A process seldom has more than one such class.
    static FIRST: OnceLock<(Py<PyType>, Describe)> = OnceLock::new();
    if let Some(&(_, describe)) = FIRST.get().filter(|(first, _)| first.is(class)) {
        return Some(describe);
    }
    let table = class.getattr(intern!(class.py(), "__dlpack_c_exchange_api__")).ok()?;
    let table = table.cast::<PyCapsule>().ok()?.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
    // SAFETY: every version starts with its number, and the table lasts as long as the process.
    let describe =
        unsafe { (table.cast::<u32>().read() == 1).then(|| table.cast::<Exchange>().as_ref().describe)?? };
    FIRST.get_or_init(|| (class.clone().unbind(), describe));
    Some(describe)
}

impl Description {
    /// Has `read` look at a capsule, or an array that has a [`describer`]. The elements last as long as that does.
    pub fn read<T>(lent: &Bound<'_, PyAny>, read: impl FnOnce(&Self) -> PyResult<T>) -> PyResult<T> {
        if let Ok(capsule) = lent.cast::<PyCapsule>() {
            return read(Self::in_capsule(capsule)?);
        }
        let describe = describer(&lent.get_type()).expect("the package lends other arrays as capsules");
        let mut description = MaybeUninit::uninit();
        // SAFETY: the function is that of the array's own class, and we hold the GIL.
        match unsafe { describe(lent.as_ptr(), description.as_mut_ptr()) } {
            // SAFETY: it has succeeded. The shape and the strides last until Python runs again.
            0 => read(unsafe { description.assume_init_ref() }),
            _ => Err(PyErr::fetch(lent.py())),
        }
    }

    /// The capsule is left unconsumed, so it gives the array back when Python drops it.
    fn in_capsule<'a>(capsule: &'a Bound<'_, PyCapsule>) -> PyResult<&'a Self> {
        if capsule.is_valid_checked(Some(c"dltensor")) {
            // SAFETY: that is what a capsule of this name holds, for as long as it lives.
            return Ok(unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast().as_ref() });
        }
        let pointer = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        // SAFETY: every version starts with its number.
        match unsafe { pointer.cast::<u32>().read() } {
            // SAFETY: this is the layout of version 1, and the capsule holds it for as long as it lives.
            1 => Ok(&unsafe { pointer.cast::<Versioned>().as_ref() }.description),
            major => Err(PyBufferError::new_err(format!("DLPack {major} is too new; upgrade warpnear"))),
        }
    }

    pub fn address(&self) -> usize {
        self.data.expose_provenance() + self.byte_offset as usize
    }

    pub fn shape(&self) -> &[i64] {
        self.per_axis(self.shape).unwrap_or_default()
    }

    /// In elements. Without them, the array is contiguous.
    pub fn strides(&self) -> Option<&[i64]> {
        self.per_axis(self.strides)
    }

    fn per_axis(&self, values: *const i64) -> Option<&[i64]> {
        // SAFETY: both of a description's arrays are null or have a value for each axis.
        (!values.is_null()).then(|| unsafe { std::slice::from_raw_parts(values, self.axes as usize) })
    }
}
