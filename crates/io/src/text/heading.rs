//! The lines above a table's numbers: titles and a header. Each is judged by a typical `row`.

use super::cell::Value;
use super::lines::Line;
use crate::Parsed;
use crate::params::{ReadParams, Wanted};
use crate::table::quoted;

pub struct Heading {
    /// No row is on an earlier line.
    pub end: usize,
    /// One for each cell of the first row.
    pub names: Vec<Option<String>>,
    /// Up to where a typical row is filled.
    pub width: usize,
}

/// `None` if there are no rows, and at most a header.
pub fn find(sample: &[Line], params: &ReadParams, notes: &mut Vec<String>) -> Parsed<Option<Heading>> {
    let Some(row) = typical_row(sample) else {
        let is_row = |line: &&Line| sample.len() > 1 || line.count(|value| value == Value::Malformed) > 0;
        let Some(line) = sample.last().filter(is_row) else { return Ok(None) };
        let cell = quoted(&line.cells[line.cells.len() - 1].0);
        return line.refuse(&format!("has {cell}, and there are no rows of plain numbers"), "save some");
    };
    let mut above = usize::from(gives_the_shape(&sample[0], row));
    above += sample[above..].iter().take_while(|line| is_words(line, row)).count();
    let names_each_column = |line: &Line| {
        let fits = (row.filled..=row.cells.len() + 1).contains(&names(line).len());
        fits && line.filled + 1 >= row.filled && !lacks_only_numbers(line, row)
    };
    let mut header = sample[..above].iter().rposition(names_each_column);
    header.take_if(|_| params.header == Some(false));
    let (first, has_ids) = (&sample[above], params.wanted != Wanted::Vectors);
    let is_header = || Ok(first.number != row.number && numbers_the_columns(first, row, has_ids)?);
    if header.is_none() && params.header.map_or_else(is_header, Parsed::Ok)? {
        notes.push(format!("took line {} for a header", first.number));
        (header, above) = (Some(above), above + 1);
    } else {
        above = before_first_row(&sample[..above], header, row, params.header.is_some())?;
    }
    let titles = (0..above).filter(|&at| Some(at) != header);
    notes.extend(titles.map(|at| format!("left out line {}", sample[at].number)));
    let Some(first) = sample.get(above) else { return Ok(None) };
    // Empty rows set a title apart.
    let after =
        |last: &Line| if header.is_some() || is_comment(last) { last.number + 1 } else { first.number };
    let mut names = header.map(|at| names(&sample[at]).into_iter());
    Ok(Some(Heading {
        end: sample[..above].last().map_or(0, after),
        names: first.cells.iter().map(|_| Some(names.as_mut()?.next().unwrap_or_default())).collect(),
        width: row.cells.iter().rposition(|(text, _)| !text.is_empty()).map_or(0, |at| at + 1),
    }))
}

/// `numpy.savetxt` starts its header with `#`, which a space may set apart.
fn names(line: &Line) -> Vec<String> {
    let is_mark = |text: &str| text == "#" && line.is_aligned;
    let cells = line.cells.iter().skip_while(|(text, _)| is_mark(text));
    cells.map(|(text, _)| text.trim_start_matches(['#', ' ']).into()).collect()
}

/// Of the lines that are as long as the last with numbers, the one with the fewest missing. The first line may be a
/// header of numbers.
fn typical_row(sample: &[Line]) -> Option<&Line> {
    let has_numbers = |line: &&Line| line.count(Value::has_numbers) > 0;
    let last = sample.iter().rfind(has_numbers)?;
    let is_alike = |line: &&Line| line.cells.len() == last.cells.len() && !is_comment(line);
    let alike = sample[1..].iter().rev().filter(has_numbers).filter(is_alike);
    [last].into_iter().chain(alike).min_by_key(|line| line.count(|value| value == Value::Missing))
}

fn over_numbers<'a>(line: &'a Line, row: &Line) -> impl Iterator<Item = &'a (String, Value)> {
    line.cells.iter().zip(&row.cells).filter(|(_, (_, below))| below.has_numbers()).map(|(cell, _)| cell)
}

fn has_names(line: &Line, row: &Line) -> bool {
    over_numbers(line, row).any(|(_, value)| *value == Value::Text)
}

fn is_comment(line: &Line) -> bool {
    line.cells[0].0.starts_with('#') && line.cells[0].1 != Value::Missing
}

