//! From text to rows of cells.

use std::cmp::Reverse;

use csv::{ReaderBuilder, StringRecord};

use super::cell::{Cell, number};
use crate::Parsed;

/// The separator and the header are judged from this many rows.
pub const SAMPLE_ROWS: usize = 64;

/// Of those that fit a file equally well, the first is taken.
const SEPARATORS: [u8; 5] = *b",\t;| ";

/// Text, and what separates its cells.
#[derive(Clone, Copy)]
pub struct Sheet<'a> {
    text: &'a str,
    pub separator: u8,
}

/// A row of cells.
pub struct Line<'a> {
    sheet: Sheet<'a>,
    record: StringRecord,
}

impl<'a> Sheet<'a> {
    /// Takes the separator that gives the most numbers and the least else.
    pub fn new(text: &'a str) -> Self {
        let sheets = SEPARATORS.into_iter().rev().map(|separator| Self { text, separator });
        sheets.max_by_key(|sheet| sheet.score()).expect("there are separators")
    }

    /// How many numbers the first rows give, and then how few pieces of text.
    fn score(self) -> (usize, Reverse<usize>) {
        let (mut numbers, mut pieces) = (0, 0);
        for line in self.lines().take(SAMPLE_ROWS) {
            for cell in line.cells() {
                match Cell::of(cell) {
                    // Cut at its comma, `1,5` or `1.234,5` would give two numbers, and a list many.
                    Cell::Number(_) if cell.contains(',') && line.record.len() > 1 => numbers += 2,
                    Cell::Malformed if line.record.len() > 1 => {
                        numbers += cell.split(',').filter_map(number).count();
                        pieces += 1;
                    }
                    Cell::Number(_) => numbers += 1,
                    Cell::List => numbers += cell.len(),
                    Cell::Missing => {}
                    Cell::Malformed | Cell::Text => pieces += 1,
                }
            }
        }
        (numbers, Reverse(pieces))
    }

    /// The lines with something in them.
    pub fn lines(self) -> impl Iterator<Item = Line<'a>> {
        self.records().filter(|line| line.filled() > 0)
    }

    /// Those, and the lines of separators or spaces alone.
    pub fn records(self) -> impl Iterator<Item = Line<'a>> {
        let mut reader = ReaderBuilder::new();
        reader.has_headers(false).flexible(true).delimiter(self.separator).quoting(self.separator != b' ');
        // Reading cannot fail: the text is in memory, is UTF-8, and may have rows of any length.
        let records = reader.from_reader(self.text.as_bytes()).into_records().map_while(Result::ok);
        records.map(move |record| Line { sheet: self, record })
    }
}

impl Line<'_> {
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        let aligned = self.sheet.separator == b' ';
        self.record.iter().map(str::trim).filter(move |cell| !(aligned && cell.is_empty()))
    }

    pub fn kinds(&self) -> impl Iterator<Item = Cell> {
        self.cells().map(Cell::of)
    }

    /// How many cells are not empty.
    pub fn filled(&self) -> usize {
        self.cells().filter(|cell| !cell.is_empty()).count()
    }

    /// Whether this line has nothing in it but the separators of a row of `width` cells.
    pub fn is_empty_row(&self, width: usize) -> bool {
        let fits = if self.sheet.separator == b' ' {
            self.record.len() == width
        } else {
            self.record.len() >= width
        };
        fits && self.filled() == 0
    }

    /// Whether a line with no characters at all comes just before this one.
    pub fn follows_blank_line(&self) -> bool {
        let before = &self.sheet.text[..self.start()];
        let breaks = &before[before.trim_end_matches(['\r', '\n']).len()..];
        breaks.matches(if breaks.contains('\n') { '\n' } else { '\r' }).count() > 1
    }

    /// Where it is in the text, in bytes.
    pub fn start(&self) -> usize {
        self.sheet.text.len() - self.rest().len()
    }

    /// The cells as names. `numpy.savetxt` starts its header with `#`.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<String> =
            self.cells().map(|cell| cell.trim_start_matches(['#', ' ']).into()).collect();
        names.retain(|name| self.sheet.separator != b' ' || !name.is_empty());
        names
    }

    /// The line's number in an editor. This counts from the start, so it is for messages only.
    pub fn number(&self) -> usize {
        let before = &self.sheet.text[..self.start()];
        1 + before.matches('\n').count().max(before.matches('\r').count())
    }

    /// For the last line: a quote that is never closed has swallowed the lines after it.
    pub fn check_quotes(&self) -> Parsed<()> {
        if self.cells().any(|cell| cell.contains(['\n', '\r'])) && self.rest().matches('"').count() % 2 == 1 {
            return Err(format!("line {} opens a quote that is never closed; close it", self.number()));
        }
        Ok(())
    }

    /// The text from this line on.
    fn rest(&self) -> &str {
        let start = self.record.position().map_or(0, |position| position.byte() as usize);
        self.sheet.text[start..].trim_start_matches(['\r', '\n'])
    }
}
