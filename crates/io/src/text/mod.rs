//! CSV and its kin, as people save them, and lists of ids.

mod cell;
mod heading;
mod lines;
mod survey;

use std::borrow::Cow;

use self::cell::Cell;
use self::heading::Heading;
use self::lines::{Line, Sheet};
use self::survey::{Survey, ragged};
use crate::Parsed;
use crate::number::{Number, Target};
use crate::table::{Kind, ReadParams, Table, choose, quoted};

/// Only names and labels suffer from a wrong encoding, so that is no error.
pub fn decode(file: &[u8]) -> Parsed<Cow<'_, str>> {
    let (text, ..) = encoding_rs::UTF_8.decode(file);
    if text.contains('\0') {
        return Err("it is neither text nor a known binary format; .fvecs, .fbin and their relatives are \
                    known only by those extensions"
            .into());
    }
    Ok(text)
}

pub fn read_table<T: Target>(text: &str, params: &ReadParams) -> Parsed<Table<T>> {
    let (sheet, mut notes) = (Sheet::new(text), Vec::new());
    let heading = Heading::find::<T>(sheet, params.header, &mut notes)?;
    let survey = Survey::of(sheet.lines().skip(heading.lines))?;
    let columns = survey.columns(heading.names.as_deref());
    let kept = choose::<T>(&columns, params, &mut notes)?;
    survey.check_commas(&kept, sheet.separator)?;

    let width = columns.iter().rfind(|column| column.kind != Kind::Blank).map_or(0, |column| column.position);
    let width = kept.iter().map(|column| column.position).fold(width, usize::max);
    let mut table = Table::new(notes);
    let mut read_row = |line: &Line<'_>, cells: &[&str]| {
        for column in &kept {
            let (cell, keep) = (cells[column.position - 1], |number| table.push(number));
            let outcome = match column.kind {
                Kind::Lists => cell::read_list(cell, survey.list_length(column), keep),
                _ => cell::read_number(cell, keep),
            };
            outcome.map_err(|cause| format!("line {}, {column}: {cause}", line.number()))?;
        }
        table.end_row().map_err(|cause| format!("line {}: {cause}", line.number()))
    };
    // An empty row counts, or the rows after it would get other numbers. Those at the end are a sheet's margin.
    let (mut empty_rows, mut is_first) = (Vec::new(), heading.names.is_none());
    for line in sheet.records().skip_while(|line| line.start() < heading.end) {
        if columns.len() == 1 && !std::mem::take(&mut is_first) && line.follows_blank_line() {
            return Err(format!(
                "line {} is blank, which in a single column may be a missing row or nothing; \
                 write NaN there, or delete it",
                line.number() - 1
            ));
        }
        if line.filled() == 0 {
            empty_rows.extend(line.is_empty_row(width).then_some(line));
            continue;
        }
        empty_rows.drain(..).try_for_each(|empty| read_row(&empty, &vec![""; width]))?;
        let cells: Vec<&str> = line.cells().collect();
        if cells.len() < width {
            return Err(ragged(&line, width));
        }
        read_row(&line, &cells)?;
    }
    let margin =
        empty_rows.first().map(|first| format!("left out the empty rows from line {} on", first.number()));
    table.notes.extend(margin);
    Ok(table)
}

/// One id on each line, under a header or not; and whether the first may be a header too.
pub fn read_ids(text: &str, header: Option<bool>) -> Parsed<(Vec<i64>, bool)> {
    let lines = text
        .lines()
        .enumerate()
        .flat_map(|(index, line)| line.split('\r').map(move |line| (index + 1, line)));
    let lines =
        lines.map(|(number, line)| (number, line.trim().trim_end_matches([',', ';']).trim_matches('"')));
    let mut lines = lines.filter(|(_, line)| !line.is_empty()).peekable();
    let is_unclear = header.is_none() && lines.peek().is_some_and(|&(_, line)| line == "0");
    // A first line with a digit is more likely a mistake than a header.
    let is_name =
        |line: &str| Cell::of(line) == Cell::Text && !line.contains(|letter: char| letter.is_ascii_digit());
    lines.next_if(|(_, line)| header == Some(true) || is_name(line));
    let ids = lines.map(|(number, line)| id(line).map_err(|cause| format!("line {number}: {cause}")));
    Ok((ids.collect::<Parsed<_>>()?, is_unclear))
}

fn id(text: &str) -> Parsed<i64> {
    let number = cell::number(text).filter(|_| !text.contains(','));
    let number = number
        .ok_or_else(|| format!("{} is not an id; write one whole number on each line", quoted(text)))?;
    let id = i64::from_number(number)?;
    let written_digits =
        text.split(['e', 'E']).next().unwrap_or(text).matches(|letter: char| letter.is_ascii_digit());
    if matches!(number, Number::F64(_)) && written_digits.count() < id.unsigned_abs().to_string().len() {
        return Err(format!(
            "{} has lost digits, as spreadsheets round long ids; save them in full",
            quoted(text)
        ));
    }
    Ok(id)
}
