//! The lines above a table's numbers: titles and a header.

use super::cell::Cell;
use super::lines::{Line, SAMPLE_ROWS, Sheet};
use crate::Parsed;
use crate::number::{Number, Target};
use crate::table::quoted;

pub struct Heading {
    /// How many lines are not data.
    pub lines: usize,
    /// No row starts before this byte.
    pub end: usize,
    pub names: Option<Vec<String>>,
}

impl Heading {
    pub fn find<T: Target>(sheet: Sheet<'_>, header: Option<bool>, notes: &mut Vec<String>) -> Parsed<Self> {
        let sample: Vec<Line<'_>> = sheet.lines().take(SAMPLE_ROWS).collect();
        let Some(typical) = typical_row(&sample) else {
            return Err(match sample.last().and_then(|line| Some((line, line.cells().last()?))) {
                Some((line, cell)) => format!(
                    "it has no rows of plain numbers: line {} has {}; save a row of numbers for each vector",
                    line.number(),
                    quoted(cell)
                ),
                None => "it is empty; save a row of numbers for each vector".into(),
            });
        };
        let names_each_column = |line: &Line<'_>| {
            let names = line.names();
            (typical.filled()..=typical.cells().count() + 1).contains(&names.len())
                && line.filled() + 1 >= typical.filled()
                && !lacks_only_numbers(line, typical)
        };
        let mut lines = usize::from(gives_the_shape(&sample[0], typical));
        lines += sample[lines..].iter().take_while(|line| is_words(line, typical)).count();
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
        } else {
            lines = before_first_row(&sample[..lines], found, typical, header)?;
        }
        for (_, title) in sample[..lines].iter().enumerate().filter(|&(index, _)| Some(index) != found) {
            notes.push(format!("left out line {}", title.number()));
        }
        let end = match (lines.checked_sub(1), sample.get(lines)) {
            // Empty rows set a title apart.
            (Some(_), Some(first)) if found.is_none() && !is_comment(&sample[lines - 1]) => first.start(),
            (last, _) => last.map_or(0, |last| sample[last].start() + 1),
        };
        Ok(Self { lines, end, names: found.map(|index| sample[index].names()) })
    }
}

/// Of the lines that are as long as the last with numbers, the one with the fewest missing. The first line may
/// be a header of numbers.
fn typical_row<'a, 'b>(sample: &'a [Line<'b>]) -> Option<&'a Line<'b>> {
    let has_numbers = |line: &&Line<'_>| line.kinds().any(Cell::has_numbers);
    let last = sample.iter().rfind(has_numbers)?;
    let is_alike = |line: &&Line<'_>| line.cells().count() == last.cells().count() && !is_comment(line);
    let alike = sample[1..].iter().rev().filter(has_numbers).filter(is_alike);
    let missing = |line: &&Line<'_>| line.kinds().filter(|&cell| cell == Cell::Missing).count();
    [last].into_iter().chain(alike).min_by_key(missing)
}

/// How many of these lines of words are no rows. Leaving out one that is would renumber all the others.
fn before_first_row(
    words: &[Line<'_>],
    header_line: Option<usize>,
    typical: &Line<'_>,
    header: Option<bool>,
) -> Parsed<usize> {
    let below_header = header_line.map_or(0, |index| index + 1);
    let row = (below_header..words.len()).find(|&index| lacks_only_numbers(&words[index], typical));
    if let Some(line) =
        row.map(|row| &words[row]).filter(|line| header_line.is_none() && is_padded(line, typical))
    {
        return Err(format!(
            "line {} has no numbers, so it may be a title or a row whose vector is missing; \
             delete it, or write NaN in its empty cells",
            line.number()
        ));
    }
    let words = &words[..row.unwrap_or(words.len())];
    // A title is set apart, or is not as wide as the table.
    let is_full_header = |line: &Line<'_>| {
        let mut names = line.kinds().zip(typical.kinds()).filter(|(_, below)| below.has_numbers());
        !is_comment(line)
            && line.cells().count() == typical.cells().count()
            && names.all(|(name, _)| name == Cell::Text)
    };
    let is_doubtful = |above: &Line<'_>, line: &Line<'_>| {
        is_full_header(above) && !is_comment(line) && line.number() == above.number() + 1
    };
    match words.windows(2).find(|pair| header.is_none() && is_doubtful(&pair[0], &pair[1])) {
        Some([above, line]) => Err(format!(
            "line {} has words in place of numbers, like line {} above it, so it may be a row or more of the \
             header; write NaN for a row's missing numbers, or say `--header yes`",
            line.number(),
            above.number()
        )),
        _ => Ok(words.len()),
    }
}

/// Whether this is like the typical row, with nothing or a mark such as `?` for each of its numbers.
fn lacks_only_numbers(line: &Line<'_>, typical: &Line<'_>) -> bool {
    let is_gap = |cell: &str| Cell::of(cell) == Cell::Missing || !cell.contains(char::is_alphanumeric);
    let mut cells = line.cells();
    // A row's name may be a hashtag.
    !line.cells().next().is_some_and(|cell| cell == "#" || cell.starts_with("# "))
        && typical.kinds().all(|below| {
            let cell = cells.next();
            !below.has_numbers() || cell.is_some_and(is_gap)
        })
}

/// Whether each cell is empty where the typical row has a number, as a spreadsheet fills up a title's line.
fn is_padded(line: &Line<'_>, typical: &Line<'_>) -> bool {
    line.cells().zip(typical.kinds()).all(|(cell, below)| cell.is_empty() || !below.has_numbers())
}

fn is_comment(line: &Line<'_>) -> bool {
    line.cells().next().is_some_and(|cell| cell.starts_with('#') && Cell::of(cell) != Cell::Missing)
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
    let is_title = words >= numbers && line.filled() != typical.filled();
    (words > 0 && numbers == 0) || (has_words_over_numbers(line, typical) && (is_comment(line) || is_title))
}

/// Whether this is the header that pandas gives unnamed columns: `0,1,2`, perhaps with a few names.
fn numbers_the_columns<T: Target>(line: &Line<'_>, typical: &Line<'_>, follows_header: bool) -> Parsed<bool> {
    let numbers: Vec<Cell> = line.kinds().filter(|cell| cell.has_numbers()).collect();
    let counts_from =
        |start| numbers.iter().zip(start..).all(|(&cell, n)| cell == Cell::Number(Number::Integer(n)));
    let has_unnamed_index = line.cells().next() == Some("") && typical.cells().next() != Some("");
    let unclear = || {
        format!(
            "line {} counts up, so it may be a vector or the header that pandas writes; \
             say which with `--header no` or `--header yes`",
            line.number()
        )
    };
    if has_unnamed_index || has_words_over_numbers(line, typical) {
        let counts = !follows_header && !numbers.is_empty() && (counts_from(0) || counts_from(1));
        // Or the first number of a row is missing, unless the first column is of another sort than the rest.
        let is_whole = |cell| matches!(cell, Cell::Number(Number::Integer(_)));
        let is_index = match typical.kinds().next() {
            Some(Cell::Number(Number::Integer(_))) => {
                counts_from(0) || !typical.kinds().skip(1).any(is_whole)
            }
            Some(Cell::Number(_)) => counts_from(0) && numbers.len() >= 3,
            _ => true,
        };
        let is_clear = is_index || T::IS_ID || has_words_over_numbers(line, typical);
        return if counts && !is_clear { Err(unclear()) } else { Ok(counts) };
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
        _ => Err(unclear()),
    }
}
