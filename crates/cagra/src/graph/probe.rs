//! Searching a graph for its own rows, to see which its walks miss.

use std::collections::HashSet;

use warpnear_core::internal::{reserved, try_collect, try_extend};
use warpnear_kernels::cagra::doubt::Scrutiny;
use warpnear_kernels::cagra::link::head;
use warpnear_kernels::search::key::NOWHERE;
use warpnear_refine::{RefineParams, refine};
use warpnear_search::Neighbors;
use warpnear_search::internal::{Picked, Scratch, Table};
use warpnear_tensor::{ElementType, MatrixView, Metric, Result, Vectors};

use super::{Entries, near};
use crate::codes::Codes;
use crate::params::Config;
use crate::walk::{Extras, Walk};

const WIDTH: usize = 32;

/// A row is *stranded* if its walk ends this many times as far from it as `LEAST_MATES` of its links are: it is in a
/// tight group, all of which was missed. Rows that are merely hard to find have no such gap around them.
const GAP: f32 = 1.5;
const LEAST_MATES: usize = 2;

/// A graph whose rows are searched for.
#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    pub rows: Vectors<'a>,
    pub links: &'a Table<u32>,
    /// If there are any, a walk on these goes first, and only the rows that it misses are searched for by the rows themselves.
    pub codes: Option<&'a Codes>,
    pub config: Config,
}

/// What came of a search for some rows.
#[derive(Default)]
pub(super) struct Misses {
    /// How many were searched for. A row without links is passed over.
    pub tried: usize,
    /// The rows whose walks end with neither them nor one of their first links.
    pub lost: Vec<u32>,
    /// How many rows are stranded, and one of each of their groups.
    pub stranded: usize,
    pub groups: Vec<u32>,
    /// The known members of those.
    members: HashSet<u32>,
}

/// A row that its own walk did not find.
#[derive(Clone, Copy)]
struct Unfound<'a> {
    row: u32,
    links: &'a [u32],
    /// The best first.
    ends: &'a [u32],
}

