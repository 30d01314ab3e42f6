//! Which rows a search reads: those of the lists that it probes, and of those the ones that a filter allows.

use std::sync::Arc;

use warpnear_core::internal::{Buffer, try_collect};
use warpnear_index::internal::Task;
use warpnear_search::Filter;
use warpnear_search::internal::Scan;
use warpnear_tensor::Result;

use crate::Index;
use crate::index::cached;
use crate::model::Model;

/// Allowed rows are copied out and searched by themselves only if they are at most one in this many.
const SPARSE: usize = 4;

/// For fewer queries than this, the copy pays only if they are at most one in `VERY_SPARSE`.
const FEW_QUERIES: usize = 4;
const VERY_SPARSE: usize = 32;

/// How some rows of an index are spread over its lists.
pub(crate) struct Occupancy {
    /// The lists that have any.
    lists: Filter,
    /// How many the poorest one, two, three and so on of those lists have together.
    fewest: Vec<usize>,
}

impl Occupancy {
    fn new(counts: &[u32]) -> Result<Self> {
        let occupied = || (0..).zip(counts).filter(|&(_, &count)| count > 0);
        let mut counts = try_collect(occupied().map(|(_, &count)| count))?;
        counts.sort_unstable();
        let lists = Filter::allow(occupied().map(|(list, _)| list))?;
        Ok(Self { lists, fewest: try_collect(running_sums(&counts))? })
    }

    fn rows(&self) -> usize {
        self.fewest.last().copied().unwrap_or(0)
    }

    fn occupied(&self) -> usize {
        self.fewest.len()
    }

    /// Any this many occupied lists hold `k` rows, or all that there are.
    fn lists_for(&self, k: usize) -> usize {
        (self.fewest.partition_point(|&rows| rows < k) + 1).min(self.occupied())
    }
}

/// The rows of one revision of an index that a filter allows.
pub(crate) struct Selection {
    /// How many there are before each list, and then in all.
    pub firsts: Vec<usize>,
    /// Their places, ascending. A card has them only if they are sparse.
    pub places: Buffer<i64>,
    /// Their marks, on a card.
    pub marks: Buffer<u32>,
    occupancy: Occupancy,
}

impl Selection {
    fn new(index: &Index, filter: &Filter) -> Result<Self> {
        let (device, marks) = (index.device(), index.mark(filter)?);
        let counts = try_collect((0..index.lists()).map(|list| marks.count(list)))?;
        let firsts = try_collect([0].into_iter().chain(running_sums(&counts)))?;
        let has_places = device.is_cpu() || firsts[index.lists()] <= index.len() / SPARSE;
        let places = Buffer::from_vec(device, if has_places { marks.places()? } else { Vec::new() })?;
        let marks = Buffer::from_vec(device, if device.is_cpu() { Vec::new() } else { marks.0 })?;
        // Other threads' streams will read them.
        device.synchronize()?;
        Ok(Self { firsts, places, marks, occupancy: Occupancy::new(&counts)? })
    }
}

fn running_sums(counts: &[u32]) -> impl Iterator<Item = usize> {
    counts.iter().scan(0, |sum, &count| {
        *sum += count as usize;
        Some(*sum)
    })
}

/// What one search reads.
pub(crate) struct Scope {
    /// At most the number of lists that may be probed.
    pub probes: usize,
    /// Those lists, unless they are all.
    pub lists: Option<Filter>,
    pub selection: Option<Arc<Selection>>,
    /// Whether the selection is copied out and searched exactly.
    copies: bool,
}

impl Scope {
    /// The scope of a search that must find `k` allowed rows if there are that many, unless it has fixed probes and
    /// no filter.
    ///
    /// A filter widens the probes until they meet as many allowed rows as they would otherwise meet rows. If
    /// reading those lists costs more than comparing with every allowed row, that is done instead.
    pub fn new(index: &Index, Task { queries, k, effort, filter }: Task<'_>) -> Result<Self> {
        let probes = index.probes_for(effort)?;
        let Some(filter) = filter else {
            let plain = Self { probes, lists: None, selection: None, copies: false };
            return if effort.or(index.probes).is_some() { Ok(plain) } else { plain.filled(index, k) };
        };
        let selection = filter.prepared(&index.cache.revision, || Selection::new(index, filter))?;
        let occupancy = &selection.occupancy;
        let (rows, allowed, occupied) = (index.len(), occupancy.rows(), occupancy.occupied());
        let widened = (probes * rows).div_ceil(allowed.max(1)).max(occupancy.lists_for(k)).min(occupied);
        let is_exact = (widened == occupied || widened * rows / index.lists() >= allowed)
            && allowed <= rows / SPARSE
            && allowed * index.model.copied_row_bytes() <= index.device().scratch_budget() / 2;
        let copies = is_exact && (allowed <= rows / VERY_SPARSE || queries.rows() >= FEW_QUERIES);
        let (probes, lists) = (if is_exact { occupied } else { widened }, Some(occupancy.lists.clone()));
        Ok(Self { probes, lists, selection: Some(selection), copies })
    }

    /// Wide enough to hold `k` rows wherever a query is. Empty lists are passed over only if they could leave
    /// it short, since that makes probing slower.
    fn filled(self, index: &Index, k: usize) -> Result<Self> {
        let occupancy = cached(&index.cache.occupancy, || Occupancy::new(index.lists.lengths()))?;
        let (needed, occupied) = (occupancy.lists_for(k), occupancy.occupied());
        if occupied == 0 || needed + (index.lists() - occupied) <= self.probes {
            return Ok(self);
        }
        let lists = (occupied < index.lists()).then(|| occupancy.lists.clone());
        Ok(Self { probes: self.probes.clamp(needed, occupied), lists, ..self })
    }

    /// The scan that finds each query's lists.
    pub fn probing<'a>(&'a self, Model { centroids, .. }: &'a Model) -> Scan<'a> {
        Scan {
            filter: self.lists.as_ref(),
            ..Scan::new(centroids.matrix().into(), centroids.probe_metric().ranking())
        }
    }

    /// The selection, if the search should copy it out.
    pub fn to_copy(&self) -> Option<&Selection> {
        self.selection.as_deref().filter(|_| self.copies)
    }
}
