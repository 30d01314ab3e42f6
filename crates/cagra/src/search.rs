//! Searching an index, and tuning its searches.

use warpnear_core::internal::{Spare, try_vec};
use warpnear_index::Index as _;
use warpnear_index::internal::{Effort, Searcher, Task, find_in_batches};
use warpnear_index::tune::{TuneParams, Tuning};
use warpnear_kernels::cagra::doubt::{IN_DOUBT, Scrutiny};
use warpnear_refine::internal::queue_refine;
use warpnear_search::Filter;
use warpnear_search::internal::{Goal, Scratch, redo, redone_bytes};
use warpnear_tensor::{Error, MAX_ROWS, Result, Vectors};

use crate::walk::{Extras, Walk, queries_where};
use crate::{Index, SearchParams};

/// A filter that allows at most one row in this many may be quicker without the graph.
const SPARSE: usize = 4;

/// How many rows an exact search gets through while a walk follows one link: with tensor cores, and without.
const SCANNED_BY_TENSOR_CORES: usize = 64;
const SCANNED_OTHERWISE: usize = 4;

/// The same for a large batch on a CPU, which first packs the rows in the time of this many queries.
const SCANNED_BY_PRODUCTS: usize = 16;
const PACKING_QUERIES: usize = 32;

/// How many links a card follows while one row comes from the host's memory.
const LINKS_PER_BUS_ROW: usize = 256;

/// The floor of a search that names no effort.
const LEAST_DEFAULT_WIDTH: usize = 64;

/// Codes rank rows roughly, so twice `k` and this many more are measured exactly, and then those that are in doubt.
const SPARE: usize = 8;

/// A quarter more than `k`, and this many, will do where the doubt is that of the last result itself. Under `ip` the error
/// is known too roughly for that.
const FEW_SPARE: usize = 2;

/// A query whose beam is full of rows that their codes cannot tell apart is walked again, this much more widely.
const WIDENING: usize = 4;

/// The results are clear of a sketch's error only in a beam of at least this many times `k`.
const SKETCHED_WIDTHS: usize = 3;