impl Probe<'_> {
    pub fn misses(self, entries: &Entries, sample: &[u32]) -> Result<Misses> {
        let Self { rows, links, codes, config } = self;
        let walk = Walk {
            scratch: Scratch::of(rows.device()),
            rows,
            links,
            entries,
            codes: None,
            sketch: None,
            screen: None,
            metric: near::distance(config.metric),
            wanted: None,
            width: WIDTH,
            kept: WIDTH,
            scrutiny: Scrutiny::none(WIDTH as u32),
        };
        let (degree, mut misses) = (links.columns, Misses::default());
        // Under `ip` few rows are their own best match, so a first walk would spare little.
        let coded = Some(Walk { codes, ..walk }).filter(|walk| codes.is_some() && walk.is_possible(0));
        let coded = coded.filter(|_| !config.metric.is_similarity());
        for sample in sample.chunks(walk.batch(2 * rows.bytes().columns() + 20 * degree).max(1)) {
            let sample = &self.linked(sample)?;
            misses.tried += sample.len();
            let unseen = coded.filter(|_| !sample.is_empty()).map(|walk| unseen(walk, sample)).transpose()?;
            let sample = unseen.as_ref().unwrap_or(sample);
            if sample.is_empty() {
                continue;
            }
            let (queries, lists) = (Picked::new(rows, sample)?, links.read(sample)?);
            let ends_by = |metric| {
                Walk { metric, ..walk }.run(queries.vectors(), Extras::default())?.candidates.buffer.to_vec()
            };
            let ends = ends_by(walk.metric)?;
            let missed = unfound(sample, &lists, &ends)?;
            let lost =
                missed.iter().filter(|row| !first_links(row.links).any(|link| row.ends.contains(&link)));
            try_extend(&mut misses.lost, lost.map(|lost| lost.row))?;
            self.note_stranded(&missed, walk.metric, &mut misses)?;
            if config.metric.is_similarity() {
                let ends = ends_by(config.metric)?;
                // Such a walk ends at long rows, which are far from all others. So only their direction shows a gap.
                let winners = self.winners(&unfound(sample, &lists, &ends)?)?;
                self.note_stranded(&winners, Metric::Cosine, &mut misses)?;
            }
        }
        Ok(misses)
    }

    /// Those of these rows that have links.
    fn linked(self, rows: &[u32]) -> Result<Vec<u32>> {
        let each = rows.iter().zip(self.nearest_links(rows)?);
        try_collect(each.filter(|&(_, link)| link != NOWHERE).map(|(&row, _)| row))
    }

    /// The first link of each of these rows.
    pub fn nearest_links(self, rows: &[u32]) -> Result<Vec<u32>> {
        let column = self.links.view(self.rows.rows()).slice_columns(0..1)?.bytes();
        let links = Picked::new(Vectors::from_bytes(column, ElementType::F32), rows)?.to_floats()?;
        try_collect(links.into_iter().map(f32::to_bits))
    }

    /// Those that have a larger product with themselves than with the rows that their walks found.
    fn winners<'a>(self, missed: &[Unfound<'a>]) -> Result<Vec<Unfound<'a>>> {
        let pairs = try_collect(missed.iter().flat_map(|missed| [missed.row, missed.ends[0]]))?;
        let ids = self.ranked(missed, &pairs, Metric::InnerProduct)?.ids.to_vec()?;
        let each = missed.iter().zip(ids.into_iter().step_by(2));
        try_collect(each.filter(|&(missed, best)| best == i64::from(missed.row)).map(|(&missed, _)| missed))
    }

    fn note_stranded(self, missed: &[Unfound<'_>], metric: Metric, misses: &mut Misses) -> Result<()> {
        if missed.is_empty() {
            return Ok(());
        }
        let columns = self.links.columns + 1;
        let others = missed.iter().flat_map(|missed| missed.links.iter().chain(&missed.ends[..1]));
        let found = self.ranked(missed, &try_collect(others.copied())?, metric.ranking())?;
        let (ids, distances) = (found.ids.to_vec()?, found.distances.to_vec()?);
        // Cosine distances and counts of bits grow as the square of a length.
        let gap = if metric.normalizes() || metric.reads_bits() { GAP * GAP } else { GAP };
        for (missed, (ids, distances)) in
            missed.iter().zip(ids.chunks_exact(columns).zip(distances.chunks_exact(columns)))
        {
            let Some(end) = ids.iter().position(|&id| id == i64::from(missed.ends[0])) else { continue };
            let mates = distances.partition_point(|&distance| gap * distance < distances[end]);
            if mates >= LEAST_MATES {
                let group = ids[..mates].iter().map(|&mate| mate as u32).chain([missed.row]);
                if !group.clone().any(|member| misses.members.contains(&member)) {
                    try_extend(&mut misses.groups, [missed.row])?;
                }
                reserved::<u32>(misses.members.try_reserve(mates + 1), misses.members.len())?;
                misses.members.extend(group);
                misses.stranded += 1;
            }
        }
        Ok(())
    }

    /// The `others`, of which there are equally many for each row, in order of their distance from that.
    fn ranked(self, missed: &[Unfound<'_>], others: &[u32], metric: Metric) -> Result<Neighbors> {
        let columns = others.len().checked_div(missed.len()).unwrap_or(1);
        let queries = Picked::new(self.rows, &try_collect(missed.iter().map(|missed| missed.row))?)?;
        let (others, params) =
            (MatrixView::from_slice(others, [missed.len(), columns])?, RefineParams::new().metric(metric));
        refine(self.rows.device(), self.rows, queries.vectors(), others, columns, &params)
    }
}

/// Those of the `sample` that this walk does not find.
fn unseen(walk: Walk<'_>, sample: &[u32]) -> Result<Vec<u32>> {
    let ends =
        walk.run(Picked::new(walk.rows, sample)?.vectors(), Extras::default())?.candidates.buffer.to_vec()?;
    let each = sample.iter().zip(ends.chunks_exact(WIDTH));
    try_collect(each.filter(|(row, ends)| !ends.contains(row)).map(|(&row, _)| row))
}

/// Those of the `sample` that are not among their own `ends`.
fn unfound<'a>(sample: &[u32], lists: &'a [u32], ends: &'a [u32]) -> Result<Vec<Unfound<'a>>> {
    let each =
        sample.iter().zip(lists.chunks_exact(lists.len() / sample.len())).zip(ends.chunks_exact(WIDTH));
    let each = each.map(|((&row, links), ends)| Unfound { row, links, ends });
    try_collect(each.filter(|own| !own.ends.contains(&own.row)))
}

pub(super) fn first_links(list: &[u32]) -> impl Iterator<Item = u32> {
    list[..head(list.len() as u32) as usize].iter().copied().filter(|&link| link != NOWHERE)
}
