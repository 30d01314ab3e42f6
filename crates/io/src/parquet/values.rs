//! The numbers of one column.

use std::ops::Range;

use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::column::page::PageReader;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::DataType;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;

use super::{File, Source, unreadable};
use crate::Parsed;
use crate::number::{Number, Stored};
use crate::table::{Kind, quoted};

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

/// Whether it has text or whole decimals, as which databases export ids.
pub fn may_spell_ids(leaf: &ColumnDescriptor) -> bool {
    let is_whole_decimal = leaf.converted_type() == ConvertedType::DECIMAL && leaf.type_scale() == 0;
    leaf.max_rep_level() == 0 && (is_whole_decimal || leaf.converted_type() == ConvertedType::UTF8)
}

/// A decimal's bytes come highest first. Text must be just as its number is printed, or two ids could become one.
fn spelt_id(leaf: &ColumnDescriptor, bytes: &[u8]) -> Parsed<Number> {
    if leaf.converted_type() == ConvertedType::DECIMAL {
        let sign = -i128::from(bytes.first().is_some_and(|&first| first >= 0x80));
        let next = |high: i128, &low: &u8| high.saturating_mul(256).saturating_add(low.into());
        return Ok(Number::Integer(bytes.iter().fold(sign, next)));
    }
    let text = String::from_utf8_lossy(bytes);
    text.parse().ok().filter(|id: &i128| id.to_string() == text).map(Number::Integer).ok_or_else(|| {
        let (name, text) = (quoted(leaf.name()), quoted(&text));
        format!("column {name} has {text}, but ids are plain whole numbers; name another with --id-column")
    })
}

impl File {
    fn pages(&self, group: &RowGroupMetaData, at: usize) -> Parsed<SerializedPageReader<Source>> {
        // Some writers say 0 for no dictionary.
        let dictionary = group.column(at).dictionary_page_offset().filter(|&offset| offset != 0);
        let chunk = group.column(at).clone().into_builder().set_dictionary_page_offset(dictionary);
        let chunk = chunk.build().map_err(unreadable)?;
        // The library asserts this.
        if dictionary.unwrap_or(chunk.data_page_offset()) < 0 || chunk.compressed_size() < 0 {
            return Err("it is damaged: a column's place is negative; copy it again".into());
        }
        SerializedPageReader::new(self.source.clone(), &chunk, group.num_rows() as usize, None)
            .map_err(unreadable)
    }

    /// How many values and nulls the pages of a leaf hold, of which each row has at least one.
    pub(super) fn slots(&self, at: usize, groups: Range<usize>) -> Parsed<usize> {
        let mut slots = 0usize;
        for group in &self.metadata.row_groups()[groups] {
            let mut pages = self.pages(group, at)?;
            while let Some(page) = pages.peek_next_page().map_err(unreadable)? {
                slots = slots.saturating_add(page.num_levels.unwrap_or(0));
                pages.skip_next_page().map_err(unreadable)?;
            }
        }
        Ok(slots)
    }

    /// Gives `visitor` the numbers of each row of a leaf. A null row has none, and a null in a list is a NaN.
    pub(super) fn visit(
        &self,
        at: usize,
        groups: Range<usize>,
        visitor: &mut dyn FnMut(&[Number]),
    ) -> Parsed<()> {
        let leaf = &self.leaves()[at];
        let stored = stored(leaf);
        if stored.is_none() && !may_spell_ids(leaf) {
            return Ok(());
        }
        let number = |bits, size| Ok(stored.unwrap_or(Stored::Signed(size)).number(bits));
        for group in &self.metadata.row_groups()[groups] {
            let mut chunk = Chunk { leaf, visitor };
            match get_column_reader(leaf.clone(), Box::new(self.pages(group, at)?)) {
                ColumnReader::BoolColumnReader(reader) => {
                    chunk.visit(reader, |&value| number(value.into(), 1))
                }
                ColumnReader::Int32ColumnReader(reader) => {
                    chunk.visit(reader, |&value| number((value as u32).into(), 4))
                }
                ColumnReader::Int64ColumnReader(reader) => {
                    chunk.visit(reader, |&value| number(value as u64, 8))
                }
                ColumnReader::FloatColumnReader(reader) => {
                    chunk.visit(reader, |&value| Ok(Number::F32(value)))
                }
                ColumnReader::DoubleColumnReader(reader) => {
                    chunk.visit(reader, |&value| Ok(Number::F64(value)))
                }
                ColumnReader::FixedLenByteArrayColumnReader(reader) if stored.is_some() => chunk
                    .visit(reader, |value| {
                        number(value.data().iter().rfold(0, |high, &low| high << 8 | u64::from(low)), 2)
                    }),
                ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                    chunk.visit(reader, |value| spelt_id(leaf, value.data()))
                }
                ColumnReader::ByteArrayColumnReader(reader) => {
                    chunk.visit(reader, |value| spelt_id(leaf, value.data()))
                }
                ColumnReader::Int96ColumnReader(_) => Ok(()),
            }?;
        }
        Ok(())
    }
}

/// A column within one group of rows.
struct Chunk<'a> {
    leaf: &'a ColumnDescriptor,
    visitor: &'a mut dyn FnMut(&[Number]),
}

impl Chunk<'_> {
    /// Parquet gives each slot two levels: how much of its path is defined, and where it repeats.
    fn visit<D: DataType>(
        &mut self,
        mut reader: ColumnReaderImpl<D>,
        number: impl Fn(&D::T) -> Parsed<Number>,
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
            let mut numbers = values.iter().map(&number);
            for slot in 0..slots {
                let depth = defined.get(slot).copied().unwrap_or(present);
                if depth >= in_row {
                    let number = if depth == present { numbers.next().transpose()? } else { None };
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
