//! Which columns make a vector, and which has the ids.

use std::collections::{BTreeMap, BTreeSet};

use super::{Column, Kind, Role, Table, quoted};
use crate::Parsed;
use crate::params::{ReadParams, Wanted};

type Columns<'a> = Vec<&'a Column>;

impl Table {
    /// Takes the columns that the user named or, with a note on the others, those that are clearly wanted.
    pub fn choose(mut columns: Vec<Column>, params: &ReadParams, mut notes: Vec<String>) -> Parsed<Self> {
        let is_used = |column: &Column| column.kind != Kind::Blank || !column.text().is_empty();
        // pandas and R leave their index, the first column, unnamed.
        let first = columns.iter_mut().find(|column| is_used(column));
        if let Some(first) = first.filter(|first| first.name.as_deref() == Some("")) {
            first.role = Role::Index;
        }
        let mut used = Vec::from_iter(columns.iter().filter(|column| is_used(column)));
        let id = match &params.id_column {
            Some(name) => select(name, &columns, &used)?.first().map(|id| id.at),
            None => (params.wanted == Wanted::Ids).then(|| infer_id(&used)).transpose()?,
        };
        if let Some(id) =
            id.map(|at| &columns[at]).filter(|id| ![Kind::Numbers, Kind::Blank].contains(&id.kind))
        {
            return Err(format!(
                "{id} does not hold whole numbers, as ids are; name another with --id-column"
            ));
        }
        used.retain(|column| Some(column.at) != id);
        let names = params.columns.as_deref().map(str::trim);
        let kept = match names {
            _ if params.wanted == Wanted::Ids => Vec::new(),
            Some("all") => among(&used, |column| column.kind != Kind::Other),
            Some(names) => select(names, &columns, &used)?,
            None => infer(&used, params)?,
        };
        if let Some(column) = kept.iter().find(|column| column.kind == Kind::Other) {
            return Err(format!("{column} does not hold numbers; leave it out of --columns"));
        }
        if kept.is_empty() && params.wanted != Wanted::Ids {
            let (problem, used) = ("it has no columns of numbers but an index or labels, only", list(&used));
            return Err(format!("{problem} {used}; if some are dimensions, name them with --columns"));
        }
        let (others, kept) = (without(&used, &kept), kept.iter().map(|column| column.at).collect());
        if names.is_none_or(|names| names == "all") && !others.is_empty() {
            notes.push(format!("left out {}", list(&others)));
        }
        Ok(Self { kept, id, columns, notes })
    }
}

fn among<'a>(columns: &[&'a Column], fits: impl Fn(&Column) -> bool) -> Columns<'a> {
    columns.iter().copied().filter(|column| fits(column)).collect()
}

fn without<'a>(columns: &[&'a Column], some: &[&Column]) -> Columns<'a> {
    let places = BTreeSet::from_iter(some.iter().map(|column| column.at));
    among(columns, |column| !places.contains(&column.at))
}

fn list(columns: &[&Column]) -> String {
    let names = Vec::from_iter(columns.iter().take(4).map(ToString::to_string)).join(", ");
    if columns.len() > 4 { format!("{names} and {} more", columns.len() - 4) } else { names }
}

/// In another case, if none has the name as it is spelt.
fn named<'a>(name: &str, columns: &'a [Column]) -> Option<&'a Column> {
    let alike = columns.iter().filter(|column| !name.is_empty() && column.text().eq_ignore_ascii_case(name));
    alike.min_by_key(|column| column.text() != name)
}

fn select<'a>(names: &str, columns: &'a [Column], used: &[&Column]) -> Parsed<Columns<'a>> {
    let mut kept = Vec::new();
    for item in names.split(',').map(str::trim) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let last = if last.is_empty() { used.last().map(|last| last.at + 1) } else { last.parse().ok() };
        let found = match (first.parse::<usize>(), last) {
            (Ok(first), Some(last)) => {
                columns.get(first.wrapping_sub(1)..last).filter(|some| !some.is_empty())
            }
            _ => named(item, columns).map(std::slice::from_ref),
        };
        let absent =
            || format!("it has no column {}; there are {}, numbered from 1", quoted(item), list(used));
        kept.extend(found.ok_or_else(absent)?);
    }
    Ok(kept)
}

