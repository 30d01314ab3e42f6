//! Vectors from a file.

use std::path::Path;

use warpnear_core::internal::try_vec;
use warpnear_core::{Device, Result};
use warpnear_tensor::{ElementType, MAX_DIM, Matrix, MatrixView, Vectors, f16};

use crate::Parsed;
use crate::array::Array;
use crate::content::{self, Content, invalid};
use crate::format::{Format, identify};
use crate::narrow::{Origin, WideRows};
use crate::number::Exact;
use crate::table::{ReadParams, Table};

/// How to accept the loss of the differences between rows.
const CONSENT: &str = "use --round";

/// The vectors of a file, in host memory.
///
/// Rows of `f32`, `f16`, `u8` or `i8` keep their type, and are memory-mapped where they lie in order, so
/// the file must stay unchanged while this lives. Other numbers become `f32`, and it is an error if that
/// changes which rows are near each other: see [`ReadParams::round`].
#[derive(Debug)]
pub struct VectorFile {
    rows: Rows,
    notes: Vec<String>,
    /// What has been subtracted from each row.
    origin: Option<Vec<f64>>,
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

    /// Like [`open`](Self::open), with answers to what the file leaves open.
    pub fn open_with(path: impl AsRef<Path>, params: &ReadParams) -> Result<Self> {
        let path = path.as_ref();
        Self::read(path, content::open(path)?, params).map_err(invalid(path))
    }

    fn read(path: &Path, content: Content, params: &ReadParams) -> Parsed<Self> {
        match identify(path, &content)? {
            Format::Array(array) => {
                let note =
                    array.is_flat.then(|| format!("took its {} numbers for one vector", array.columns));
                Ok(Self { notes: Vec::from_iter(note), ..Self::of_array(content, array, params)? })
            }
            Format::Table(format) => Self::of_table(format.read(content, params)?, params),
        }
    }

    fn of_array(content: Content, array: Array, params: &ReadParams) -> Parsed<Self> {
        if array.is_flat && crate::headers::idx_type(&content).is_some() {
            return Err(format!("it holds {} labels, not vectors; use the file of images", array.columns));
        }
        check_dim(array.columns)?;
        let shape = [array.rows, array.columns];
        let rows = match array.stored.element().filter(|_| !matches!(params.origin, Origin::At(_))) {
            Some(element) if array.is_native(&content) => Rows::InPlace(content, array, element),
            Some(ElementType::F16) => {
                Rows::F16(on_host(array.map_bits(&content, |bits| Ok(f16::from_bits(bits as u16)))?, shape)?)
            }
            Some(element @ (ElementType::U8 | ElementType::I8)) => {
                Rows::Bytes(on_host(array.map_bits(&content, |bits| Ok(bits as u8))?, shape)?, element)
            }
            _ => {
                return Self::narrowed(&array.wide_rows(&content), params).map_err(|error| error.to_string());
            }
        };
        Ok(Self { rows, notes: Vec::new(), origin: None })
    }

    fn of_table(Table { values, lost, shape, notes }: Table<f32>, params: &ReadParams) -> Parsed<Self> {
        check_dim(shape[1])?;
        let number = |row: usize, column: usize| {
            let at = row * shape[1] + column;
            Exact { rounded: values[at].into(), rest: *lost.get(at).unwrap_or(&0.0) }
        };
        let wide = WideRows { shape, number };
        if lost.is_empty() && wide.locate(&params.origin).is_none() {
            return Ok(Self { rows: Rows::F32(on_host(values, shape)?), notes, origin: None });
        }
        Ok(Self { notes, ..Self::narrowed(&wide, params).map_err(|error| error.to_string())? })
    }

    fn narrowed(wide: &WideRows<impl Fn(usize, usize) -> Exact + Sync>, params: &ReadParams) -> Result<Self> {
        let mut values = try_vec(wide.shape[0] * wide.shape[1])?;
        let origin = wide.narrow(&params.origin, (!params.round).then_some(CONSENT), &mut values)?;
        let rows = Rows::F32(Matrix::from_vec(&Device::cpu(), values, wide.shape)?);
        Ok(Self { rows, notes: Vec::new(), origin })
    }

    /// The origin at which to read queries for these rows.
    #[doc(hidden)]
    pub fn origin(&self) -> Origin {
        self.origin.clone().map_or(Origin::Zero, Origin::At)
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
