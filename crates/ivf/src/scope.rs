//! Which rows a search reads: those of the lists that it probes, and of those the ones that a filter allows.

use std::sync::Arc;

use warpnear_core::internal::{cached, try_collect};
use warpnear_index::internal::Task;
use warpnear_kernels::ivf::cutoff::Cutoff;
use warpnear_search::internal::{Scan, Scratch};
use warpnear_search::{Filter, Neighbors};
use warpnear_tensor::{Result, Vectors};

use crate::Index;
use crate::lists::Naming;
use crate::marks::Marks;
use crate::model::Model;
use crate::recall::{Gaps, Probes};
use crate::selection::{Occupancy, SPARSE, Selection};

/// For fewer queries than this, the copy pays only if they are at most one in `VERY_SPARSE`.
const FEW_QUERIES: usize = 4;
const VERY_SPARSE: usize = 32;

/// What one search reads.
pub(crate) struct Scope {
    /// The most lists that a query probes: no more than may be probed.
    pub probes: usize,
    /// What cuts most queries shorter, and how many that leaves a typical one.
    pub cutoff: Cutoff,
    pub typical_probes: usize,
    /// The lists that may be probed, unless they are all.
    pub lists: Option<Filter>,
    pub selection: Option<Arc<Selection>>,
    /// Whether the selection is copied out and searched exactly.
    copies: bool,
    /// For the queries whose nearest list is barren, if they need more.
    pub far: Option<Box<Scope>>,
    pub naming: Naming,
    /// What [`probing`](Self::probing) has found for the one batch that is to be searched, if that is known.
    pub ranking: Option<Neighbors>,
}

impl Scope {
    fn plain(probes: usize, naming: Naming) -> Self {
        let (cutoff, typical_probes) = (Cutoff::after(probes as u32), probes);
        Self {
            probes,
            cutoff,
            typical_probes,
            lists: None,
            selection: None,
            copies: false,
            far: None,
            naming,
            ranking: None,
        }
    }

    /// The scope of a search that must find `k` allowed rows if there are that many, unless it has fixed probes and
    /// no filter.
    ///
    /// A filter widens the probes until they meet as many allowed rows as they would otherwise meet rows. For a recall
    /// they must also reach as far as those are: past the forbidden rows among them and, from a barren list, past all such.
    pub fn new(index: &Index, task: Task<'_>, probes: &Probes, naming: Naming) -> Result<Self> {
        let (for_ranks, gaps) = match probes {
            Probes::Fixed(_) => (None, Gaps(&[])),
            Probes::Measured(efforts, recall) => {
                (Some(|ranks| efforts.effort(ranks, *recall).min(index.lists())), Gaps(efforts.profile()))
            }
        };
        let usual = probes.typical(task.ranks).min(index.lists());
        let for_hardest = |share: f64| match probes {
            Probes::Fixed(_) => 0,
            Probes::Measured(efforts, recall) => task
                .for_hardest(*recall, share)
                .map_or(0, |(ranks, recall)| efforts.effort(ranks, recall).min(index.lists())),
        };
        let Some(filter) = task.filter else {
            let plain = Self::plain(usual.max(for_hardest(1.0)), naming);
            return if for_ranks.is_none() { Ok(plain) } else { plain.filled(index, task.least(), gaps) };
        };
        let selection = index.selection(filter)?;
        let (rows, allowed) = (index.len(), selection.occupancy.rows().max(1));
        // A query in a forbidden clump has that and others to pass.
        let ranks = ((task.ranks.min(rows) + 2 * (selection.clump - 1)) * rows).div_ceil(allowed);
        let past = |skipped| for_ranks.map_or(0, |probes| probes(ranks + skipped));
        let widened = (usual * rows)
            .div_ceil(allowed)
            .max(past(0))
            .max(for_hardest(allowed as f64 / rows.max(1) as f64));
        let (least, occupied) = (selection.occupancy.lists_for(task.least()), selection.occupancy.occupied());
        let near = Self::selecting(index, task, &selection, widened, naming).cut(gaps, least, occupied);
        let furthest = if selection.barren_rows > 0 { past(selection.barren_rows) } else { 0 };
        let is_wider = furthest > near.typical_probes && near.typical_probes < occupied;
        let far =
            is_wider.then(|| Box::new(Self::selecting(index, task, &selection, gaps.most(furthest), naming)));
        Ok(Self { far, ..near })
    }