fn infer_id(used: &[&Column]) -> Parsed<usize> {
    let signs: [fn(&Column) -> bool; 4] = [
        |column| column.text().eq_ignore_ascii_case("id"),
        |column| column.role == Role::Id || column.name.is_none() && column.kind == Kind::Numbers,
        |column| column.role != Role::Index,
        |_| true,
    ];
    let only = signs.into_iter().map(|sign| among(used, sign)).find(|found| found.len() == 1);
    let unclear = || format!("it has {}; name the one with the ids with --id-column", list(used));
    only.map(|only| only[0].at).ok_or_else(unclear)
}

fn infer<'a>(used: &[&'a Column], params: &ReadParams) -> Parsed<Columns<'a>> {
    let of_kind =
        |kind| among(used, |column| column.kind == kind && (kind == Kind::Lists || column.role == Role::Any));
    let kinds = [Kind::Lists, Kind::Numbers, Kind::Booleans];
    let kept = kinds.into_iter().map(of_kind).find(|kept| !kept.is_empty()).unwrap_or_default();
    // The columns of the file that these rows go with, in its order, unless this one has more.
    let by_name = BTreeMap::from_iter(used.iter().map(|&column| (column.text().to_lowercase(), column)));
    let alike: Option<Columns> = params.like.names.iter().map(|name| by_name.get(name).copied()).collect();
    if let Some(alike) = alike.filter(|alike| without(&kept, alike).is_empty()) {
        return Ok(alike);
    }
    let names = BTreeSet::from_iter(params.like.names.iter().filter(|name| !name.is_empty()));
    let (shared, own): (Columns, Columns) =
        kept.iter().partition(|column| names.contains(&column.text().to_lowercase()));
    if kept.len() == params.like.names.len()
        && !shared.is_empty()
        && own.iter().any(|column| !column.text().is_empty())
    {
        return Err(format!(
            "it has {} like the file that it goes with, but also {}, which that lacks; name the columns alike, or use \
             `--columns all` to pair them by position",
            list(&shared),
            list(&own)
        ));
    }
    if kept.len() > 1 && kept[0].kind == Kind::Lists {
        return Err(format!("{} each hold vectors; choose one with --columns", list(&kept)));
    }
    let Some((suspect, sign)) = suspect(&kept) else { return Ok(kept) };
    let others = without(&kept, &[suspect]);
    let runs = others.chunk_by(|before, after| before.at + 1 == after.at).map(|run| match run {
        [first, .., last] => format!("{}-{}", first.at + 1, last.at + 1),
        _ => (run[0].at + 1).to_string(),
    });
    let runs = Vec::from_iter(runs).join(",");
    let remedy = match params.wanted {
        Wanted::IdRows => "add a header that calls an index `index` and numbers the other columns".into(),
        _ => format!("use `--columns {runs}` to leave it out, or `--columns all` to keep every number"),
    };
    Err(format!("{suspect} {sign}, so it may be an index or a label; {remedy}"))
}

/// A column that may not be a dimension, and the sign of that.
fn suspect<'a>(kept: &[&'a Column]) -> Option<(&'a Column, &'static str)> {
    let [first, .., last] = *kept else { return None };
    // What numbered names, such as `pixel1` and `pixel2`, have in common.
    let stem = |column: &Column| column.text().replace(char::is_numeric, "");
    let has_digits = |column: &Column| column.text().contains(char::is_numeric);
    let mut families = BTreeMap::<String, usize>::new();
    among(kept, has_digits).into_iter().for_each(|column| *families.entry(stem(column)).or_default() += 1);
    let is_odd = |column: &Column| !has_digits(column) || families[&stem(column)] == 1;
    if families.values().any(|&members| members >= 3 && 2 * members > kept.len()) {
        return among(kept, is_odd).first().map(|&column| (column, "is not numbered like the other columns"));
    }
    let is_whole = |column: &Column| column.finite().all(|value| value.fract() == 0.0);
    let mostly_fractions = 2 * among(kept, is_whole).len() <= kept.len();
    among(&[first, last], |column| is_odd(column) && is_whole(column)).into_iter().find_map(|column| {
        let steps = || column.finite().zip(column.finite().skip(1)).map(|(before, after)| after - before);
        if steps().nth(1).is_some() && steps().all(|step| step == 1.0) {
            return Some((column, "counts up by one"));
        }
        let varies = steps().any(|step| step != 0.0);
        (mostly_fractions && varies).then_some((column, "has whole numbers among fractions"))
    })
}
