//! Searching an index of any kind: checks, batches and radii.

use std::ops::Range;

use warpnear_core::internal::SpareBox;
use warpnear_refine::internal::Doubt;
use warpnear_search::internal::{Goal, RangeSearch, Scratch};
use warpnear_tensor::Metric;

use crate::recall::{self, DEFAULT_RECALL, check_recall};
use crate::{
    Error, Filter, Filters, Index, Neighbors, NeighborsMut, RangeNeighbors, Request, Result, Vectors, each,
    refined,
};

/// A range search first expects this many results for each query, unless it is given an effort.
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

/// How hard a search looks.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// As the index sees fit.
    Default,
    /// Enough to find this share of the true neighbours.
    Recall(f64),
    /// A setting of the kind's knob.
    Fixed(usize),
}

impl Effort {
    /// The recall to reach, if the knob is not set.
    pub fn recall(self) -> f64 {
        if let Self::Recall(recall) = self { recall } else { DEFAULT_RECALL }
    }
}

/// What one call asks of a kind.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    /// All of the call's, which come later in batches.
    pub queries: Vectors<'a>,
    /// How many rows each must get if there are that many.
    pub k: usize,
    /// How many of the nearest its recall is of: `k`, unless the rows are candidates or lie within a radius.
    pub ranks: usize,
    /// How hard to look.
    pub effort: Effort,
    /// How many candidates the original vectors are to rank, if the caller says.
    pub candidates: Option<usize>,
    /// The caller's original vectors, which will rank the rows that are found.
    pub originals: Option<Vectors<'a>>,
    /// The ids that may be found.
    pub filter: Option<&'a Filter>,
    /// The share of the rows found that will pass the filters which the caller applies itself.
    pub sifted_share: f64,
}

impl Task<'_> {
    /// How many of a query's rows its caller cannot do without.
    pub fn least(&self) -> usize {
        self.k.min(self.ranks)
    }

    /// Whether only some rows count, which may be harder than those of the index's curves.
    pub fn is_filtered(&self) -> bool {
        self.filter.is_some() || self.sifted_share < 1.0
    }

    /// What the candidates of a filtered search are held to, unless the caller has chosen an effort or their number.
    pub fn doubt(&self, metric: Metric) -> Option<Doubt> {
        let is_chosen = self.candidates.is_some() || matches!(self.effort, Effort::Fixed(_));
        (!is_chosen).then(|| Doubt { metric, recall: self.effort.recall() })
    }

    /// More ranks and a recall that its effort must reach, if the filter allows this `share` of the rows. Those may be the
    /// hardest, such as one tenant's, so their queries get the `recall` even if all of the index's misses are theirs.
    pub fn for_hardest(&self, recall: f64, share: f64) -> Option<(usize, f64)> {
        let (ranks, share) =
            ((self.ranks as f64 * self.sifted_share).ceil() as usize, share * self.sifted_share);
        (share < 1.0).then_some((ranks, 1.0 - share * (1.0 - recall)))
    }
}

/// A kind's way to carry out a [`Task`].
pub trait Searcher {
    /// How many queries it takes at once for `k` results each, if its caller holds `held` bytes for each.
    fn most_queries(&self, scratch: Scratch<'_>, _k: usize, held: usize) -> usize {
        (scratch.bytes / 8).checked_div(held).unwrap_or(usize::MAX)
    }

    /// A batch of more queries than this may be cut at little cost, so that the host refines one part while a card
    /// searches for the next.
    fn ample_queries(&self) -> usize {
        usize::MAX
    }

    /// Reaches the goal of at least one query. Both are on the device, and a card may only queue the work.
    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, goal: Goal<'_>) -> Result<()>;

    /// The same, for a searcher that has to know which of the task's queries these are.
    fn find_batch(
        &self,
        scratch: Scratch<'_>,
        _: Range<usize>,
        queries: Vectors<'_>,
        goal: Goal<'_>,
    ) -> Result<()> {
        self.find(scratch, queries, goal)
    }
}

/// One of any type.
pub type AnySearcher<'a> = SpareBox<dyn Searcher + 'a>;

/// Hides a searcher's type.
pub fn any_searcher<'a>(searcher: impl Searcher + 'a) -> AnySearcher<'a> {
    AnySearcher::new(searcher, |boxed| boxed)
}

/// Has a searcher reach the goal of queries on any device.
pub fn find_in_batches(
    searcher: &dyn Searcher,
    scratch: Scratch<'_>,
    queries: Vectors<'_>,
    mut goal: Goal<'_>,
) -> Result<()> {
    let held = queries.staged_row_bytes(scratch.device);
    scratch.for_each_batch(queries, searcher.most_queries(scratch, goal.out.k(), held), |batch, queries| {
        searcher.find_batch(scratch.less(batch.len() * held), batch.clone(), queries, goal.slice(batch))
    })
}

/// The same for the nearest rows, which may be written on any device.
pub(crate) fn find_nearest(
    searcher: &dyn Searcher,
    scratch: Scratch<'_>,
    queries: Vectors<'_>,
    out: NeighborsMut<'_>,
) -> Result<()> {
    out.fill_on(scratch.device, queries.rows(), |out| {
        find_in_batches(searcher, scratch, queries, Goal::nearest(out))
    })
}

