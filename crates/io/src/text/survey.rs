//! A first pass over the rows, to learn what each column holds.

use super::cell::{Cell, items, may_be_grouped};
use super::lines::Line;
use crate::Parsed;
use crate::table::{Column, Kind, Trend, quoted};

#[derive(Clone, Default)]
struct Tally {
    numbers: usize,
    lists: usize,
    /// Of the first list.
    list_length: Option<usize>,
    words: usize,
    trend: Trend,
    /// A number with a comma, if there is any: one in which it must be the decimal mark, if there is any.
    comma: Option<String>,
    has_point: bool,
}

pub struct Survey {
    tallies: Vec<Tally>,
}

impl Survey {
    pub fn of<'a>(rows: impl Iterator<Item = Line<'a>>) -> Parsed<Self> {
        let (mut tallies, mut last) = (Vec::<Tally>::new(), None);
        for line in rows {
            if last.is_none() {
                tallies.resize(line.cells().count(), Tally::default());
            }
            if line.cells().skip(tallies.len()).any(|cell| !cell.is_empty()) {
                return Err(ragged(&line, tallies.len()));
            }
            tallies.iter_mut().zip(line.cells()).for_each(|(tally, cell)| tally.observe(cell));
            last = Some(line);
        }
        last.ok_or("it has a header and no rows; save a row of numbers for each vector")?.check_quotes()?;
        Ok(Self { tallies })
    }

    pub fn columns(&self, names: Option<&[String]>) -> Vec<Column> {
        let column = |(index, tally): (usize, &Tally)| Column {
            position: index + 1,
            name: names.map(|names| names.get(index).cloned().unwrap_or_default()),
            kind: tally.kind(),
            trend: tally.trend,
            is_index: false,
        };
        self.tallies.iter().enumerate().map(column).collect()
    }

    pub fn list_length(&self, column: &Column) -> usize {
        self.tallies[column.position - 1].list_length.unwrap_or(0)
    }

    /// Fails unless the commas within these columns' numbers are clearly decimal marks.
    pub fn check_commas(&self, kept: &[&Column], separator: u8) -> Parsed<()> {
        let tallies = || kept.iter().map(|column| (column, &self.tallies[column.position - 1]));
        let commas = || tallies().filter_map(|(column, tally)| Some((column, tally.comma.as_deref()?)));
        let Some((column, example)) = commas().next() else { return Ok(()) };
        // Spreadsheets separate with semicolons where the comma is the decimal mark.
        let is_decimal = separator == b';' || commas().any(|(_, number)| !may_be_grouped(number));
        if is_decimal && !tallies().any(|(_, tally)| tally.has_point) {
            return Ok(());
        }
        Err(format!(
            "{column} has {}, where the comma may mark decimals or thousands; \
             save numbers with a decimal point and no separator of thousands",
            quoted(example)
        ))
    }
}

pub fn ragged(line: &Line<'_>, expected: usize) -> String {
    let (number, found) = (line.number(), line.cells().count());
    format!(
        "line {number} has {found} cells, and the first row has {expected}; give every row the same columns"
    )
}

impl Tally {
    fn observe(&mut self, cell: &str) {
        match Cell::of(cell) {
            Cell::Number(number) => {
                self.numbers += 1;
                self.trend.observe(number.rounded());
                self.has_point |= cell.contains('.');
                let is_clearer = |known: &str| may_be_grouped(known) && !may_be_grouped(cell);
                if cell.contains(',') && self.comma.as_deref().is_none_or(is_clearer) {
                    self.comma = Some(cell.into());
                }
            }
            Cell::Malformed => self.numbers += 1,
            Cell::List => {
                self.lists += 1;
                self.list_length = self.list_length.or_else(|| items(cell).map(Iterator::count));
            }
            Cell::Text => self.words += 1,
            Cell::Missing => {}
        }
    }

    /// The majority decides: a word among numbers is a mistake to report, but a number among words is a word.
    fn kind(&self) -> Kind {
        match (self.numbers, self.lists, self.words) {
            (0, 0, 0) => Kind::Blank,
            (numbers, lists, words) if words > numbers + lists => Kind::Other,
            (numbers, lists, _) if lists > numbers => Kind::Lists,
            _ => Kind::Numbers,
        }
    }
}
