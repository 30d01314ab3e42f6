//! The numbers of one column.

use std::ops::Range;

use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::DataType;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;

use super::{File, unreadable};
use crate::Parsed;
use crate::number::{Number, Stored};
use crate::table::Kind;

const BATCH_ROWS: usize = 256;

fn stored(leaf: &ColumnDescriptor) -> Option<Stored> {
    use ConvertedType::{INT_8, INT_16, INT_32, INT_64, NONE, UINT_8, UINT_16, UINT_32, UINT_64};
    let is_plain = matches!(leaf.logical_type_ref(), None | Some(LogicalType::Integer { .. }));
    Some(match (leaf.physical_type(), leaf.converted_type()) {
        (Type::FIXED_LEN_BYTE_ARRAY, _) if leaf.logical_type_ref() == Some(&LogicalType::Float16) => {
            Stored::F16
        }
        _ if !is_plain => return None,
        (Type::BOOLEAN, _) => Stored::Bool,
        (Type::FLOAT, _) => Stored::F32,
        (Type::DOUBLE, _) => Stored::F64,
        (Type::INT32, NONE | INT_8 | INT_16 | INT_32) => Stored::Signed(4),
        (Type::INT32, UINT_8 | UINT_16 | UINT_32) => Stored::Unsigned(4),
        (Type::INT64, NONE | INT_64) => Stored::Signed(8),
        (Type::INT64, UINT_64) => Stored::Unsigned(8),
        _ => return None,
    })
}

pub fn kind_of(leaf: &ColumnDescriptor) -> Kind {
    match (stored(leaf), leaf.max_rep_level()) {
        (Some(Stored::Bool), 0) => Kind::Booleans,
        (Some(_), 0) => Kind::Numbers,
        (Some(_), 1) => Kind::Lists,
        _ => Kind::Other,
    }
}

impl File {
    /// Gives `visitor` the numbers of each row of a leaf. A null row has none, and a null in a list is a NaN.
    pub(super) fn visit(
        &self,
        at: usize,
        groups: Range<usize>,
        visitor: &mut dyn FnMut(&[Number]),
    ) -> Parsed<()> {
        let leaf = &self.leaves()[at];
        let Some(stored) = stored(leaf) else { return Ok(()) };
        for group in &self.metadata.row_groups()[groups] {
            // Some writers say 0 for no dictionary.
            let dictionary = group.column(at).dictionary_page_offset().filter(|&offset| offset != 0);
            let chunk = group.column(at).clone().into_builder().set_dictionary_page_offset(dictionary);
            let chunk = chunk.build().map_err(unreadable)?;
            // The library asserts this.
            if dictionary.unwrap_or(chunk.data_page_offset()) < 0 || chunk.compressed_size() < 0 {
                return Err("it is damaged: a column's place is negative; copy it again".into());
            }
            let pages =
                SerializedPageReader::new(self.source.clone(), &chunk, group.num_rows() as usize, None);
            let mut chunk = Chunk { leaf, stored, visitor };
            match get_column_reader(leaf.clone(), Box::new(pages.map_err(unreadable)?)) {
                ColumnReader::BoolColumnReader(reader) => chunk.visit(reader, |&value| value.into()),
                ColumnReader::Int32ColumnReader(reader) => {
                    chunk.visit(reader, |&value| (value as u32).into())
                }
                ColumnReader::Int64ColumnReader(reader) => chunk.visit(reader, |&value| value as u64),
                ColumnReader::FloatColumnReader(reader) => {
                    chunk.visit(reader, |value| value.to_bits().into())
                }
                ColumnReader::DoubleColumnReader(reader) => chunk.visit(reader, |value| value.to_bits()),
                ColumnReader::FixedLenByteArrayColumnReader(reader) => chunk.visit(reader, |value| {
                    value.data().iter().rfold(0, |high, &low| high << 8 | u64::from(low))
                }),
                _ => Ok(()),
            }?;
        }
        Ok(())
    }
}

/// A column within one group of rows.
struct Chunk<'a> {
    leaf: &'a ColumnDescriptor,
    stored: Stored,
    visitor: &'a mut dyn FnMut(&[Number]),
}

impl Chunk<'_> {
    /// Parquet gives each slot two levels: how much of its path is defined, and where it repeats.
    fn visit<D: DataType>(
        &mut self,
        mut reader: ColumnReaderImpl<D>,
        bits: impl Fn(&D::T) -> u64,
    ) -> Parsed<()> {
        let (present, mut row) = (self.leaf.max_def_level(), Vec::new());
        let in_row =
            if self.leaf.max_rep_level() > 0 { self.leaf.repeated_ancestor_def_level() } else { present };
        loop {
            let (mut defined, mut repeated, mut values) = (Vec::new(), Vec::new(), Vec::new());
            let batch = reader.read_records(BATCH_ROWS, Some(&mut defined), Some(&mut repeated), &mut values);
            let (_, _, slots) = batch.map_err(unreadable)?;
            if slots == 0 {
                return Ok(());
            }
            let mut numbers = values.iter().map(|value| self.stored.number(bits(value)));
            for slot in 0..slots {
                let depth = defined.get(slot).copied().unwrap_or(present);
                if depth >= in_row {
                    let number = if depth == present { numbers.next() } else { None };
                    row.push(number.unwrap_or(Number::MISSING));
                }
                if repeated.get(slot + 1).is_none_or(|&level| level == 0) {
                    (self.visitor)(&row);
                    row.clear();
                }
            }
        }
    }
}
