//! From text to rows of cells.

use super::cell::{Value, number};
use crate::Parsed;

/// The separator and the header are judged from this many rows.
const SAMPLE_ROWS: usize = 64;

pub struct Line {
    /// As in an editor, and in bytes.
    pub number: usize,
    pub start: usize,
    pub follows_blank_line: bool,
    pub cells: Vec<(String, Value)>,
    /// How many of those are not empty, and how many there were with those between aligning spaces.
    pub filled: usize,
    pub fields: usize,
    pub is_aligned: bool,
}

impl Line {
    pub fn count(&self, fits: impl Fn(Value) -> bool) -> usize {
        self.cells.iter().filter(|(_, value)| fits(*value)).count()
    }

    pub fn refuse<T>(&self, problem: &str, remedy: &str) -> Parsed<T> {
        Err(format!("line {} {problem}; {remedy}", self.number))
    }

    /// How many numbers it gives, and then how few pieces of text.
    fn score(&self) -> [isize; 2] {
        let score = |(text, value): &(String, Value)| match value {
            // Cut at its comma, `1,5` or `1.234,5` would give two numbers, and a list many.
            Value::Number(_) if text.contains(',') && self.fields > 1 => 2,
            Value::Malformed if self.fields > 1 => text.split(',').filter_map(number).count(),
            Value::List => text.len(),
            _ => value.has_numbers().into(),
        };
        let words = self.count(|value| matches!(value, Value::Malformed | Value::Text));
        [self.cells.iter().map(score).sum::<usize>() as isize, -(words as isize)]
    }
}

/// All but the lines without any characters.
pub fn lines(text: &str, separator: u8) -> impl Iterator<Item = Line> {
    let (mut reader, mut start, mut number) = (csv::ReaderBuilder::new(), 0, 1);
    reader.has_headers(false).flexible(true).delimiter(separator).quoting(separator != b' ');
    let breaks = |text: &str| text.matches(if text.contains('\n') { '\n' } else { '\r' }).count();
    // Reading cannot fail: the text is in memory, is UTF-8, and may have rows of any length.
    reader.from_reader(text.as_bytes()).into_records().map_while(Result::ok).map(move |record| {
        let rest = &text[record.position().map_or(0, |position| position.byte() as usize)..];
        let passed = &text[start..text.len() - rest.trim_start_matches(['\r', '\n']).len()];
        (start, number) = (start + passed.len(), number + breaks(passed));
        let follows_blank_line = breaks(&passed[passed.trim_end_matches(['\r', '\n']).len()..]) > 1;
        let cells = record.iter().map(str::trim).filter(|cell| separator != b' ' || !cell.is_empty());
        let cells = Vec::from_iter(cells.map(|cell| (cell.to_string(), Value::of(cell))));
        let filled = cells.iter().filter(|(text, _)| !text.is_empty()).count();
        let (fields, is_aligned) = (record.len(), separator == b' ');
        Line { number, start, follows_blank_line, cells, filled, fields, is_aligned }
    })
}

/// The separator that fits best, or the likeliest of those, and the first lines with something in them.
pub fn sample(text: &str) -> (u8, Vec<Line>) {
    let sample = |separator| lines(text, separator).filter(|line| line.filled > 0).take(SAMPLE_ROWS);
    let add = |[a, b]: [isize; 2], [c, d]: [isize; 2]| [a + c, b + d];
    let score = |&separator: &u8| sample(separator).map(|line| line.score()).fold([0, 0], add);
    let separator = b" |;\t,".iter().copied().max_by_key(score).expect("there are separators");
    (separator, sample(separator).collect())
}
