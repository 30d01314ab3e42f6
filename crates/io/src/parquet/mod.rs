//! Parquet files: a column of lists, or a column for each dimension.

mod source;
mod values;

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescPtr;
use tinyjson::JsonValue;

use self::source::Source;
use self::values::{Event, kind_of, visit};
use crate::Parsed;
use crate::content::Content;
use crate::number::Target;
use crate::table::{Column, Kind, ReadParams, Table, Trend, choose};

type File = SerializedFileReader<Source>;

fn unreadable(error: ParquetError) -> String {
    format!("it is damaged, cut short or beyond this reader ({error}); copy or save it again")
}

pub fn read<T: Target>(content: Content, params: &ReadParams) -> Parsed<Table<T>> {
    let read = || read_table(&File::new(Source(Bytes::from_owner(content))).map_err(unreadable)?, params);
    // The library asserts some of what a damaged file can break.
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err("it is damaged; copy or save it again".into()))
}

fn read_table<T: Target>(file: &File, params: &ReadParams) -> Parsed<Table<T>> {
    let mut notes = Vec::new();
    let columns = survey(file)?;
    let kept = choose::<T>(&columns, params, &mut notes)?;
    let mut parts = kept.iter().map(|column| read_column::<T>(file, column)).collect::<Parsed<Vec<_>>>()?;
    let rows = file.metadata().file_metadata().num_rows();
    if let Some((part, column)) = parts.iter().zip(&kept).find(|(part, _)| part.shape[0] as i64 != rows) {
        return Err(format!(
            "it is damaged: {column} has {} of its {rows} rows; copy it again",
            part.shape[0]
        ));
    }
    if rows == 0 {
        return Err("it has no rows; save a row for each vector".into());
    }
    let shape = [rows as usize, parts.iter().map(|part| part.shape[1]).sum()];
    if let [only] = parts.as_mut_slice() {
        let (values, lost) = (std::mem::take(&mut only.values), std::mem::take(&mut only.lost));
        return Ok(Table { values, lost, shape, notes });
    }
    let values = side_by_side(&parts, shape, |part, at| part.values[at]);
    let lost = match parts.iter().all(|part| part.lost.is_empty()) {
        true => Vec::new(),
        false => side_by_side(&parts, shape, |part, at| *part.lost.get(at).unwrap_or(&0.0)),
    };
    Ok(Table { values, lost, shape, notes })
}

fn side_by_side<T, V>(
    parts: &[Table<T>],
    [rows, columns]: [usize; 2],
    value: impl Fn(&Table<T>, usize) -> V,
) -> Vec<V> {
    let mut values = Vec::with_capacity(rows * columns);
    for row in 0..rows {
        for part @ Table { shape: [_, width], .. } in parts {
            values.extend((row * width..(row + 1) * width).map(|at| value(part, at)));
        }
    }
    values
}

/// The names of the columns that held a data frame's index, as pandas records them.
fn index_names(file: &File) -> Option<Vec<String>> {
    let entry =
        file.metadata().file_metadata().key_value_metadata()?.iter().find(|entry| entry.key == "pandas")?;
    let JsonValue::Object(frame) = entry.value.as_deref()?.parse().ok()? else { return None };
    let names: &Vec<JsonValue> = frame.get("index_columns")?.get()?;
    Some(names.iter().filter_map(JsonValue::get::<String>).cloned().collect())
}

fn survey(file: &File) -> Parsed<Vec<Column>> {
    let leaves = file.metadata().file_metadata().schema_descr().columns();
    let has_lists = leaves.iter().any(|leaf| kind_of(leaf) == Kind::Lists);
    let index_names = index_names(file).unwrap_or_default();
    let column = |(index, leaf): (usize, &ColumnDescPtr)| {
        let (kind, mut trend) = (kind_of(leaf), Trend::default());
        let name =
            if leaf.max_rep_level() > 0 { leaf.path().parts()[0].clone() } else { leaf.path().string() };
        if kind == Kind::Numbers && !has_lists {
            visit(file, index, |event| {
                if let Event::Number(number) = event {
                    trend.observe(number.rounded());
                }
                Ok(())
            })?;
        }
        Ok(Column {
            position: index + 1,
            is_index: index_names.contains(&name),
            name: Some(name),
            kind,
            trend,
        })
    };
    leaves.iter().enumerate().map(column).collect()
}

fn read_column<T: Target>(file: &File, column: &Column) -> Parsed<Table<T>> {
    let mut table = Table::new(Vec::new());
    let outcome = visit(file, column.position - 1, |event| match event {
        Event::Number(number) => table.push(number),
        Event::EndOfRow => table.end_row(),
    });
    outcome.map_err(|cause| format!("row {}, {column}: {cause}", table.shape[0]))?;
    Ok(table)
}
