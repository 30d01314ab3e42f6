//! The rows that a filter allows, and how rows are spread over the lists.

use std::sync::Arc;

use warpnear_core::internal::{Buffer, try_collect};
use warpnear_index::internal::Locator;
use warpnear_search::Filter;
use warpnear_tensor::Result;

use crate::Index;
use crate::marks::Marks;

/// Allowed rows are copied out and searched by themselves only if they are at most one in this many.
pub(crate) const SPARSE: usize = 4;

/// A list is barren if a filter allows under one in this many of its fair share of rows, by more than chance.
const BARREN: usize = 4;
const CHANCE_ROWS: usize = 2;

/// How some rows of an index are spread over its lists.
pub(crate) struct Occupancy {
    /// The lists that have any.
    pub lists: Filter,
    /// How many the poorest one, two, three and so on of those lists have together.
    fewest: Vec<usize>,
}

impl Occupancy {
    pub fn new(counts: &[u32]) -> Result<Self> {
        let occupied = || (0..).zip(counts).filter(|&(_, &count)| count > 0);
        let mut counts = try_collect(occupied().map(|(_, &count)| count))?;
        counts.sort_unstable();
        let lists = Filter::allow(occupied().map(|(list, _)| list))?;
        Ok(Self { lists, fewest: try_collect(running_sums(&counts))? })
    }

    pub fn rows(&self) -> usize {
        self.fewest.last().copied().unwrap_or(0)
    }

    pub fn occupied(&self) -> usize {
        self.fewest.len()
    }

    /// Any this many occupied lists hold `k` rows, or all that there are.
    pub fn lists_for(&self, k: usize) -> usize {
        (self.fewest.partition_point(|&rows| rows < k) + 1).min(self.occupied())
    }
}

/// The rows that a filter allows, until the index changes.
pub(crate) struct Selection {
    /// How many there are before each list, and then in all.
    pub firsts: Vec<usize>,
    /// Their places, ascending. A card has them only if they are sparse.
    pub places: Buffer<i64>,
    /// Their marks, on a card.
    pub marks: Buffer<u32>,
    pub occupancy: Occupancy,
    /// Whether each list is barren, and how many rows those have.
    pub barren: Vec<bool>,
    pub barren_rows: usize,
    /// In the other lists, about how many rows are allowed or forbidden together: 1 for a filter that picks at random.
    pub clump: usize,
}

impl Selection {
    pub fn new(index: &Index, marks: Marks) -> Result<Self> {
        let (device, lengths) = (index.device(), index.lists.lengths());
        let counts = try_collect((0..index.lists()).map(|list| marks.count(list)))?;
        let firsts = try_collect([0].into_iter().chain(running_sums(&counts)))?;
        let has_places = device.is_cpu() || firsts[index.lists()] <= index.len() / SPARSE;
        let places = Buffer::from_vec(device, if has_places { marks.places()? } else { Vec::new() })?;
        let marks = Buffer::from_vec(device, if device.is_cpu() { Vec::new() } else { marks.0 })?;
        // Other threads' streams will read them.
        device.synchronize()?;
        let is_barren = |(&count, &length): (&u32, &u32)| {
            BARREN * (count as usize + CHANCE_ROWS)
                <= length as usize * firsts[index.lists()] / index.len().max(1)
        };
        let barren = try_collect(counts.iter().zip(lengths).map(is_barren))?;
        let barren_rows =
            lengths.iter().zip(&barren).map(|(&length, &is)| usize::from(is) * length as usize).sum();
        let others = counts.iter().zip(lengths).zip(&barren).filter(|&((_, &length), &is)| length > 0 && !is);
        let clump = dispersion(others.map(|((&count, &length), _)| [count, length].map(f64::from)))
            .round()
            .max(1.0) as usize;
        Ok(Self { firsts, places, marks, occupancy: Occupancy::new(&counts)?, barren, barren_rows, clump })
    }
}

impl Index {
    /// Only a filter's first search passes over the ids. Later ones amend its marks.
    pub(crate) fn selection(&self, filter: &Filter) -> Result<Arc<Selection>> {
        let select = |marks: Marks| {
            let selection = Selection::new(self, Marks(try_collect(marks.0.iter().copied())?))?;
            Ok((marks, Arc::new(selection)))
        };
        let marked = self.journal.follow(
            (filter, usize::MAX),
            |places| self.ids_or_none_at(places),
            || select(self.mark(filter)?),
            |(marks, _), changes| select(marks.amended(self.lists.lengths(), changes)?).map(Some),
        )?;
        Ok(marked.1.clone())
    }
}

/// How many times as much as by chance the allowed counts of lists vary, given those and the lists' lengths.
fn dispersion(lists: impl Iterator<Item = [f64; 2]> + Clone) -> f64 {
    let [allowed, rows] = lists.clone().fold([0.0; 2], |sums, list| [sums[0] + list[0], sums[1] + list[1]]);
    let share = allowed / rows;
    let squares = lists.map(|[count, length]| (count - share * length).powi(2)).sum::<f64>();
    if share > 0.0 && share < 1.0 { squares / (rows * share * (1.0 - share)) } else { 1.0 }
}

fn running_sums(counts: &[u32]) -> impl Iterator<Item = usize> {
    counts.iter().scan(0, |sum, &count| {
        *sum += count as usize;
        Some(*sum)
    })
}
