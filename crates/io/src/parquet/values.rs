//! The numbers of one column.

use parquet::basic::{Compression, ConvertedType, LogicalType, Type};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::file::reader::FileReader;
use parquet::schema::types::ColumnDescriptor;

use super::{File, unreadable};
use crate::Parsed;
use crate::number::{Number, Stored};
use crate::table::Kind;

const BATCH_ROWS: usize = 256;

pub enum Event {
    Number(Number),
    EndOfRow,
}

fn stored(leaf: &ColumnDescriptor) -> Option<Stored> {
    use ConvertedType::{INT_8, INT_16, INT_32, INT_64, NONE, UINT_8, UINT_16, UINT_32, UINT_64};
    let is_plain = matches!(leaf.logical_type_ref(), None | Some(LogicalType::Integer { .. }));
    Some(match (leaf.physical_type(), leaf.converted_type()) {
        (Type::FIXED_LEN_BYTE_ARRAY, _) if leaf.logical_type_ref() == Some(&LogicalType::Float16) => {
            Stored::F16
        }
        _ if !is_plain => return None,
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
        (Some(_), 0) => Kind::Numbers,
        (Some(_), 1) => Kind::Lists,
        _ => Kind::Other,
    }
}

/// Tells `visitor` each number of a column, with NaN for a null, and the end of each row.
pub fn visit(file: &File, index: usize, mut visitor: impl FnMut(Event) -> Parsed<()>) -> Parsed<()> {
    let leaf = file.metadata().file_metadata().schema_descr().column(index);
    let Some(stored) = stored(&leaf) else { return Ok(()) };
    for group in 0..file.num_row_groups() {
        let group = file.get_row_group(group).map_err(unreadable)?;
        let chunk = group.metadata().column(index);
        if matches!(chunk.compression(), Compression::BROTLI(_)) {
            return Err("it is compressed with Brotli; save it with snappy, zstd, gzip or lz4".into());
        }
        // The library asserts this.
        if chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) < 0
            || chunk.compressed_size() < 0
        {
            return Err("it is damaged: a column's place is negative; copy it again".into());
        }
        let mut chunk = Chunk { leaf: &leaf, stored, visitor: &mut visitor };
        match group.get_column_reader(index).map_err(unreadable)? {
            ColumnReader::Int32ColumnReader(reader) => chunk.visit(reader, |&value| (value as u32).into()),
            ColumnReader::Int64ColumnReader(reader) => chunk.visit(reader, |&value| value as u64),
            ColumnReader::FloatColumnReader(reader) => chunk.visit(reader, |value| value.to_bits().into()),
            ColumnReader::DoubleColumnReader(reader) => chunk.visit(reader, |value| value.to_bits()),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => chunk
                .visit(reader, |value| value.data().iter().rfold(0, |high, &low| high << 8 | u64::from(low))),
            _ => Ok(()),
        }?;
    }
    Ok(())
}

/// A column within one group of rows.
struct Chunk<'a, V> {
    leaf: &'a ColumnDescriptor,
    stored: Stored,
    visitor: &'a mut V,
}

impl<V: FnMut(Event) -> Parsed<()>> Chunk<'_, V> {
    /// Parquet gives each slot two levels: how much of its path is defined, and where it repeats.
    fn visit<D: DataType>(
        &mut self,
        mut reader: ColumnReaderImpl<D>,
        bits: impl Fn(&D::T) -> u64,
    ) -> Parsed<()> {
        let (present, in_list) = (self.leaf.max_def_level(), self.leaf.repeated_ancestor_def_level());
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
                if depth >= in_list {
                    let number = if depth == present { numbers.next() } else { None };
                    (self.visitor)(Event::Number(number.unwrap_or(Number::MISSING)))?;
                }
                if repeated.get(slot + 1).is_none_or(|&level| level == 0) {
                    (self.visitor)(Event::EndOfRow)?;
                }
            }
        }
    }
}