/// A line without numbers, or a title or comment with a few. A header may name a column `true`.
fn is_words(line: &Line, row: &Line) -> bool {
    let (words, has_names) = (line.count(|value| value == Value::Text), has_names(line, row));
    let numbers =
        line.count(|value| value.has_numbers() && !(has_names && matches!(value, Value::Boolean(_))));
    let is_title = words >= numbers && line.filled != row.filled;
    words > 0 && numbers == 0 || has_names && (is_comment(line) || is_title)
}

/// Whether it has nothing, or a mark such as `?`, for each of the row's numbers. A row's name may be a hashtag.
fn lacks_only_numbers(line: &Line, row: &Line) -> bool {
    let is_gap = |text: &str, value| value == Value::Missing || !text.contains(char::is_alphanumeric);
    let gaps = over_numbers(line, row).filter(|(text, value)| is_gap(text, *value)).count();
    gaps == row.count(Value::has_numbers) && line.cells[0].0.split(' ').next() != Some("#")
}

/// Whether it is the first line of word2vec and fastText: how many rows follow, and how many numbers after each word.
fn gives_the_shape(line: &Line, row: &Line) -> bool {
    let counts = Vec::from_iter(line.cells[..line.filled].iter().map(|(_, value)| value.whole()));
    let fits = matches!(counts[..], [Some(_), Some(dim @ 3..)] if dim == row.filled as i128 - 1);
    fits && row.cells[0].1 == Value::Text
}

/// How many of these lines of words are no rows. Leaving out one that is would renumber all the others.
fn before_first_row(words: &[Line], header: Option<usize>, row: &Line, is_told: bool) -> Parsed<usize> {
    let first = (header.map_or(0, |at| at + 1)..words.len()).find(|&at| lacks_only_numbers(&words[at], row));
    // A spreadsheet fills up a title's line.
    let is_padded =
        |line: &&Line| header.is_none() && over_numbers(line, row).all(|(text, _)| text.is_empty());
    if let Some(line) = first.map(|at| &words[at]).filter(is_padded) {
        let problem = "has no numbers, so it may be a title or a row whose vector is missing";
        return line.refuse(problem, "delete it, or write NaN in its empty cells");
    }
    let words = &words[..first.unwrap_or(words.len())];
    for [above, line] in words.array_windows().filter(|pair| !is_told && !pair.iter().any(is_comment)) {
        // A title is set apart, or is not as wide as the table.
        let is_full = over_numbers(above, row).all(|(_, value)| *value == Value::Text);
        if is_full && above.cells.len() == row.cells.len() && line.number == above.number + 1 {
            let problem = "has words in place of numbers, so it may be a row or more of the header above it";
            return line.refuse(problem, "write NaN for a row's missing numbers, or say `--header yes`");
        }
    }
    Ok(words.len())
}

/// Whether it is the header that pandas gives unnamed columns: `0,1,2`, perhaps with a few names.
fn numbers_the_columns(line: &Line, row: &Line, has_ids: bool) -> Parsed<bool> {
    let (numbers, has_names) = (line.count(Value::has_numbers), has_names(line, row));
    let values = line.cells.iter().map(|(_, value)| value).filter(|value| value.has_numbers());
    let counts_from = |start| numbers > 0 && values.clone().zip(start..).all(|(at, n)| at.whole() == Some(n));
    // pandas writes every float with a point or an exponent.
    let floats_from = |first: usize| row.cells[first..].iter().all(|(_, value)| value.whole().is_none());
    let (counts, is_clear) = if has_names || line.cells[0].0.is_empty() && !row.cells[0].0.is_empty() {
        // Or the first number of a row is missing, unless the first column is of another sort than the rest.
        let is_index = match row.cells[0].1 {
            first if first.whole().is_some() => counts_from(0) || floats_from(1),
            Value::Number(_) => counts_from(0) && numbers >= 3,
            _ => true,
        };
        (counts_from(0) || counts_from(1), has_ids || has_names || is_index)
    } else {
        // Among ids, 0,1,2 is a likely row, and a header shows as one row too many.
        (!has_ids && counts_from(0) && (numbers > 1 || floats_from(0)), numbers >= 3 && floats_from(0))
    };
    let problem = "counts up, so it may be a vector or the header that pandas writes";
    let remedy = "say which with `--header no` or `--header yes`";
    if counts && !is_clear { line.refuse(problem, remedy) } else { Ok(counts) }
}
