//! Searching an index of any kind: checks, batches, refinement and radii.

use std::ops::Range;

use warpnear_refine::internal::refine_within;
use warpnear_search::internal::{Goal, RangeSearch, Scratch};

use crate::{Error, Filter, Index, Neighbors, NeighborsMut, RangeNeighbors, Request, Result, Vectors};

/// A range search by ranks starts with this many results for each query, unless it is given an effort.
const FIRST_RANKS: usize = 32;

/// The setting of a kind that trades time for recall. At `usize::MAX` a search reads every row.
pub struct Knob {
    /// As in the method of a [`Request`].
    pub name: &'static str,
    /// The highest setting that tuning tries.
    pub most: usize,
    /// Whether it is how many rows a search keeps in hand. Such a search only ranks rows, and cannot count those within
    /// a radius. A setting below `k` counts as `k`.
    pub is_beam: bool,
}

/// What one call asks of a kind.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    /// All of the call's, which come later in batches.
    pub queries: Vectors<'a>,
    /// How many rows each must get if there are that many.
    pub k: usize,
    /// The setting of the kind's knob.
    pub effort: Option<usize>,
    /// The ids that may be found.
    pub filter: Option<&'a Filter>,
}

/// A kind's way to carry out a [`Task`].
pub trait Searcher {
    /// How many queries it takes at once for `k` results each, if its caller holds `held` bytes for each.
    fn most_queries(&self, scratch: Scratch<'_>, _k: usize, held: usize) -> usize {
        (scratch.bytes / 8).checked_div(held).unwrap_or(usize::MAX)
    }

    /// Reaches the goal of at least one query. Both are on the device, and a card may only queue the work.
    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, goal: Goal<'_>) -> Result<()>;
}

/// Has a searcher reach the goal of queries on any device.
pub fn find_in_batches(
    searcher: &dyn Searcher,
    scratch: Scratch<'_>,
    queries: Vectors<'_>,
    mut goal: Goal<'_>,
) -> Result<()> {
    in_batches(searcher, scratch, queries, [goal.out.k(), 0], |scratch, batch, queries| {
        searcher.find(scratch, queries, goal.slice(batch))
    })
}

/// The one place where an index's queries are cut. `answer` holds `bytes` for each, and has the searcher find `k` rows.
fn in_batches(
    searcher: &dyn Searcher,
    scratch: Scratch<'_>,
    queries: Vectors<'_>,
    [k, bytes]: [usize; 2],
    mut answer: impl FnMut(Scratch<'_>, Range<usize>, Vectors<'_>) -> Result<()>,
) -> Result<()> {
    let held = queries.staged_row_bytes(scratch.device) + bytes;
    scratch.for_each_batch(queries, searcher.most_queries(scratch, k, held), |batch, queries| {
        answer(scratch.less(batch.len() * held), batch, queries)
    })
}

fn task<'a>(index: &dyn Index, queries: Vectors<'a>, k: usize, request: &'a Request<'_>) -> Result<Task<'a>> {
    queries.check_dim("queries", index.dim())?;
    if let Some(((name, _), Knob { name: own, .. })) = request.effort.zip(index.knob())
        && name != own
    {
        return Err(Error::InvalidInput(format!(
            "an index of the kind {} has no {name}; set {own}",
            index.kind()
        )));
    }
    Ok(Task {
        queries,
        k,
        effort: request.effort.map(|(_, setting)| setting),
        filter: request.filter.as_ref(),
    })
}

pub(crate) fn check_originals(index: &dyn Index, originals: Vectors<'_>) -> Result<()> {
    originals.check_dim("original vectors", index.dim())?;
    index.check_originals(originals)
}

pub(crate) fn nearest(
    index: &dyn Index,
    queries: Vectors<'_>,
    request: &Request<'_>,
    out: NeighborsMut<'_>,
) -> Result<()> {
    let (device, task) = (index.device(), task(index, queries, out.k(), request)?);
    let Some((originals, candidates)) = request.refinement(out.k())? else {
        let searcher = index.searcher(task)?;
        return out.fill_on(device, queries.rows(), |out| {
            find_in_batches(&*searcher, Scratch::of(device), queries, Goal::nearest(out))
        });
    };
    check_originals(index, originals)?;
    let k = candidates.clamp(1, index.len().max(1));
    let searcher = index.searcher(Task { k, ..task })?;
    out.fill_on(device, queries.rows(), |mut out| {
        in_batches(
            &*searcher,
            Scratch::of(device),
            queries,
            [k, k * Neighbors::RESULT_BYTES],
            |scratch, batch, queries| {
                let find = |out: NeighborsMut<'_>| searcher.find(scratch, queries, Goal::nearest(out));
                let (found, first) = (Neighbors::filled_by(device, [batch.len(), k], find)?, batch.start);
                let mut refined = refine_within(
                    scratch,
                    originals,
                    queries,
                    (&found.ids).into(),
                    index.metric(),
                    out.slice(batch),
                );
                if let Err(Error::NoSuchCandidate { query, .. }) = &mut refined {
                    *query += first;
                }
                refined
            },
        )
    })
}

pub(crate) fn within(
    index: &dyn Index,
    queries: Vectors<'_>,
    radius: f32,
    request: &Request<'_>,
) -> Result<RangeNeighbors> {
    if request.refinement(1)?.is_some() {
        return Err(Error::InvalidInput(
            "a search by radius is not refined; ask for k, or leave that out".into(),
        ));
    }
    let task = task(index, queries, 1, request)?;
    let (searcher, scratch) = (index.searcher(task)?, Scratch::of(index.device()));
    let search = RangeSearch { scratch, metric: index.metric(), radius };
    if index.knob().is_none_or(|knob| !knob.is_beam) {
        return search.by_counts(queries, |scratch, queries, goal| {
            find_in_batches(&*searcher, scratch, queries, goal)
        });
    }
    search.by_ranks(queries, [task.effort.unwrap_or(FIRST_RANKS), index.len()], |scratch, queries, k| {
        let searcher = index.searcher(Task { k, ..task })?;
        Neighbors::filled_by(scratch.device, [queries.rows(), k], |out| {
            out.fill_on(scratch.device, queries.rows(), |out| {
                find_in_batches(&*searcher, scratch, queries, Goal::nearest(out))
            })
        })
    })
}
