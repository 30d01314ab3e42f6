//! Giving entries to the regions that walks do not find.
//!
//! One stray link makes a cluster reachable, yet no walk is led there. So some rows are searched for, and those whose
//! walks end nowhere near them become entries.

use std::collections::HashSet;

use warpnear_kernels::cagra::link::head;
use warpnear_kernels::tensor::key::NOWHERE;
use warpnear_tensor::internal::Picked;
use warpnear_tensor::{Result, Vectors};

use super::{Entries, near, sample_of};
use crate::params::Settings;
use crate::table::Table;
use crate::walk::Walk;

const WIDTH: usize = 32;

/// Each round searches for twice as many rows as the last: from this many, up to one row in `SPARSEST`.
const FIRST_SAMPLE: usize = 2048;
const SPARSEST: usize = 8;

/// A round is the last if it misses no more than one row in this many.
const FEW_MISSES: usize = 256;

/// More entries, if the rows from `first` on need them.
pub(super) fn cover(
    rows: Vectors<'_>,
    links: &Table<u32>,
    entries: &Entries,
    first: usize,
    settings: Settings,
) -> Result<Option<Entries>> {
    let new = first..rows.rows();
    // A group that is smaller than the degree links to others, and they link back.
    let (most_entries, largest) = (entries.rows.len() + new.len() / settings.degree, new.len() / SPARSEST);
    let (mut covering, mut count) = (None, FIRST_SAMPLE.min(largest));
    loop {
        let entries = covering.as_ref().unwrap_or(entries);
        let room = most_entries - entries.rows.len();
        if room == 0 || count == 0 {
            return Ok(covering);
        }
        let metric = near::distance(settings.metric);
        let walk =
            Walk { rows, links, entries, codes: None, metric, wanted: None, width: WIDTH, kept: WIDTH };
        let sample = Vec::from_iter(sample_of(new.clone(), count, settings.seed ^ count as u64));
        let missed = missed(&walk, &sample)?;
        if FEW_MISSES * missed.len() <= count {
            return Ok(covering);
        }
        let mut chosen = Vec::from_iter(apart(links, &missed)?.into_iter().take(room));
        chosen.extend(&entries.rows);
        covering = Some(Entries::new(rows, chosen)?);
        count = if count == largest { 0 } else { largest.min(2 * count) };
    }
}

/// Those of the `sample` whose walks end with neither them nor one of their first links.
fn missed(walk: &Walk<'_>, sample: &[u32]) -> Result<Vec<u32>> {
    let (degree, mut missed) = (walk.links.columns, Vec::new());
    for sample in sample.chunks(walk.batch(walk.rows.bytes().columns() + 4 * degree).max(1)) {
        let queries = Picked::new(walk.rows, &Vec::from_iter(sample.iter().copied().map(i64::from)))?;
        let ends = walk.run(queries.vectors(), None)?.candidates.buffer.to_vec()?;
        let lists = walk.links.read(sample)?;
        for ((row, ends), list) in
            sample.iter().zip(ends.chunks_exact(walk.kept)).zip(lists.chunks_exact(degree))
        {
            let near = &list[..head(degree as u32) as usize];
            if !ends.iter().any(|end| end == row || *end != NOWHERE && near.contains(end)) {
                missed.push(*row);
            }
        }
    }
    Ok(missed)
}

/// As many of `rows` as share no link, since one entry will do for a neighbourhood.
fn apart(links: &Table<u32>, rows: &[u32]) -> Result<Vec<u32>> {
    let (mut covered, mut chosen) = (HashSet::new(), Vec::new());
    for (&row, list) in rows.iter().zip(links.read(rows)?.chunks_exact(links.columns)) {
        let near =
            || list[..head(links.columns as u32) as usize].iter().copied().filter(|&link| link != NOWHERE);
        if near().all(|link| !covered.contains(&link)) {
            covered.extend(near());
            chosen.push(row);
        }
    }
    Ok(chosen)
}