fn task<'a>(index: &dyn Index, queries: Vectors<'a>, k: usize, request: &'a Request<'_>) -> Result<Task<'a>> {
    queries.check_dim("queries", index.dim())?;
    queries.element_type().check_metric("queries", index.metric())?;
    let refuse = |problem: String| Err(Error::InvalidInput(problem));
    let effort = match (request.effort, request.recall, index.knob()) {
        (Some((name, _)), _, Some(Knob { name: own, .. })) if name != own => {
            return refuse(format!("an index of the kind {} has no {name}; set {own}", index.kind()));
        }
        (Some((name, _)), Some(_), _) => {
            return refuse(format!("both a recall and {name} are set; leave out one"));
        }
        (Some((_, setting)), ..) => Effort::Fixed(setting),
        (_, Some(recall), _) => Effort::Recall(check_recall(recall)?),
        _ => Effort::Default,
    };
    match &request.filters {
        Some(_) if request.filter.is_some() => {
            return refuse(
                "both a filter and a filter for each query are set; combine them with `and`".into(),
            );
        }
        Some(filters) if filters.queries() != queries.rows() => {
            let (filters, queries) = (filters.queries(), queries.rows());
            return refuse(format!("there are {filters} filters for {queries} queries; supply one for each"));
        }
        _ => {}
    }
    let refines = request.originals.is_some() || index.keeps_originals();
    let candidates = match request.oversample.or(request.spare_oversample.filter(|_| refines)) {
        None => None,
        Some(_) if !refines => {
            return refuse("oversampling needs the original vectors to refine with; supply them".into());
        }
        Some(factor) if factor >= 1.0 => Some((k as f64 * factor).ceil() as usize),
        Some(factor) => return refuse(format!("oversample is {factor}; make it at least 1")),
    };
    Ok(Task {
        queries,
        k,
        ranks: k,
        effort,
        candidates,
        originals: None,
        filter: request.filter.as_ref(),
        sifted_share: 1.0,
    })
}

pub(crate) fn searcher<'a>(
    index: &'a dyn Index,
    task: Task<'a>,
    filters: Option<&'a Filters>,
) -> Result<AnySearcher<'a>> {
    match filters {
        Some(filters) => each::searcher(index, task, filters),
        None => recall::searcher(index, task),
    }
}

pub(crate) fn check_originals(index: &dyn Index, originals: Vectors<'_>) -> Result<()> {
    originals.check_dim("original vectors", index.dim())?;
    originals.element_type().check_metric("original vectors", index.metric())?;
    index.check_originals(originals)
}

pub(crate) fn nearest(
    index: &dyn Index,
    queries: Vectors<'_>,
    request: &Request<'_>,
    out: NeighborsMut<'_>,
) -> Result<()> {
    let (device, task) = (index.device(), task(index, queries, out.k(), request)?);
    request.originals.map_or(Ok(()), |originals| check_originals(index, originals))?;
    let Some(originals) = request.originals.filter(|_| !index.keeps_originals()) else {
        return find_nearest(
            &*searcher(index, task, request.filters.as_ref())?,
            Scratch::of(device),
            queries,
            out,
        );
    };
    refined::nearest(index, (task, request.filters.as_ref()), originals, out)
}

pub(crate) fn within(
    index: &dyn Index,
    queries: Vectors<'_>,
    radius: f32,
    request: &Request<'_>,
) -> Result<RangeNeighbors> {
    if request.originals.is_some() || request.oversample.is_some() {
        return Err(Error::InvalidInput(
            "a search by radius takes no vectors to refine with, and no oversampling; ask for k, or leave that out".into(),
        ));
    }
    let task = task(index, queries, 1, request)?;
    if let Some(filters) = request.filters.as_ref().filter(|_| queries.rows() > 0) {
        return each::within(index, queries, radius, (request, filters));
    }
    let search = RangeSearch { scratch: Scratch::of(index.device()), metric: index.metric(), radius };
    let fixed = match task.effort {
        Effort::Default => index.own_setting(),
        Effort::Recall(_) => None,
        Effort::Fixed(setting) => Some(setting),
    };
    // A bad setting is an error without queries too.
    fixed.map(|_| index.searcher(task)).transpose()?;
    let is_beam = index.knob().map(|knob| knob.is_beam);
    if is_beam != Some(true) && !index.keeps_originals() {
        let first = (is_beam.is_some() && fixed.is_none()).then_some(FIRST_RANKS);
        return search.by_counts(queries, first, |scratch, queries, ranks, goal| {
            find_in_batches(&*index.searcher(Task { ranks, ..task })?, scratch, queries, goal)
        });
    }
    let first = fixed.filter(|_| is_beam == Some(true)).unwrap_or(FIRST_RANKS);
    search.by_ranks(queries, [first, index.len()], |scratch, queries, k| {
        let searcher = index.searcher(Task { k, ranks: k, candidates: None, ..task })?;
        Neighbors::filled_by(scratch.device, [queries.rows(), k], |out| {
            find_nearest(&*searcher, scratch, queries, out)
        })
    })
}
