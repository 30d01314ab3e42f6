//! One cell of text.

use crate::Parsed;
use crate::number::Number;
use crate::table::quoted;

/// How R, Excel and databases write a missing value. pandas writes nothing.
const MISSING: &[&str] = &["", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "\\N", "[]", "{}"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Missing,
    Number(Number),
    Boolean(bool),
    /// Numbers in brackets, as pandas saves a column of vectors.
    List,
    /// Meant as a number, but dressed up: `1,234.5`, `12%`.
    Malformed,
    Text,
}

impl Value {
    pub fn of(text: &str) -> Self {
        number(text).map(Self::Number).unwrap_or_else(|| match text {
            "True" | "TRUE" | "true" | "False" | "FALSE" | "false" => Self::Boolean(text.len() == 4),
            _ if MISSING.contains(&text) || is_failed_formula(text) => Self::Missing,
            _ if items(text).next().is_some_and(|item| Self::of(item).has_numbers()) => Self::List,
            _ if looks_like_a_number(text) => Self::Malformed,
            _ => Self::Text,
        })
    }

    pub fn has_numbers(self) -> bool {
        matches!(self, Self::Number(_) | Self::Boolean(_) | Self::List)
    }

    pub fn whole(self) -> Option<i128> {
        if let Self::Number(Number::Integer(whole)) = self { Some(whole) } else { None }
    }

    /// Appends its numbers to `row`, given the text that it is of.
    pub fn read(self, text: &str, row: &mut Vec<Number>) -> Parsed<()> {
        const REMEDY: &str = "correct it, or leave the column out with --columns";
        const SHORTENED: &str = "NumPy has shortened this vector to `...`; save the vectors as .npy";
        row.push(match self {
            Self::Missing => Number::MISSING,
            Self::Number(number) => number,
            Self::Boolean(truth) => Number::Integer(truth.into()),
            Self::List => return items(text).try_for_each(|item| Self::of(item).read(item, row)),
            _ if text == "..." => return Err(SHORTENED.into()),
            _ => return Err(format!("{} is not a plain number; {REMEDY}", quoted(text))),
        });
        Ok(())
    }
}

/// A comma is read as the decimal mark. Whether that is right is a question about the whole file.
pub fn number(text: &str) -> Option<Number> {
    let plain = |text: &str| text.parse().map(Number::Integer).or_else(|_| text.parse().map(Number::F64));
    let is_local = || text.contains([',', '−']) && !text.starts_with([',', '[']) && !text.ends_with(',');
    let local = || is_local().then(|| text.replacen(',', ".", 1).replace('−', "-"));
    plain(text).ok().or_else(|| plain(&local()?).ok())
}

/// What a spreadsheet shows in place of a result, in any language: `#DIV/0!`, `#NAME?`, `#WERT!`.
fn is_failed_formula(text: &str) -> bool {
    let name = text.strip_prefix('#').and_then(|rest| rest.strip_suffix(['!', '?']));
    name.is_some_and(|name| !name.contains(|letter: char| letter.is_lowercase() || letter.is_whitespace()))
}

fn looks_like_a_number(text: &str) -> bool {
    let rest = text.trim_start_matches(['[', '(', '{', '+', '-', '−', '$', '€', '£']);
    let fits = |letter: char| letter.is_whitespace() || "0123456789.,'%€])}".contains(letter);
    rest.starts_with(|letter: char| letter.is_ascii_digit()) && rest.chars().all(fits)
}

/// None unless it is one list: `[1 2],[3 4]` is two, which another separator would part.
fn items(text: &str) -> impl Iterator<Item = &str> {
    let inside = text.strip_prefix(['[', '{']).and_then(|rest| rest.strip_suffix([']', '}']));
    let inside = inside.filter(|inside| !inside.contains([']', '}'])).unwrap_or_default();
    let items = inside.split([',', ' ', '\t', '\r', '\n']).filter(|item| !item.is_empty());
    // A list of NumPy's scalars prints each as `np.float32(0.5)`.
    items.map(|item| item.split_once('(').map_or(item, |(_, value)| value.trim_end_matches(')')))
}
