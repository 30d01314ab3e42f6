//! An array of fixed-size numbers within a file's bytes.

use warpnear_core::internal::try_vec;

use crate::Parsed;
use crate::narrow::WideRows;
use crate::number::{Exact, Stored};

/// Axes after the first are flattened into a row, the last one varying fastest.
#[derive(Clone, Debug)]
pub struct Array {
    pub stored: Stored,
    pub big_endian: bool,
    pub rows: usize,
    pub columns: usize,
    /// Whether the file gives only one axis, which is taken as a single row.
    pub is_flat: bool,
    /// The first number's offset, and the distance between rows, in bytes.
    pub start: usize,
    pub row_step: usize,
    /// The lengths of a row's axes, if the array is stored in Fortran's order.
    fortran_axes: Option<Vec<usize>>,
}

impl Array {
    /// A little-endian array in C's order, which must fill `file` from `start` on.
    pub fn filling(file: &[u8], start: usize, stored: Stored, shape: &[usize]) -> Parsed<Self> {
        let (rows, axes) = match shape {
            [] => return Err("it holds a single number; save an array with a row for each vector".into()),
            [_] => (1, shape),
            [rows, axes @ ..] => (*rows, axes),
        };
        let row_step = axes.iter().try_fold(stored.size(), |bytes, &axis| bytes.checked_mul(axis));
        let row_step = row_step.filter(|&bytes| isize::try_from(bytes).is_ok());
        let Some((row_step, needed)) = row_step.and_then(|step| Some((step, step.checked_mul(rows)?))) else {
            return Err(format!("the header is damaged: no file holds an array of shape {shape:?}"));
        };
        let found = file.len().saturating_sub(start);
        if found != needed {
            let cause = match found < needed {
                true => format!("it is cut short in row {}; copy or save it again", found / row_step),
                false => "the header is wrong, or something was appended; save it again".into(),
            };
            return Err(format!(
                "shape {shape:?} needs {needed} bytes of data, and there are {found}: {cause}"
            ));
        }
        let (columns, is_flat) = (row_step / stored.size(), shape.len() == 1);
        Ok(Self { stored, big_endian: false, rows, columns, is_flat, start, row_step, fortran_axes: None })
    }

    /// Little-endian rows that start `row_step` bytes apart.
    pub fn strided(start: usize, stored: Stored, [rows, columns]: [usize; 2], row_step: usize) -> Self {
        Self { stored, big_endian: false, rows, columns, is_flat: false, start, row_step, fortran_axes: None }
    }

    pub fn big_endian(self, big_endian: bool) -> Self {
        Self { big_endian, ..self }
    }

    /// The same array of this shape, stored with its first axis varying fastest.
    pub fn in_fortran_order(self, shape: &[usize]) -> Self {
        match shape {
            [_, axes @ ..] if !axes.is_empty() => {
                Self { row_step: self.stored.size(), fortran_axes: Some(axes.to_vec()), ..self }
            }
            _ => self,
        }
    }

    /// Whether the rows can be used where they are.
    pub fn is_native(&self, file: &[u8]) -> bool {
        let size = self.stored.size();
        let in_order =
            self.fortran_axes.is_none() && (size == 1 || self.big_endian == cfg!(target_endian = "big"));
        in_order && (file.as_ptr().addr() + self.start).is_multiple_of(size)
    }

    /// Some of its rows. `None` in Fortran's order, where those are spread over the whole file.
    pub fn slice(&self, rows: std::ops::Range<usize>) -> Option<Self> {
        let start = self.start + rows.start * self.row_step;
        self.fortran_axes.is_none().then(|| Self { rows: rows.len(), start, ..self.clone() })
    }

    /// The numbers, row after row. A mask would otherwise pass for the ids 0 and 1.
    pub fn to_ids(&self, file: &[u8]) -> Parsed<Vec<i64>> {
        if self.stored == Stored::Bool {
            return Err(
                "it is a mask of true and false, not ids; save `numpy.flatnonzero(mask)` instead".into()
            );
        }
        self.map_bits(file, |bits| self.stored.number(bits).to_id())
    }

    /// The same, of a single row or column.
    pub fn to_id_list(&self, file: &[u8]) -> Parsed<Vec<i64>> {
        match self.rows <= 1 || self.columns <= 1 {
            true => self.to_ids(file),
            false => {
                Err(format!("it has {} rows of {}; save ids as a single column", self.rows, self.columns))
            }
        }
    }

    /// What `convert` makes of each number's bits, row after row.
    pub fn map_bits<T: bytemuck::Pod>(
        &self,
        file: &[u8],
        convert: impl Fn(u64) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut values = try_vec(self.rows * self.columns).map_err(|error| error.to_string())?;
        if values.is_empty() {
            return Ok(values);
        }
        let bits = self.bits_in(file);
        for (row, values) in values.chunks_mut(self.columns).enumerate() {
            for (column, value) in values.iter_mut().enumerate() {
                *value = convert(bits(row, column))
                    .map_err(|cause| format!("row {row}, column {column}: {cause}"))?;
            }
        }
        Ok(values)
    }

    pub fn wide_rows(&self, file: &[u8]) -> WideRows<impl Fn(usize, usize) -> Exact + Sync> {
        let bits = self.bits_in(file);
        let number = move |row, column| self.stored.number(bits(row, column)).exact();
        WideRows { shape: [self.rows, self.columns], number }
    }

    /// Looks up the bits in a row and a column.
    fn bits_in(&self, file: &[u8]) -> impl Fn(usize, usize) -> u64 + Sync {
        let fortran_offsets = self.fortran_axes.as_deref().map(|axes| self.fortran_offsets(axes));
        move |row, column| {
            let offset = fortran_offsets.as_ref().map_or(column * self.stored.size(), |all| all[column]);
            self.bits(&file[self.start + row * self.row_step + offset..])
        }
    }

    fn bits(&self, from: &[u8]) -> u64 {
        fn load<const SIZE: usize>(from: &[u8]) -> u64 {
            let mut bytes = [0; 8];
            bytes[..SIZE].copy_from_slice(&from[..SIZE]);
            u64::from_le_bytes(bytes)
        }
        let size = self.stored.size();
        let bits = match size {
            1 => load::<1>(from),
            2 => load::<2>(from),
            4 => load::<4>(from),
            _ => load::<8>(from),
        };
        if self.big_endian { bits.swap_bytes() >> (64 - 8 * size) } else { bits }
    }

    /// Where each column is, from the start of its row.
    fn fortran_offsets(&self, axes: &[usize]) -> Vec<usize> {
        let (mut offsets, mut step) = (vec![0], self.rows * self.stored.size());
        for &axis in axes {
            offsets =
                offsets.iter().flat_map(|outer| (0..axis).map(move |inner| outer + inner * step)).collect();
            step *= axis;
        }
        offsets
    }
}
