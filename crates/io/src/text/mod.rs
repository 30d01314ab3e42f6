//! CSV and its kin, as people save them.

mod cell;
mod heading;
mod lines;

use self::cell::{Value, number};
use self::heading::Heading;
use self::lines::Line;
use crate::Parsed;
use crate::number::Number;
use crate::params::{ReadParams, Wanted};
use crate::table::{Column, Kind, Table, quoted};

/// What the cells of a column are.
#[derive(Clone, Default)]
struct Tally {
    numbers: usize,
    booleans: usize,
    lists: usize,
    words: usize,
    has_point: bool,
    /// A number with a comma, and whether any comma can only be a decimal mark.
    comma: Option<String>,
    has_decimal_comma: bool,
}

/// `None` if it has no rows.
pub fn read(text: &str, params: &ReadParams) -> Parsed<Option<Table>> {
    let ((separator, sample), mut notes) = (lines::sample(text), Vec::new());
    let Some(heading) = heading::find(&sample, params, &mut notes)? else { return Ok(None) };
    let (Heading { end, names, width }, has_rows) = (heading, params.wanted != Wanted::Ids);
    let mut columns = Vec::from_iter(names.into_iter().enumerate().map(|(at, name)| Column::new(at, name)));
    let (mut tallies, mut row) = (vec![Tally::default(); columns.len()], Vec::new());
    // An empty row counts, or the rows after it would get other numbers. Those at the end are a sheet's margin.
    let (mut empty_rows, mut shortest, mut last) = (Vec::new(), (usize::MAX, 0), None);
    for line in lines::lines(text, separator).skip_while(|line| line.number < end) {
        let is_within = columns[0].name.is_some() || last.is_some();
        if columns.len() == 1 && has_rows && is_within && line.follows_blank_line {
            let problem = "is blank, which in a single column may be a missing row or nothing";
            return Line { number: line.number - 1, ..line }.refuse(problem, "write NaN there, or delete it");
        }
        if line.filled == 0 {
            let is_row = line.fields == width || line.fields > width && !line.is_aligned;
            empty_rows.extend((has_rows && is_row).then_some(line.number));
            continue;
        }
        if is_total(&line, &text[line.start..], &columns) {
            notes.push(format!("left out line {}, which adds up the others", line.number));
            break;
        }
        if line.cells.iter().skip(columns.len()).any(|(text, _)| !text.is_empty()) {
            return ragged((line.cells.len(), line.number), columns.len());
        }
        for number in empty_rows.drain(..) {
            columns.iter_mut().for_each(|column| column.push(("line", number), Ok(&[])));
        }
        for ((column, tally), (text, value)) in columns.iter_mut().zip(&mut tallies).zip(&line.cells) {
            tally.count(text, *value);
            push(column, line.number, (text, *value), &mut row);
        }
        (shortest, last) = (shortest.min((line.cells.len(), line.number)), Some(line));
    }
    // Such a quote has swallowed the lines after it.
    let last = last.filter(|line| line.cells.iter().any(|(text, _)| text.contains(['\n', '\r'])));
    if let Some(line) = last.filter(|line| text[line.start..].matches('"').count() % 2 == 1) {
        return line.refuse("opens a quote that is never closed", "close it");
    }
    columns.iter_mut().zip(&tallies).for_each(|(column, tally)| column.kind = tally.kind());
    notes.extend(empty_rows.first().map(|number| format!("left out the empty rows from line {number} on")));
    let filled = columns.iter().rposition(|column| column.kind != Kind::Blank);
    let table = Table::choose(columns, params, notes)?;
    if let Some(at) = table.chosen().chain(filled).max().filter(|&at| at >= shortest.0) {
        return ragged(shortest, at + 1);
    }
    // Spreadsheets separate with semicolons where the comma is the decimal mark.
    let is_decimal = separator == b';' || table.chosen().any(|at| tallies[at].has_decimal_comma);
    let is_clear = is_decimal && !table.chosen().any(|at| tallies[at].has_point);
    let comma = table.chosen().find_map(|at| Some((&table.columns[at], tallies[at].comma.as_ref()?)));
    let Some((column, number)) = comma.filter(|_| !is_clear) else { return Ok(Some(table)) };
    let remedy = "save numbers with a decimal point and no separator of thousands";
    Err(format!("{column} has {number:?}, where the comma may mark decimals or thousands; {remedy}"))
}

/// Whether it is a sheet's last line, and has its sums. `rest` is the text from it on.
fn is_total(line: &Line, rest: &str, columns: &[Column]) -> bool {
    let is_last = || rest.split(['\r', '\n']).skip(1).all(|later| !later.contains(char::is_alphanumeric));
    let is_near = |sum: f64, column: &Column| (column.finite().sum::<f64>() - sum).abs() <= 1e-3 * sum.abs();
    let cells = line.cells.iter().zip(columns).filter(|((_, value), _)| value.has_numbers());
    let mut fits = cells.map(|((text, _), of)| number(text).is_some_and(|sum| is_near(sum.rounded(), of)));
    let is_named = ["total", "sum"].iter().any(|name| line.cells[0].0.eq_ignore_ascii_case(name));
    is_named && columns[0].rows > 1 && is_last() && fits.next() == Some(true) && fits.all(|fits| fits)
}

fn ragged<T>((cells, line): (usize, usize), usual: usize) -> Parsed<T> {
    Err(format!("line {line} has {cells} cells, and the first row has {usual}; give all the same columns"))
}

/// `row` is room for the cell's numbers.
fn push(column: &mut Column, line: usize, (text, value): (&str, Value), row: &mut Vec<Number>) {
    row.clear();
    let outcome = if column.flaw.is_none() { value.read(text, row) } else { Ok(()) };
    // A lone NaN may stand for a whole vector.
    row.retain(|number| value == Value::List || !number.rounded().is_nan());
    column.push(("line", line), outcome.map(|()| &row[..]));
    let written = || text.split(['e', 'E']).next().unwrap_or(text).matches(char::is_numeric).count();
    if let (None, [Number::F64(id)]) = (&column.id_flaw, &row[..])
        && written() < id.abs().to_string().len()
    {
        let cause = "has lost digits, as spreadsheets round long ids; save them in full";
        column.id_flaw = Some(format!("line {line}, {column}: {} {cause}", quoted(text)));
    }
}

impl Tally {
    fn count(&mut self, text: &str, value: Value) {
        match value {
            Value::Number(_) | Value::Malformed => self.numbers += 1,
            Value::Boolean(_) => self.booleans += 1,
            Value::List => self.lists += 1,
            Value::Text => self.words += 1,
            Value::Missing => {}
        }
        let Value::Number(Number::F64(_)) = value else { return };
        self.has_point |= text.contains('.');
        if let Some((high, low)) = text.trim_start_matches(['-', '−']).split_once(',') {
            self.comma.get_or_insert_with(|| text.chars().take(40).collect());
            self.has_decimal_comma |= high.len() > 3 || high.starts_with('0') || low.len() != 3;
        }
    }

    /// The majority decides: a word among numbers is a mistake to report, but a number among words is a word.
    fn kind(&self) -> Kind {
        match (self.numbers + self.booleans, self.lists, self.words) {
            (0, 0, 0) => Kind::Blank,
            (numbers, lists, words) if words > numbers + lists => Kind::Other,
            (numbers, lists, _) if lists > numbers => Kind::Lists,
            _ if self.booleans > self.numbers => Kind::Booleans,
            _ => Kind::Numbers,
        }
    }
}