/// A sketch's beam is ranked again, in time that grows as the square of its width.
const MOST_SKETCHED_WIDTH: usize = 512;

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
    /// Finds the narrowest search that reaches a recall on these sample queries, as [`Index::tune`](warpnear_index::Index::tune)
    /// describes.
    pub fn tune<'a>(
        &self,
        queries: impl Into<Vectors<'a>>,
        params: &TuneParams,
    ) -> Result<Tuning<SearchParams>> {
        let tuning = self.as_dyn().tune(None, queries.into(), params)?;
        Ok(tuning.with(|width, _, filter| SearchParams { width: Some(width), filter, ..SearchParams::new() }))
    }

    pub(crate) fn first_attempt<'a>(&'a self, task: Task<'a>) -> Result<Attempt<'a>> {
        let width = self.width_for(task)?.max(task.k).min(MAX_ROWS);
        let plan = self.plan(task, width, false)?;
        let spreads =
            plan.as_ref().is_some_and(|plan| plan.walk.spread(task.queries.rows().max(1)).is_some());
        Ok(Attempt { index: self, task, width, plan, spreads })
    }

    fn width_for(&self, task: Task<'_>) -> Result<usize> {
        let Task { queries, k, effort, .. } = task;
        let floor = match effort {
            Effort::Fixed(width) => {
                return Error::check_range("the width", width, 1..=usize::MAX).map(|()| width);
            }
            Effort::Recall(_) => 0,
            Effort::Default => {
                k.saturating_mul(2).max(LEAST_DEFAULT_WIDTH).max(self.config.least_width.unwrap_or(0))
            }
        };
        if self.len() / self.degree() < floor {
            return Ok(MAX_ROWS);
        }
        Ok(match self.measured_width(task)? {
            Some(width) if width <= floor => floor,
            Some(width) if self.scanned_meanwhile(width.max(k), queries.rows()) < self.len() => width,
            _ => MAX_ROWS,
        })
    }

    /// The width that reaches the task's recall, before the filter widens it.
    fn measured_width(&self, task: Task<'_>) -> Result<Option<usize>> {
        let (recall, share) =
            (task.effort.recall(), self.store.count_wanted(task.filter)? as f64 / self.len().max(1) as f64);
        let usual = self.effort_for(task.ranks, recall)?;
        let Some((ranks, recall)) = task.for_hardest(recall, share) else { return Ok(usual) };
        let widest = self.effort_for(ranks, recall)?;
        Ok(usual.zip(widest).map(|(usual, widest)| usual.max((widest as f64 * share).ceil() as usize)))
    }

    /// How many rows an exact search of this many queries gets through in the time of their walks.
    fn scanned_meanwhile(&self, width: usize, queries: usize) -> usize {
        let links = self.degree().saturating_mul(width) / self.graph.layout.gain();
        match (self.device().is_cpu(), self.is_screened()) {
            (true, true) => (links.saturating_mul(SCANNED_BY_PRODUCTS) / (queries + PACKING_QUERIES))
                .saturating_mul(queries)
                .max(links),
            (false, _) if self.has_host_originals() => (links.saturating_mul(queries) / LINKS_PER_BUS_ROW)
                .clamp(links, links.saturating_mul(self.scanned_per_link())),
            _ => links.saturating_mul(self.scanned_per_link()),
        }
    }

    /// Whether an exact search of a batch compares tiles of rows, by products or by counts of bits.
    fn is_screened(&self) -> bool {
        self.metric().has_product_bound() || self.metric().reads_bits()
    }

    fn scanned_per_link(&self) -> usize {
        let is_plain = self.device().is_cpu() || !self.is_screened();
        if is_plain { SCANNED_OTHERWISE } else { SCANNED_BY_TENSOR_CORES }
    }

    /// A walk for the rows that `filter` allows. `sizes` are its width, and how many rows it returns.
    pub(crate) fn walk<'a>(
        &'a self,
        filter: Option<&'a Filter>,
        sizes: [usize; 2],
        scrutiny: Scrutiny,
    ) -> Walk<'a> {
        Walk {
            scratch: Scratch::of(self.device()),
            rows: self.store.rows(),
            links: &self.graph.links,
            entries: &self.graph.entries,
            codes: self.graph.codes.as_ref(),
            sketch: None,
            screen: None,
            metric: self.metric(),
            wanted: (filter.is_some() || self.removed() > 0).then(|| self.store.wanted(filter)),
            width: sizes[0],
            kept: sizes[1],
            scrutiny,
        }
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
        // A count this small has a longer tail than its deviation shows, and each query that is left short costs a scan.
        let spare = if wanted < rows { 4.0 * (k as f64 * (1.0 - share)).sqrt() + 2.0 } else { 0.0 };
        let held = (width as f64).max(k as f64 + spare);
        let widened = (held / share).round() as usize;
        let scanned = self.scanned_per_link() * self.degree() * widened;
        let ample = widened.min(2 * k + SPARE);
        let kept = if is_repeat { widened } else { widened.min(2 * ample + SPARE) };
        // The last results of a narrow beam are at its end, whatever the codes are like.
        let rank = k.min(width / 2);
        let knows_rivals = rank == k && !self.metric().is_similarity();
        let least = if knows_rivals { k + k / 4 + FEW_SPARE } else { ample }.min(ample);
        let element = self.element_type();
        let scrutiny = Scrutiny {
            least: least as u32,
            rank: rank as u32,
            most: kept as u32,
            lossless: element.size() == 1 && queries.element_type() == element && !self.metric().normalizes(),
        };
        let walk = self.walk(filter.filter(|_| wanted < self.len()), [widened, kept], scrutiny);
        let walk = if walk.codes.is_some() { walk } else { Walk { kept: k, ..walk }.exact() };
        let sketched = Walk { sketch: walk.codes.and_then(|codes| codes.sketch.as_ref()), ..walk };
        let suits_sketch = !is_repeat && width / SKETCHED_WIDTHS >= k && widened <= MOST_SKETCHED_WIDTH;
        let walk = if suits_sketch && sketched.is_possible(0) { sketched } else { walk };
        let screen = self.graph.layout.screen((k as f64 / share) as usize).filter(|_| !is_repeat);
        let walk = Walk { screen, ..walk };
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
        Walk { scratch, ..walk }.batch(held + redone_bytes(self.task.queries, k))
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, goal: Goal<'_>) -> Result<()> {
        let (&Self { index, task, .. }, store) = (self, &self.index.store);
        let scan = |scratch, queries: Vectors<'_>, goal: Goal<'_>| {
            store.scan(scratch, (index.metric(), task.filter, None), queries, goal)
        };
        let Some(Plan { walk, enough }) = self.plan else { return scan(scratch, queries, goal) };
        let (walk, mut out) = (Walk { scratch, ..walk }, goal.out);
        let inner = walk.inner();
        let counts = Spare::from(if scratch.device.is_cpu() {
            let mut counts = try_vec(queries.rows())?;
            walk.answer_on_cpu(queries, &mut out, &mut counts)?;
            store.name(&mut out)?;
            counts
        } else {
            let ends = match walk.spread(queries.rows()).filter(|_| self.spreads) {
                Some(spread) => spread.run(queries)?,
                None => walk.run(queries, Extras::default())?,
            };
            let candidates = ends.candidates.view(queries.rows());
            queue_refine(inner, walk.rows, queries, candidates, walk.metric, out.slice(0..queries.rows()))?;
            store.name(&mut out)?;
            // Only now is there a wait for the card.
            ends.counts.to_vec()?
        });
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
