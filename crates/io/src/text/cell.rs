//! One cell of text.

use crate::Parsed;
use crate::number::Number;
use crate::table::quoted;

/// How R, Excel and databases write a missing value. pandas writes nothing.
const MISSING: &[&str] = &["", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Missing,
    Number(Number),
    /// Numbers in brackets, as pandas saves a column of vectors.
    List,
    /// Meant as a number, but dressed up: `1,234.5`, `12%`.
    Malformed,
    Text,
}

impl Cell {
    pub fn of(text: &str) -> Self {
        if let Some(number) = number(text) {
            Self::Number(number)
        } else if MISSING.contains(&text) || is_failed_formula(text) {
            Self::Missing
        } else if items(text).and_then(|mut items| items.next()).and_then(number).is_some() {
            Self::List
        } else if looks_like_a_number(text) {
            Self::Malformed
        } else {
            Self::Text
        }
    }

    pub fn has_numbers(self) -> bool {
        matches!(self, Self::Number(_) | Self::List)
    }
}

/// What a spreadsheet shows in place of a result, in any language: `#DIV/0!`, `#NAME?`, `#WERT!`.
fn is_failed_formula(text: &str) -> bool {
    let name = text.strip_prefix('#').and_then(|rest| rest.strip_suffix(['!', '?']));
    name.is_some_and(|name| !name.contains(|letter: char| letter.is_lowercase() || letter.is_whitespace()))
}

/// A comma is read as the decimal mark. Whether that is right is a question about the whole file.
pub fn number(text: &str) -> Option<Number> {
    if let Ok(integer) = text.parse() {
        return Some(Number::Integer(integer));
    }
    let with_comma = || {
        text.split_once(',')
            .filter(|(whole, part)| !whole.is_empty() && !part.is_empty())
            .and_then(|(whole, part)| format!("{whole}.{part}").parse().ok())
    };
    text.parse().ok().or_else(with_comma).map(Number::F64)
}

/// Whether a number's comma may set off thousands, as in `12,345`.
pub fn may_be_grouped(text: &str) -> bool {
    text.trim_start_matches('-')
        .split_once(',')
        .is_some_and(|(high, low)| (1..=3).contains(&high.len()) && !high.starts_with('0') && low.len() == 3)
}

pub fn items(text: &str) -> Option<impl Iterator<Item = &str>> {
    let inside = text.strip_prefix(['[', '{'])?.strip_suffix([']', '}'])?;
    // `[1 2],[3 4]` is two lists, which another separator would part.
    if inside.contains([']', '}']) {
        return None;
    }
    let items =
        inside.split(|letter: char| letter == ',' || letter.is_whitespace()).filter(|item| !item.is_empty());
    // A list of NumPy's scalars prints each as `np.float32(0.5)`.
    Some(items.map(|item| item.split_once('(').map_or(item, |(_, value)| value.trim_end_matches(')'))))
}

fn looks_like_a_number(text: &str) -> bool {
    let rest = text.trim_start_matches(['[', '(', '{', '+', '-', '−', '$', '€', '£']);
    rest.starts_with(|letter: char| letter.is_ascii_digit())
        && rest
            .chars()
            .all(|letter| letter.is_ascii_digit() || letter.is_whitespace() || ".,'%€])}".contains(letter))
}

/// Gives `keep` the number in a cell.
pub fn read_number(text: &str, keep: impl FnOnce(Number) -> Parsed<()>) -> Parsed<()> {
    match Cell::of(text) {
        Cell::Number(number) => keep(number),
        Cell::Missing => keep(Number::MISSING),
        _ => Err(format!(
            "{} is not a plain number; correct it, or leave the column out with --columns",
            quoted(text)
        )),
    }
}

/// Gives `keep` each number of the list in a cell. A missing list stands for `length` missing numbers.
pub fn read_list(text: &str, length: usize, mut keep: impl FnMut(Number) -> Parsed<()>) -> Parsed<()> {
    if !text.starts_with(['[', '{']) && (Cell::of(text) == Cell::Missing || text.eq_ignore_ascii_case("nan"))
    {
        return (0..length).try_for_each(|_| keep(Number::MISSING));
    }
    let mut items =
        items(text).ok_or_else(|| format!("{} is not a list of numbers in brackets", quoted(text)))?;
    items.try_for_each(|item| match item {
        "..." => Err("NumPy has shortened this vector to `...`; save the vectors as .npy or Parquet".into()),
        _ => read_number(item, &mut keep),
    })
}
