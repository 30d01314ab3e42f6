//! What pandas records of a data frame's index.

use std::collections::HashMap;

use parquet::file::metadata::FileMetaData;
use tinyjson::JsonValue;

use crate::json;
use crate::number::Number;

#[derive(Default)]
pub struct FrameIndex {
    /// The columns that held it.
    pub names: Vec<String>,
    pub range: Option<NamedRange>,
}

/// An index of evenly spaced whole numbers, for which no column is written.
pub struct NamedRange {
    pub name: String,
    pub start: i128,
    step: i128,
}

impl FrameIndex {
    /// Of a file with this many `rows`.
    pub fn of(file: &FileMetaData, rows: usize) -> Option<Self> {
        let entry = file.key_value_metadata()?.iter().find(|entry| entry.key == "pandas")?;
        let frame = json::object(entry.value.as_deref()?)?;
        let levels: &Vec<JsonValue> = frame.get("index_columns")?.get()?;
        Some(Self {
            names: levels.iter().filter_map(JsonValue::get::<String>).cloned().collect(),
            range: levels.iter().find_map(|level| NamedRange::of(level.get()?, rows)),
        })
    }
}

impl NamedRange {
    /// A part that was cut from a table keeps the range of the whole, which then says nothing.
    fn of(level: &HashMap<String, JsonValue>, rows: usize) -> Option<Self> {
        let whole = |key: &str| Number::F64(*level.get(key)?.get()?).to_id().ok().map(i128::from);
        let (start, stop, step) = (whole("start")?, whole("stop")?, whole("step")?);
        let count = (stop - start + step - step.signum()).checked_div(step)?;
        let name = level.get("name")?.get::<String>()?.clone();
        (count == rows as i128).then_some(Self { name, start, step })
    }

    pub fn at(&self, row: usize) -> Number {
        Number::Integer(self.start + self.step * row as i128)
    }
}
