//! Vectors from a file.

use std::collections::BTreeSet;
use std::path::Path;

use warpnear_core::internal::try_vec;
use warpnear_core::{Device, Result};
use warpnear_tensor::{ElementType, MAX_DIM, Matrix, MatrixView, Vectors, f16};

use crate::Parsed;
use crate::array::Array;
use crate::content::{Shared, invalid};
use crate::narrow::{FILE_CONSENT, Origin, WideRows};
use crate::number::Exact;
use crate::params::{ReadParams, Shape};
use crate::pieces::Pieces;
use crate::table::Table;

/// The vectors of a file, in host memory.
///
/// Rows of `f32`, `f16`, `bf16`, `u8` or `i8` keep their type, and are memory-mapped where they lie in order, so
/// the file must stay unchanged while this lives. Other numbers become `f32`, and it is an error if that
/// changes which rows are near each other: see [`ReadParams::round`].
#[derive(Debug)]
pub struct VectorFile {
    rows: Rows,
    notes: Vec<String>,
    ids: Option<Vec<i64>>,
    /// Of the columns that make a vector, in lower case, if each has its own.
    names: Vec<String>,
    /// What has been subtracted from each row.
    origin: Option<Vec<f64>>,
}

#[derive(Debug)]
enum Rows {
    InPlace(Shared, Array, ElementType),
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
        let file = Pieces::open(path, params, usize::MAX)?.read(0, params)?;
        file.ok_or_else(|| {
            invalid(path)("it is empty, or has no rows; save a row of numbers for each vector".into())
        })
    }

    fn of(rows: Rows) -> Self {
        Self { rows, notes: Vec::new(), ids: None, names: Vec::new(), origin: None }
    }

    pub(crate) fn of_array(
        content: &Shared,
        array: Array,
        ids: Option<Vec<i64>>,
        params: &ReadParams,
    ) -> Parsed<Self> {
        if array.is_flat && crate::headers::idx_type(content).is_some() {
            return Err(format!("it holds {} labels, not vectors; use the file of images", array.columns));
        }
        check_dim(array.columns)?;
        let shape = [array.rows, array.columns];
        let notes =
            Vec::from_iter(array.is_flat.then(|| format!("took its {} numbers for one vector", shape[1])));
        let file = match array.stored.element().filter(|_| !matches!(params.origin, Origin::At(_))) {
            Some(element) if array.is_native(content) => {
                Self::of(Rows::InPlace(content.clone(), array, element))
            }
            Some(ElementType::F16) => {
                let halves = array.map_bits(content, |bits| Ok(f16::from_bits(bits as u16)))?;
                Self::of(Rows::F16(on_host(halves, shape)?))
            }
            Some(element @ (ElementType::U8 | ElementType::I8)) => Self::of(Rows::Bytes(
                on_host(array.map_bits(content, |bits| Ok(bits as u8))?, shape)?,
                element,
            )),
            _ => Self::narrowed(&array.wide_rows(content), params).map_err(|error| error.to_string())?,
        };
        Ok(Self { notes, ids, ..file })
    }

    pub(crate) fn of_table(mut table: Table, params: &ReadParams) -> Parsed<Self> {
        let names = Vec::from_iter(table.kept.iter().map(|&at| table.columns[at].text().to_lowercase()));
        let are_distinct =
            BTreeSet::from_iter(names.iter().filter(|name| !name.is_empty())).len() == names.len();
        let (ids, mut places) = (table.ids()?, table.dimensions()?);
        if let [only @ (column, _)] = places[..]
            && column.length == 0
        {
            // No row tells how long its vectors would be.
            places.resize(params.like.dim.max(1), only);
        }
        check_dim(places.len())?;
        let shape = [table.rows(), places.len()];
        let wide = WideRows { shape, number: |row, at: usize| places[at].0.number(row, places[at].1) };
        let (first, _) = places[0];
        let is_ready = first.values.len() == shape[0] * shape[1] && first.lost.is_empty();
        let file = match is_ready && wide.locate(&params.origin).is_none() {
            true => {
                Self::of(Rows::F32(on_host(std::mem::take(&mut table.columns[table.kept[0]].values), shape)?))
            }
            false => Self::narrowed(&wide, params).map_err(|error| error.to_string())?,
        };
        Ok(Self { notes: table.notes, ids, names: if are_distinct { names } else { Vec::new() }, ..file })
    }

    fn narrowed(wide: &WideRows<impl Fn(usize, usize) -> Exact + Sync>, params: &ReadParams) -> Result<Self> {
        let mut values = try_vec(wide.shape[0] * wide.shape[1])?;
        let checks = ((!params.round).then_some(FILE_CONSENT), params.earlier.as_ref());
        let origin = wide.narrow(&params.origin, checks, &mut values)?;
        let rows = Rows::F32(Matrix::from_vec(&Device::cpu(), values, wide.shape)?);
        Ok(Self { origin, ..Self::of(rows) })
    }

    /// The origin at which to read queries for these rows.
    #[doc(hidden)]
    pub fn origin(&self) -> Origin {
        self.origin.clone().map_or(Origin::Zero, Origin::At)
    }

    /// What to read rows that go with these [`like`](ReadParams::like).
    #[doc(hidden)]
    pub fn shape(&self) -> Shape {
        Shape { names: self.names.clone(), dim: self.vectors().dim() }
    }

    /// The id of each row, if [`ReadParams::id_column`] names a column.
    pub fn ids(&self) -> Option<&[i64]> {
        self.ids.as_deref()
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
