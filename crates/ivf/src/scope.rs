//! Which rows a search reads: those of the lists that it probes, and of those the ones that a filter allows.

use std::sync::Arc;

use warpnear_core::internal::Buffer;
use warpnear_tensor::{Device, Filter, Result};

use crate::{Index, SearchParams};

/// Allowed rows are copied out and searched by themselves only if they are at most one in this many.
const SPARSE: usize = 4;

/// For fewer queries than this, the copy pays only if they are at most one in `VERY_SPARSE`.
const FEW_QUERIES: usize = 4;
const VERY_SPARSE: usize = 32;

/// The rows of one revision of an index that a filter allows.
pub(crate) struct Selection {
    /// How many there are before each list, and then in all.
    pub firsts: Vec<usize>,
    /// Their places, ascending. A card has them only if they are sparse.
    pub places: Buffer<i64>,
    /// Their marks, on a card.
    pub marks: Buffer<u32>,
    /// The lists that have any.
    pub lists: Filter,
    /// How many the poorest one, two, three and so on of those lists have together.
    fewest: Vec<usize>,
}

impl Selection {
    fn new(index: &Index, filter: &Filter) -> Result<Self> {
        let (device, marks) = (index.device(), index.mark(filter)?);
        let mut counts = Vec::from_iter((0..index.lists()).map(|list| marks.count(list) as usize));
        let firsts = Vec::from_iter([0].into_iter().chain(running_sums(&counts)));
        let lists = Filter::allow((0..).zip(&counts).filter(|&(_, &count)| count > 0).map(|(list, _)| list))?;
        counts.retain(|&count| count > 0);
        counts.sort_unstable();
        let has_places = device.is_cpu() || firsts[index.lists()] <= index.len() / SPARSE;
        let places = Buffer::from_vec(device, if has_places { marks.places()? } else { Vec::new() })?;
        let marks = Buffer::from_vec(device, if device.is_cpu() { Vec::new() } else { marks.0 })?;
        // Other threads' streams will read them.
        device.synchronize()?;
        Ok(Self { firsts, places, marks, lists, fewest: running_sums(&counts).collect() })
    }

    pub fn rows(&self) -> usize {
        self.fewest.last().copied().unwrap_or(0)
    }
}

fn running_sums(counts: &[usize]) -> impl Iterator<Item = usize> {
    counts.iter().scan(0, |sum, count| {
        *sum += count;
        Some(*sum)
    })
}

/// What one search reads, and the memory that it may take.
#[derive(Clone)]
pub(crate) struct Scope {
    /// The index's device, with what is left of its scratch budget.
    pub device: Device,
    /// At most the number of lists, or of the selection's.
    pub probes: usize,
    pub selection: Option<Arc<Selection>>,
    /// From this many queries on, the selection is copied out and searched exactly.
    copies_from: usize,
}

impl Scope {
    /// The scope of a search that must find `k` allowed rows if there are that many.
    ///
    /// A filter widens the probes until they meet as many allowed rows as they would otherwise meet rows. If
    /// reading those lists costs more than comparing with every allowed row, that is done instead.
    pub fn new(index: &Index, params: &SearchParams, k: usize) -> Result<Self> {
        let (device, probes) = (index.device().clone(), params.probes_among(index.lists())?);
        let Some(filter) = &params.filter else {
            return Ok(Self { device, probes, selection: None, copies_from: usize::MAX });
        };
        let selection = filter.prepared(&index.revision, || Selection::new(index, filter))?;
        let (rows, allowed, occupied) = (index.len(), selection.rows(), selection.fewest.len());
        let to_fill = selection.fewest.partition_point(|&rows| rows < k) + 1;
        let widened = (probes * rows).div_ceil(allowed.max(1)).max(to_fill).min(occupied);
        let is_exact = (widened == occupied || widened * rows / index.lists() >= allowed)
            && allowed <= rows / SPARSE
            && allowed * index.model.copied_row_bytes() <= device.scratch_budget() / 2;
        let (probes, copies_from) = match is_exact {
            true => (occupied, if allowed <= rows / VERY_SPARSE { 0 } else { FEW_QUERIES }),
            false => (widened, usize::MAX),
        };
        Ok(Self { device, probes, selection: Some(selection), copies_from })
    }

    /// The selection, if a search for this many queries should copy it out.
    pub fn to_copy(&self, queries: usize) -> Option<&Selection> {
        self.selection.as_deref().filter(|_| queries >= self.copies_from)
    }

    /// How many queries a step of the search takes at once if it holds `bytes` for each.
    pub fn batch(&self, bytes: usize) -> usize {
        self.device.scratch_budget() / 8 / bytes
    }

    /// The scope of the work within a step that holds `bytes`.
    pub fn less(&self, bytes: usize) -> Self {
        let budget = self.device.scratch_budget().saturating_sub(bytes);
        Self { device: self.device.clone().with_scratch_budget(budget), ..self.clone() }
    }
}
