//! Vectors from a file.

use std::path::Path;

use warpnear_core::{Device, Result};
use warpnear_tensor::{ElementType, MAX_DIM, Matrix, MatrixView, Vectors, f16};

use crate::Parsed;
use crate::array::Array;
use crate::content::{self, Content, invalid};
use crate::format::{Format, identify};
use crate::table::{ReadParams, Table};

/// The vectors of a file, in host memory.
///
/// Rows of `f32`, `f16`, `u8` or `i8` keep their type, and are memory-mapped where they lie in order, so
/// the file must stay unchanged while this lives. Other numbers become `f32`.
#[derive(Debug)]
pub struct VectorFile {
    rows: Rows,
    notes: Vec<String>,
}

#[derive(Debug)]
enum Rows {
    InPlace(Content, Array, ElementType),
    F32(Matrix<f32>),
    F16(Matrix<f16>),
    Bytes(Matrix<u8>, ElementType),
}

impl VectorFile {
    /// Reads a file in any of the formats that the [crate] lists.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &ReadParams::new())
    }

    /// Like [`open`](Self::open), with answers to what a CSV or Parquet file leaves open.
    pub fn open_with(path: impl AsRef<Path>, params: &ReadParams) -> Result<Self> {
        let path = path.as_ref();
        Self::read(path, content::open(path)?, params).map_err(invalid(path))
    }

    fn read(path: &Path, content: Content, params: &ReadParams) -> Parsed<Self> {
        match identify(path, &content)? {
            Format::Array(array) => {
                let note =
                    array.is_flat.then(|| format!("took its {} numbers for one vector", array.columns));
                Ok(Self { rows: Rows::of_array(content, array)?, notes: Vec::from_iter(note) })
            }
            Format::Table(format) => {
                let Table { values, shape, notes } = format.read(content, params)?;
                check_dim(shape[1])?;
                Ok(Self { rows: Rows::F32(on_host(values, shape)?), notes })
            }
        }
    }

    /// What was left out or assumed, such as a title or an index column, in sentences for the user.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Borrows the vectors.
    pub fn vectors(&self) -> Vectors<'_> {
        match &self.rows {
            Rows::InPlace(content, array, element) => {
                let shape = [array.rows, array.columns * element.size()];
                let bytes = MatrixView::from_strided_slice(&content[array.start..], shape, array.row_step);
                Vectors::from_bytes(bytes.expect("opening has checked the array's size"), *element)
            }
            Rows::F32(matrix) => matrix.into(),
            Rows::F16(matrix) => matrix.into(),
            Rows::Bytes(matrix, element) => Vectors::from_bytes(matrix.view(), *element),
        }
    }
}

impl<'a> From<&'a VectorFile> for Vectors<'a> {
    fn from(file: &'a VectorFile) -> Self {
        file.vectors()
    }
}

impl Rows {
    fn of_array(content: Content, array: Array) -> Parsed<Self> {
        if array.is_flat && crate::headers::idx_type(&content).is_some() {
            return Err(format!("it holds {} labels, not vectors; use the file of images", array.columns));
        }
        check_dim(array.columns)?;
        let shape = [array.rows, array.columns];
        Ok(match array.stored.element() {
            Some(element) if array.is_native(&content) => Self::InPlace(content, array, element),
            Some(ElementType::F16) => {
                Self::F16(on_host(array.map_bits(&content, |bits| Ok(f16::from_bits(bits as u16)))?, shape)?)
            }
            Some(element @ (ElementType::U8 | ElementType::I8)) => {
                Self::Bytes(on_host(array.map_bits(&content, |bits| Ok(bits as u8))?, shape)?, element)
            }
            _ => Self::F32(on_host(array.to_vec(&content)?, shape)?),
        })
    }
}

fn check_dim(dim: usize) -> Parsed<()> {
    match dim {
        1..=MAX_DIM => Ok(()),
        _ => {
            Err(format!("its vectors have {dim} dimensions, not 1 to {MAX_DIM}; save a row for each vector"))
        }
    }
}

pub fn on_host<T: warpnear_tensor::Value>(values: Vec<T>, shape: [usize; 2]) -> Parsed<Matrix<T>> {
    Matrix::from_vec(&Device::cpu(), values, shape).map_err(|error| error.to_string())
}
