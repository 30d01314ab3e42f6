//! A filter for each query. The queries that share one are answered in the cheapest of three ways.
//!
//! - *From its members*, exactly. All narrow filters take one search together.
//! - *By sifting* the results of a deeper search without filters, which broad filters with few queries share.
//! - *Alone*, as a search with that one filter. So is each query that sifting leaves short.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;
use warpnear_core::internal::{check_interrupt, try_collect, try_extend, try_reserve, try_vec};
use warpnear_kernels::search::subsets::BUNDLE;
use warpnear_search::internal::gpu::multiprocessors;
use warpnear_search::internal::{Goal, Picked, Scratch, redo, redone_bytes};
use warpnear_tensor::internal::finished;

use crate::locator::{Group, Members};
use crate::search::{self, AnySearcher, Effort, Searcher, Task, any_searcher, find_in_batches};
use crate::{
    Filter, Filters, Index, Neighbors, NeighborsMut, RangeNeighbors, Request, Result, Vectors, recall,
};

/// A filter is narrow if it allows at most one row in this many, and at most `ROOT_MEMBERS` times the root of their
/// number, beyond which a walk gets past the forbidden rows sooner.
const SPARSE: usize = 4;
const ROOT_MEMBERS: usize = 64;
const FEW_MEMBERS: usize = 64;

/// In the time that a search alone takes to start and end, a multiprocessor compares this many values of members,
const VALUES_PER_SEARCH: usize = 1 << 23;

/// and this many results are found and sifted.
const SIFTED_PER_SEARCH: usize = 1 << 13;

/// Reading a member takes as long as comparing it with this many queries.
const QUERIES_PER_READ: usize = 10;

/// The most results that are sifted for one query, unless `k` itself is near that.
const MOST_DEPTH: usize = 1024;

/// Fewer filters than this gain nothing by sharing a search.
const FEWEST_SIFTED: usize = 3;

/// From this many new narrow filters on, all threads look up their members in a map of the ids.
const MAPPED_FILTERS: usize = 64;

/// A filter, and the numbers of its queries.
type Sharing<'a> = (&'a Filter, &'a [u32]);

/// Chance seldom leaves fewer than `k` allowed rows where this many are expected.
fn expected(k: usize) -> f64 {
    (k + 3 * k.isqrt() + 3) as f64
}

struct EachSearch<'a> {
    index: &'a dyn Index,
    task: Task<'a>,
    filters: &'a Filters,
}

pub(crate) fn searcher<'a>(
    index: &'a dyn Index,
    task: Task<'a>,
    filters: &'a Filters,
) -> Result<AnySearcher<'a>> {
    if let Effort::Fixed(_) = task.effort {
        // A bad setting is an error even if no query needs it.
        index.searcher(task)?;
    }
    Ok(any_searcher(EachSearch { index, task, filters }))
}

impl Searcher for EachSearch<'_> {
    fn most_queries(&self, scratch: Scratch<'_>, k: usize, held: usize) -> usize {
        scratch.bytes / 4 / (held + redone_bytes(self.task.queries, k))
    }

    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, goal: Goal<'_>) -> Result<()> {
        self.find_batch(scratch, 0..queries.rows(), queries, goal)
    }

    fn find_batch(
        &self,
        scratch: Scratch<'_>,
        batch: Range<usize>,
        queries: Vectors<'_>,
        goal: Goal<'_>,
    ) -> Result<()> {
        let (groups, mut out) = (self.filters.groups(batch)?, goal.out);
        let scratch = scratch.less(queries.rows() * redone_bytes(queries, out.k()));
        let Plan { narrow, sifted, alone } = self.plan(scratch, groups.to_vec()?)?;
        self.search_members(scratch, &narrow, queries, &mut out)?;
        for (depth, groups) in sifted {
            for (filter, short) in self.sift(scratch, (depth, &groups), queries, &mut out)? {
                self.search_alone(scratch, (filter, &short), queries, &mut out)?;
            }
        }
        alone.into_iter().try_for_each(|group| self.search_alone(scratch, group, queries, &mut out))
    }
}

#[derive(Default)]
struct Plan<'a> {
    narrow: Vec<Sharing<'a>>,
    /// By how many results each query takes.
    sifted: BTreeMap<usize, Vec<Sharing<'a>>>,
    alone: Vec<Sharing<'a>>,
}

