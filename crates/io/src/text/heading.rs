//! The lines above a table's numbers: titles and a header.

use super::cell::Cell;
use super::lines::{Line, SAMPLE_ROWS, Sheet};
use crate::Parsed;
use crate::number::{Number, Target};
use crate::table::quoted;

pub struct Heading {
    /// How many lines are not data.
    pub lines: usize,
    pub names: Option<Vec<String>>,
}

impl Heading {
    pub fn find<T: Target>(sheet: Sheet<'_>, header: Option<bool>, notes: &mut Vec<String>) -> Parsed<Self> {
        let sample: Vec<Line<'_>> = sheet.lines().take(SAMPLE_ROWS).collect();
        let Some(typical) = sample.iter().rfind(|line| line.kinds().any(Cell::has_numbers)) else {
            return Err(match sample.last().and_then(|line| Some((line, line.cells().last()?))) {
                Some((line, cell)) => format!(
                    "it has no rows of plain numbers: line {} has {}; save a row of numbers for each vector",
                    line.number(),
                    quoted(cell)
                ),
                None => "it is empty; save a row of numbers for each vector".into(),
            });
        };
        let mut lines = usize::from(gives_the_shape(&sample[0], typical));
        lines += sample[lines..].iter().take_while(|line| is_words(line, typical)).count();
        let names_each_column = |line: &Line<'_>| {
            let names = line.names();
            (typical.filled()..=typical.cells().count() + 1).contains(&names.len())
                && line.filled() + 1 >= typical.filled()
        };
        let mut found = sample[..lines].iter().rposition(names_each_column).filter(|_| header != Some(false));
        let first = &sample[lines];
        let is_header = match header {
            Some(header) => header && found.is_none(),
            None => {
                !std::ptr::eq(first, typical) && numbers_the_columns::<T>(first, typical, found.is_some())?
            }
        };
        if is_header {
            notes.push(format!("took line {} for a header", first.number()));
            (found, lines) = (Some(lines), lines + 1);
        }
        for (_, title) in sample[..lines].iter().enumerate().filter(|&(index, _)| Some(index) != found) {
            notes.push(format!("left out line {}", title.number()));
        }
        Ok(Self { lines, names: found.map(|index| sample[index].names()) })
    }
}

/// Whether this is the first line of word2vec and fastText: how many rows follow, and how many numbers each has
/// after its word.
fn gives_the_shape(line: &Line<'_>, typical: &Line<'_>) -> bool {
    let dim = typical.filled() as i128 - 1;
    let cells = Vec::from_iter(line.kinds().take(line.filled()));
    matches!(cells[..], [Cell::Number(Number::Integer(_)), Cell::Number(Number::Integer(given))] if given == dim)
        && dim > 2
        && typical.kinds().next() == Some(Cell::Text)
}

/// Whether a cell that is no number stands where the typical row has one.
fn has_words_over_numbers(line: &Line<'_>, typical: &Line<'_>) -> bool {
    line.kinds().zip(typical.kinds()).any(|(cell, below)| cell == Cell::Text && below.has_numbers())
}

/// A line without numbers, or a title or comment with a few.
fn is_words(line: &Line<'_>, typical: &Line<'_>) -> bool {
    let words = line.kinds().filter(|&cell| cell == Cell::Text).count();
    let numbers = line.kinds().filter(|cell| cell.has_numbers()).count();
    let is_comment = line.cells().next().is_some_and(|cell| cell.starts_with('#'));
    let is_title = words >= numbers && line.filled() != typical.filled();
    (words > 0 && numbers == 0) || (has_words_over_numbers(line, typical) && (is_comment || is_title))
}

/// Whether this is the header that pandas gives unnamed columns: `0,1,2`, perhaps with a few names.
fn numbers_the_columns<T: Target>(line: &Line<'_>, typical: &Line<'_>, follows_header: bool) -> Parsed<bool> {
    let numbers: Vec<Cell> = line.kinds().filter(|cell| cell.has_numbers()).collect();
    let counts_from =
        |start| numbers.iter().zip(start..).all(|(&cell, n)| cell == Cell::Number(Number::Integer(n)));
    let has_unnamed_index = line.cells().next() == Some("") && typical.cells().next() != Some("");
    if has_unnamed_index || has_words_over_numbers(line, typical) {
        return Ok(!follows_header && !numbers.is_empty() && (counts_from(0) || counts_from(1)));
    }
    // Among ids, 0,1,2 is a likely row, and a header shows as one row too many.
    if T::IS_ID || follows_header || numbers.is_empty() || !counts_from(0) {
        return Ok(false);
    }
    // pandas writes every float with a point or an exponent.
    let floats_follow = !typical.kinds().any(|cell| matches!(cell, Cell::Number(Number::Integer(_))));
    match (numbers.len(), floats_follow) {
        (3.., true) => Ok(true),
        (1, false) => Ok(false),
        _ => Err(format!(
            "line {} counts up from 0, so it may be a vector or the header that pandas writes; \
             say which with `--header no` or `--header yes`",
            line.number()
        )),
    }
}