    /// If reading this many lists costs more than comparing with every allowed row, that is done instead.
    fn selecting(
        index: &Index,
        task: Task<'_>,
        selection: &Arc<Selection>,
        probes: usize,
        naming: Naming,
    ) -> Self {
        let occupancy = &selection.occupancy;
        let (rows, allowed, occupied) = (index.len(), occupancy.rows(), occupancy.occupied());
        let probes = probes.max(occupancy.lists_for(task.least())).min(occupied);
        let is_exact = (probes == occupied || probes * rows / index.lists() >= allowed)
            && allowed <= rows / SPARSE
            && allowed * index.model.copied_row_bytes() <= index.device().scratch_budget() / 2;
        Self {
            lists: Some(occupancy.lists.clone()),
            selection: Some(selection.clone()),
            copies: is_exact && (allowed <= rows / VERY_SPARSE || task.queries.rows() >= FEW_QUERIES),
            ..Self::plain(if is_exact { occupied } else { probes }, naming)
        }
    }

    /// A search of places, among the first rows of each list.
    pub fn of_first_rows(index: &Index, probes: usize, lengths: &[u32]) -> Result<Self> {
        let all = index.lists.lengths();
        let first =
            || Selection::new(index, Marks::new(all, |list, offset| offset < lengths[list] as usize)?);
        let selection = (lengths != all).then(first).transpose()?.map(Arc::new);
        Ok(Self { selection, ..Self::plain(probes, Naming::Places) })
    }

    /// Each query's probes go on until they hold `k` rows. Empty lists are passed over only if they could leave
    /// it short, since that makes probing slower.
    fn filled(self, index: &Index, k: usize, gaps: Gaps<'_>) -> Result<Self> {
        let occupancy = cached(&index.cache.occupancy, || Occupancy::new(index.lists.lengths()))?;
        let (needed, occupied) = (occupancy.lists_for(k), occupancy.occupied());
        let (among_all, scope) = (needed + (index.lists() - occupied), self.cut(gaps, 0, index.lists()));
        let scope = Self { cutoff: Cutoff { rows: k.min(index.len()) as u32, ..scope.cutoff }, ..scope };
        if occupied == 0 || among_all <= scope.probes {
            return Ok(scope);
        }
        let lists = (occupied < index.lists()).then(|| occupancy.lists.clone());
        let typical_probes = scope.typical_probes.max(k / index.len().div_ceil(occupied)).min(occupied);
        Ok(Self { lists, probes: scope.probes.clamp(needed, occupied), typical_probes, ..scope })
    }

    /// Gives each query probes of its own, from `least` to `all`, with its present ones for a typical query.
    fn cut(self, gaps: Gaps<'_>, least: usize, all: usize) -> Self {
        if self.probes >= all {
            return self;
        }
        let cutoff = gaps.cutoff(self.probes);
        let cutoff = Cutoff { least: cutoff.least.max(least as u32), ..cutoff };
        Self { cutoff, probes: gaps.most(self.probes).min(all), ..self }
    }

    /// The numbers of the queries whose nearest list is barren.
    pub fn far_queries(&self, model: &Model, scratch: Scratch<'_>, queries: Vectors<'_>) -> Result<Vec<u32>> {
        let barren = self.selection.as_ref().map_or(&[][..], |selection| &selection.barren);
        let nearest =
            Scan { filter: None, ..self.probing(model) }.nearest(scratch, queries, 1)?.ids.to_vec()?;
        try_collect(
            (0..)
                .zip(nearest)
                .filter(|&(_, list)| barren.get(list as usize) == Some(&true))
                .map(|(query, _)| query),
        )
    }

    /// The scan that finds each query's lists.
    pub fn probing<'a>(&'a self, Model { centroids, .. }: &'a Model) -> Scan<'a> {
        Scan { filter: self.lists.as_ref(), ..centroids.probing() }
    }

    /// The `ranking`, unless these queries are only part of its batch.
    pub fn ranking_of(&self, queries: Vectors<'_>) -> Option<&Neighbors> {
        self.ranking.as_ref().filter(|ranking| ranking.ids.rows() == queries.rows())
    }

    /// The selection, if the search should copy it out.
    pub fn to_copy(&self) -> Option<&Selection> {
        self.selection.as_deref().filter(|_| self.copies)
    }
}
