//! Searching an index, and tuning its searches.

use warpnear_index::Index as _;
use warpnear_index::internal::{Searcher, Task, find_in_batches};
use warpnear_index::tune::{TuneParams, Tuning};
use warpnear_kernels::cagra::doubt::{IN_DOUBT, Scrutiny};
use warpnear_refine::internal::queue_refine;
use warpnear_search::Neighbors;
use warpnear_search::internal::{Goal, Scratch, redo};
use warpnear_tensor::{Result, Vectors};

use crate::params::width_for;
use crate::walk::{Walk, queries_where};
use crate::{Index, SearchParams};

/// A filter that allows at most one row in this many may be quicker without the graph.
const SPARSE: usize = 4;

/// How many rows an exact search gets through while a walk follows one link: with tensor cores, and without.
const SCANNED_BY_TENSOR_CORES: usize = 64;
const SCANNED_OTHERWISE: usize = 4;

/// Codes rank rows roughly, so twice `k` and this many more are measured exactly, and then those that are in doubt.
const SPARE: usize = 8;

/// A query whose beam is full of rows that their codes cannot tell apart is walked again, this much more widely.
const WIDENING: usize = 4;

/// A walk, and how many wanted rows it must end with. With fewer, its query is searched exactly.
struct Plan<'a> {
    walk: Walk<'a>,
    enough: usize,
}

/// How to search for some queries.
pub(crate) struct Attempt<'a> {
    index: &'a Index,
    task: Task<'a>,
    width: usize,
    /// `None` where an exact search is better.
    plan: Option<Plan<'a>>,
    /// Whether the call has so few queries that their walks are spread.
    spreads: bool,
}

impl Index {
    /// Finds the narrowest search that reaches a recall on these sample queries.
    pub fn tune<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        params: &TuneParams,
    ) -> Result<Tuning<SearchParams>> {
        let tuning = self.as_dyn().tune(None, queries.into(), params)?;
        Ok(tuning.with(|width, _, filter| SearchParams { width: Some(width), filter }))
    }

    pub(crate) fn first_attempt<'a>(&'a self, task: Task<'a>) -> Result<Attempt<'a>> {
        let width = width_for(task.effort, task.k, self.len(), self.degree())?;
        let plan = self.plan(task, width, false)?;
        let spreads =
            plan.as_ref().is_some_and(|plan| plan.walk.spread(task.queries.rows().max(1)).is_some());
        Ok(Attempt { index: self, task, width, plan, spreads })
    }

    /// It `is_repeat` if a narrower walk has left these queries in doubt.
    fn plan<'a>(&'a self, task: Task<'a>, width: usize, is_repeat: bool) -> Result<Option<Plan<'a>>> {
        let Task { queries, k, filter, .. } = task;
        let (rows, wanted) = (self.store.rows().rows(), self.store.count_wanted(filter)?);
        if wanted <= width {
            return Ok(None);
        }
        // A beam this much wider holds `width` wanted rows, and hardly ever fewer than k, if they are evenly spread.
        let share = wanted as f64 / rows as f64;
        let held = (width as f64).max(k as f64 + 4.0 * (k as f64 * (1.0 - share)).sqrt());
        let widened = (held / share).round() as usize;
        let is_plain = self.device().is_cpu() || !self.metric().has_product_bound();
        let scanned =
            if is_plain { SCANNED_OTHERWISE } else { SCANNED_BY_TENSOR_CORES } * self.degree() * widened;
        let least = widened.min(2 * k + SPARE);
        let kept = if is_repeat { widened } else { widened.min(2 * least + SPARE) };
        let element = self.element_type();
        let scrutiny = Scrutiny {
            least: least as u32,
            // The last results of a narrow beam are at its end, whatever the codes are like.
            rank: k.min(width / 2) as u32,
            most: kept as u32,
            lossless: element.size() == 1 && queries.element_type() == element && !self.metric().normalizes(),
        };
        let walk = Walk {
            scratch: Scratch::of(self.device()),
            rows: self.store.rows(),
            links: &self.graph.links,
            entries: &self.graph.entries,
            codes: self.graph.codes.as_ref(),
            metric: self.metric(),
            wanted: (wanted < rows).then(|| self.store.wanted(filter)),
            width: widened,
            kept,
            scrutiny,
        };
        let walk = if walk.codes.is_some() { walk } else { Walk { kept: k, ..walk }.exact() };
        let is_quicker = wanted > scanned || !is_repeat && SPARSE * wanted > rows;
        let is_better = widened < rows && is_quicker && walk.is_possible(0);
        let enough = if wanted < rows { k.max(width / 2) } else { k };
        Ok(is_better.then_some(Plan { walk, enough }))
    }
}

impl Searcher for Attempt<'_> {
    fn most_queries(&self, scratch: Scratch<'_>, k: usize, held: usize) -> usize {
        let Some(Plan { walk, .. }) = self.plan else {
            return (scratch.bytes / 8).checked_div(held).unwrap_or(usize::MAX);
        };
        // A query that is redone is copied, and so are its results.
        Walk { scratch, ..walk }
            .batch(held + self.task.queries.bytes().columns() + k * Neighbors::RESULT_BYTES)
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, goal: Goal<'_>) -> Result<()> {
        let (&Self { index, task, .. }, store) = (self, &self.index.store);
        let scan = |scratch, queries: Vectors<'_>, goal: Goal<'_>| {
            store.scan(scratch, (index.metric(), task.filter, None), queries, goal)
        };
        let Some(Plan { walk, enough }) = self.plan else { return scan(scratch, queries, goal) };
        let (walk, mut out) = (Walk { scratch, ..walk }, goal.out);
        let ends = match walk.spread(queries.rows()).filter(|_| self.spreads) {
            Some(spread) => spread.run(queries)?,
            None => walk.run(queries, None)?,
        };
        let (inner, candidates) = (walk.inner(), ends.candidates.view(queries.rows()));
        queue_refine(inner, walk.rows, queries, candidates, walk.metric, out.slice(0..queries.rows()))?;
        store.name(&mut out)?;
        // Only now is there a wait for the card.
        let counts = ends.counts.to_vec()?;
        drop(ends);
        let short = queries_where(&counts, |count| (count as usize) < enough)?;
        redo(queries, &short, &mut out, |queries, out| scan(inner, queries, Goal::nearest(out)))?;
        redo(queries, &queries_where(&counts, |count| count == IN_DOUBT)?, &mut out, |queries, out| {
            let width = self.width.saturating_mul(WIDENING);
            // However few are left in doubt, a query of a batch is walked as in any other batch.
            let wider = Attempt { width, plan: index.plan(task, width, true)?, ..*self };
            find_in_batches(&wider, inner, queries, Goal::nearest(out))
        })
    }
}