impl EachSearch<'_> {
    /// It goes by the ids that a filter names. Where rows have few of those or repeat them, it is only slower.
    fn plan<'a>(&self, scratch: Scratch<'_>, groups: Vec<Sharing<'a>>) -> Result<Plan<'a>> {
        let (rows, dim, k, device) = (self.index.len(), self.index.dim(), self.task.k, scratch.device);
        let narrow = (rows / SPARSE).min(ROOT_MEMBERS * rows.isqrt()).max(FEW_MEMBERS);
        let most_members = self.index.locator().most_members(scratch).map(|most| most.min(narrow));
        // Both are in searches alone.
        let cost_from_members = |(filter, queries): Sharing<'_>| match most_members {
            Some(most) if !filter.denies() && filter.named() <= most && device.is_cpu() => 0.0,
            Some(most) if !filter.denies() && filter.named() <= most => {
                let turns = queries.len() + QUERIES_PER_READ * queries.len().div_ceil(BUNDLE);
                (filter.named() * dim) as f64 * turns as f64
                    / (multiprocessors(device) * VALUES_PER_SEARCH) as f64
            }
            _ => f64::INFINITY,
        };
        let mut plan = Plan::default();
        let unsifted = |plan: &mut Plan<'a>, group| {
            try_extend(
                if cost_from_members(group) <= 1.0 { &mut plan.narrow } else { &mut plan.alone },
                [group],
            )
        };
        for group @ (filter, queries) in groups {
            let allowed = if filter.denies() { rows.saturating_sub(filter.named()) } else { filter.named() };
            let depth = expected(k) * (rows as f64 / allowed as f64).max(1.0);
            let cost = queries.len() as f64 * depth / SIFTED_PER_SEARCH as f64;
            if depth <= MOST_DEPTH.max(4 * k) as f64 && cost < cost_from_members(group).min(1.0) {
                let depth = (depth as usize).next_power_of_two().min(rows).max(k);
                try_extend(plan.sifted.entry(depth).or_default(), [group])?;
            } else {
                unsifted(&mut plan, group)?;
            }
        }
        for (depth, groups) in std::mem::take(&mut plan.sifted) {
            match groups.len() < FEWEST_SIFTED {
                true => groups.into_iter().try_for_each(|group| unsifted(&mut plan, group))?,
                false => _ = plan.sifted.insert(depth, groups),
            }
        }
        Ok(plan)
    }

    fn search_members(
        &self,
        scratch: Scratch<'_>,
        narrow: &[Sharing<'_>],
        queries: Vectors<'_>,
        out: &mut NeighborsMut<'_>,
    ) -> Result<()> {
        if narrow.is_empty() {
            return Ok(());
        }
        let (locator, mut groups) = (self.index.locator(), Vec::new());
        let new =
            try_collect(narrow.iter().filter(|(filter, _)| !locator.journal().knows::<Members>(filter)))?;
        if new.len() >= MAPPED_FILTERS {
            self.index.contains(0)?;
            for some in new.chunks(MAPPED_FILTERS * rayon::current_num_threads()) {
                check_interrupt()?;
                some.par_iter().try_for_each(|(filter, _)| Members::of(locator, filter).map(drop))?;
            }
        }
        try_reserve(&mut groups, narrow.len())?;
        for &(filter, queries) in narrow {
            groups.push(Group { members: Members::of(locator, filter)?, queries });
        }
        finished(
            scratch.device,
            locator.search_members((scratch, self.index.metric()), &groups, queries, out),
        )
    }

    fn search_alone(
        &self,
        scratch: Scratch<'_>,
        (filter, chosen): Sharing<'_>,
        queries: Vectors<'_>,
        out: &mut NeighborsMut<'_>,
    ) -> Result<()> {
        let filter = (!filter.allows_all()).then_some(filter);
        let find = |queries: Vectors<'_>, out: NeighborsMut<'_>| {
            self.search(scratch, Task { queries, filter, ..self.task }, out)
        };
        match chosen.len() == queries.rows() {
            true => find(queries, out.slice(0..queries.rows())),
            false => redo(queries, chosen, out, find),
        }
    }

    fn search(&self, scratch: Scratch<'_>, task: Task<'_>, out: NeighborsMut<'_>) -> Result<()> {
        let searcher = recall::searcher(self.index, task)?;
        finished(scratch.device, find_in_batches(&*searcher, scratch, task.queries, Goal::nearest(out)))
    }

    /// Gives each query the allowed ones of its `depth` nearest rows. Returns those that this leaves short, by filter.
    fn sift<'a>(
        &self,
        scratch: Scratch<'_>,
        (depth, groups): (usize, &[Sharing<'a>]),
        queries: Vectors<'_>,
        out: &mut NeighborsMut<'_>,
    ) -> Result<Vec<(&'a Filter, Vec<u32>)>> {
        let each =
            groups.iter().flat_map(|&(filter, queries)| queries.iter().map(move |&query| (filter, query)));
        let (all, k, mut short) = (try_collect(each)?, out.k(), Vec::<(&Filter, Vec<u32>)>::new());
        for some in all.chunks((scratch.bytes / 4 / (depth * Neighbors::RESULT_BYTES)).max(1)) {
            let (mut ids, mut distances) = (try_vec(some.len() * k)?, try_vec(some.len() * k)?);
            redo(queries, &try_collect(some.iter().map(|&(_, query)| query))?, out, |queries, mut out| {
                let inner = scratch.less(some.len() * depth * Neighbors::RESULT_BYTES);
                let deeper = |out: NeighborsMut<'_>| self.search(inner, self.deepened(queries, depth), out);
                let found = Neighbors::filled_by(scratch.device, [some.len(), depth], deeper)?;
                let (all_ids, all_distances) = (found.ids.to_vec()?, found.distances.to_vec()?);
                let kept = ids.par_chunks_mut(k).zip(distances.par_chunks_mut(k)).zip(some);
                kept.enumerate().with_min_len(64).for_each(|(query, ((ids, distances), (filter, _)))| {
                    let own = all_ids.iter().zip(&all_distances).skip(query * depth).take(depth);
                    let mut allowed = own.filter(|&(&id, _)| id != -1 && filter.allows(id));
                    for (id, distance) in ids.iter_mut().zip(distances) {
                        (*id, *distance) =
                            allowed.next().map_or((-1, 0.0), |(&id, &distance)| (id, distance));
                    }
                });
                out.write_ids(&ids).and_then(|()| out.write_distances(&distances))
            })?;
            for (&(filter, query), _) in some.iter().zip(ids.chunks(k)).filter(|(_, ids)| ids[k - 1] == -1) {
                match short.last_mut() {
                    Some((last, queries)) if last.is(filter) => try_extend(queries, [query])?,
                    _ => try_extend(&mut short, [(filter, vec![query])])?,
                }
            }
        }
        Ok(short)
    }

    /// The task of finding `depth` rows as well as it asks for `k`.
    fn deepened<'a>(&'a self, queries: Vectors<'a>, depth: usize) -> Task<'a> {
        let Task { k, ranks, effort, candidates, .. } = self.task;
        let deepen = |count: usize| count.saturating_mul(depth).div_ceil(k);
        let effort = match (effort, self.index.own_setting()) {
            (Effort::Fixed(setting), _) | (Effort::Default, Some(setting)) => Effort::Fixed(deepen(setting)),
            _ => effort,
        };
        Task {
            queries,
            k: depth,
            ranks: deepen(ranks),
            effort,
            candidates: candidates.map(deepen),
            sifted_share: (expected(k) / depth as f64).min(1.0),
            ..self.task
        }
    }
}

/// A search by radius, one filter after another.
pub(crate) fn within(
    index: &dyn Index,
    queries: Vectors<'_>,
    radius: f32,
    (request, filters): (&Request<'_>, &Filters),
) -> Result<RangeNeighbors> {
    let (groups, mut found) = (filters.groups(0..queries.rows())?, Vec::new());
    for (filter, chosen) in groups.to_vec()? {
        let request = request.clone().each_among(None).among((!filter.allows_all()).then_some(filter));
        let picked = finished(queries.device(), Picked::new(queries, chosen))?;
        try_extend(&mut found, [(chosen, search::within(index, picked.vectors(), radius, &request)?)])?;
    }
    RangeNeighbors::of_groups(queries.rows(), &found)
}
