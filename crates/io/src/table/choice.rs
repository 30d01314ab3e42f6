//! Which columns make a vector.

use std::collections::BTreeMap;

use super::{Column, Kind, ReadParams, quoted};
use crate::Parsed;
use crate::number::Target;

/// The columns that the user named or, with a note on the others, those that are clearly dimensions.
pub fn choose<'a, T: Target>(
    columns: &'a [Column],
    params: &ReadParams,
    notes: &mut Vec<String>,
) -> Parsed<Vec<&'a Column>> {
    let is_used = |column: &&Column| {
        column.kind != Kind::Blank || column.name.as_ref().is_some_and(|name| !name.is_empty())
    };
    let used: Vec<&Column> = columns.iter().filter(is_used).collect();
    let kept = match params.columns.as_deref().map(str::trim) {
        Some("all") => used.iter().copied().filter(|column| column.kind != Kind::Other).collect(),
        Some(list) => return select(list, columns, &used),
        None => infer::<T>(&used)?,
    };
    if kept.is_empty() {
        return Err(format!(
            "it has no columns of numbers but an index or labels, only {}; if some are dimensions, name them \
             with --columns",
            list(&used)
        ));
    }
    let is_left_out =
        |column: &&Column| kept.binary_search_by_key(&column.position, |kept| kept.position).is_err();
    let left_out: Vec<&Column> = used.iter().copied().filter(is_left_out).collect();
    if !left_out.is_empty() {
        notes.push(format!("left out {}", list(&left_out)));
    }
    Ok(kept)
}

fn list(columns: &[&Column]) -> String {
    let names: Vec<String> = columns.iter().take(4).map(ToString::to_string).collect();
    match columns.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

fn select<'a>(list: &str, columns: &'a [Column], used: &[&'a Column]) -> Parsed<Vec<&'a Column>> {
    let mut kept = Vec::new();
    for item in list.split(',').map(str::trim) {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let last =
            if last.is_empty() { used.last().map(|column| column.position) } else { last.parse().ok() };
        let found = match (first.parse::<usize>(), last) {
            (Ok(first), Some(last)) => {
                columns.get(first.wrapping_sub(1)..last).filter(|found| !found.is_empty())
            }
            _ => columns.iter().find(|column| column.name.as_deref() == Some(item)).map(std::slice::from_ref),
        };
        kept.extend(found.ok_or_else(|| {
            format!("it has no column {}; there are {}, numbered from 1", quoted(item), self::list(used))
        })?);
    }
    match kept.iter().find(|column| column.kind == Kind::Other) {
        Some(column) => Err(format!("{column} does not hold numbers; leave it out of --columns")),
        None => Ok(kept),
    }
}

fn infer<'a, T: Target>(used: &[&'a Column]) -> Parsed<Vec<&'a Column>> {
    let lists: Vec<&Column> = used.iter().copied().filter(|column| column.kind == Kind::Lists).collect();
    match lists.len() {
        0 => {}
        1 => return Ok(lists),
        _ => return Err(format!("{} each hold vectors; choose one with --columns", list(&lists))),
    }
    let is_dimension = |column: &&Column| {
        column.kind == Kind::Numbers
            && !column.is_index
            && !column.is_named_as_label(column.position == used[0].position)
    };
    let kept: Vec<&Column> = used.iter().copied().filter(is_dimension).collect();
    let Some((suspect, sign)) = suspect(&kept) else { return Ok(kept) };
    let remedy = if T::IS_ID {
        "add a header that calls an index `index` and numbers the other columns, or save the file as .npy"
            .into()
    } else {
        let others: Vec<usize> =
            kept.iter().map(|column| column.position).filter(|&at| at != suspect.position).collect();
        format!(
            "use `--columns {}` to leave it out, or `--columns all` to keep every number",
            ranges(&others)
        )
    };
    Err(format!("{suspect} {sign}, so it may be an index or a label; {remedy}"))
}

/// A column that may not be a dimension, and the sign of that.
fn suspect<'a>(kept: &[&'a Column]) -> Option<(&'a Column, &'static str)> {
    let [first, .., last] = *kept else { return None };
    let mut families = BTreeMap::<String, usize>::new();
    for stem in kept.iter().filter_map(|column| column.stem()) {
        *families.entry(stem).or_default() += 1;
    }
    let is_numbered = |column: &Column| column.stem().is_some_and(|stem| families[&stem] > 1);
    if families.values().any(|&members| members >= 3 && 2 * members > kept.len()) {
        let odd_one = kept.iter().find(|column| !is_numbered(column));
        return odd_one.map(|&column| (column, "is not numbered like the other columns"));
    }
    let mostly_fractions = 2 * kept.iter().filter(|column| column.trend.has_fraction).count() >= kept.len();
    [first, last].into_iter().filter(|column| !is_numbered(column)).find_map(|column| {
        if column.trend.counts_up() {
            Some((column, "counts up by one"))
        } else {
            (mostly_fractions && column.trend.is_discrete())
                .then_some((column, "has whole numbers among fractions"))
        }
    })
}

/// Rising positions as `--columns` takes them.
fn ranges(positions: &[usize]) -> String {
    let runs = positions.chunk_by(|before, after| before + 1 == *after).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
