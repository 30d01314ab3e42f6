//! Rows that have identical copies.
//!
//! Among the nearest neighbours of the rows around them, copies would leave room for nothing else, and walks that came
//! there would be trapped. So the graph is built without them, and they then hang in a chain from the first.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, try_collect, try_extend};
use warpnear_kernels::nndescent::rules::below;
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::{Patch, Table};
use warpnear_tensor::{Result, Vectors};

use super::{Backend, Entries, Graph};
use crate::codes::Codes;
use crate::params::Config;

/// Fewer copies do no harm, and nor does one row in this many if each crowd is small. A card cannot overlook so many.
const FEW_COPIES: usize = 16;

/// A filter of 32 places for this many prints passes one in sixteen of those that are not repeated.
const PRINTS_PER_WORD: usize = 2;

/// How many prints a thread filters at once.
const STRETCH: usize = 1 << 16;

pub(super) struct Twins {
    /// The rows of each crowd, ascending.
    crowds: Vec<Vec<u32>>,
    /// Whether each row is in a crowd, and not its first.
    pub is_copy: Vec<bool>,
}

impl Twins {
    /// `None` if there are too few copies to matter.
    pub fn find(rows: Vectors<'_>, degree: usize) -> Result<Option<Self>> {
        let prints = (Backend::of(rows.device()).fingerprints)(rows)?;
        let mut sorted = maybe_repeated(&prints)?;
        sorted.par_sort_unstable();
        let mut crowds = Vec::new();
        for same in sorted.chunk_by(|a, b| a.0 == b.0).filter(|same| same.len() > 1) {
            try_extend(&mut crowds, [try_collect(same.iter().map(|&(_, row)| row))?])?;
        }
        let copies: usize = crowds.iter().map(|crowd| crowd.len() - 1).sum();
        let are_small = crowds.iter().all(|crowd| crowd.len() <= degree / 2);
        if copies < FEW_COPIES || are_small && copies <= rows.rows() / FEW_COPIES {
            return Ok(None);
        }
        let mut is_copy = try_collect(std::iter::repeat_n(false, rows.rows()))?;
        crowds.iter().flat_map(|crowd| &crowd[1..]).for_each(|&row| is_copy[row as usize] = true);
        Ok(Some(Self { crowds, is_copy }))
    }

    /// The rows that are no copies, ascending.
    pub fn distinct(&self) -> Result<Vec<u32>> {
        try_collect((0..self.is_copy.len() as u32).filter(|&row| !self.is_copy[row as usize]))
    }

    /// Gives each copy the links of its crowd's first row, but for one to the next copy, whose parent it becomes.
    pub fn chain(&self, links: &mut Table<u32>, parents: &mut [u32]) -> Result<()> {
        let (degree, most) = (links.columns, links.device().scratch_budget() / (16 * links.columns));
        // A first row comes last, since its copies read its list.
        let mut all =
            self.crowds.iter().flat_map(|crowd| (0..crowd.len()).rev().map(move |place| (crowd, place)));
        loop {
            let some = try_collect(all.by_ref().take(most.max(1)))?;
            if some.is_empty() {
                return Ok(());
            }
            let mut lists = links.read(&try_collect(some.iter().map(|(crowd, _)| crowd[0]))?)?;
            for (list, &(crowd, place)) in lists.chunks_exact_mut(degree).zip(&some) {
                let Some(&next) = crowd.get(place + 1) else { continue };
                let (spare, last) = (list.iter().position(|&link| link == NOWHERE), list[degree - 1]);
                // Without a spare place the first row gives up its last link, which the copies keep.
                if place == 0 && spare.is_none() && parents[last as usize] == crowd[0] {
                    parents[last as usize] = next;
                }
                list[spare.unwrap_or(degree - 1 - place.min(1))] = next;
                parents[next as usize] = crowd[place];
            }
            let rows = try_collect(some.iter().map(|&(crowd, place)| crowd[place]))?;
            links.apply(&links.patch(&rows, lists)?)?;
        }
    }

    /// The graph of all `rows`, from that of the `distinct`.
    pub fn complete(
        &self,
        graph: Graph,
        distinct: &[u32],
        rows: Vectors<'_>,
        config: Config,
    ) -> Result<Graph> {
        let device = rows.device();
        let widened = |table: Table<u32>| {
            let (mut all, rows) =
                (Table::padded(device, rows.rows(), table.columns)?, Buffer::from_slice(device, distinct)?);
            let mut values = table.buffer;
            (Backend::of(device).renumber)(&mut values, &rows)?;
            all.apply(&Patch { rows, values }).map(|()| all)
        };
        let (mut links, mut parents) = (widened(graph.links)?, widened(graph.parents)?.buffer.to_vec()?);
        self.chain(&mut links, &mut parents)?;
        Ok(Graph {
            links,
            parents: Table { buffer: Buffer::from_vec(device, parents)?, columns: 1 },
            entries: Entries::new(rows, graph.entries.rows.iter().map(|&entry| distinct[entry as usize]))?,
            codes: graph
                .codes
                .map(|codes| codes.grid)
                .map_or(Ok(None), |grid| Codes::on(grid, rows, config))?,
            layout: Default::default(),
            spare_grid: None,
        })
    }
}

/// The prints with their rows, but for most of those that are seen only once. That spares sorting them.
fn maybe_repeated(prints: &[u64]) -> Result<Vec<(u64, u32)>> {
    let words = try_collect(prints.iter().step_by(PRINTS_PER_WORD).map(|_| AtomicU64::new(0)))?;
    // Of a print's two bits, the first says that it was seen and the second that it was seen again.
    let place =
        |print: u64| (&words[below((print >> 32) as u32, words.len() as u32) as usize], 1 << (print % 32));
    prints.par_iter().with_min_len(4096).map(|&print| place(print)).for_each(|(word, bit)| {
        if word.fetch_or(bit, Relaxed) & bit != 0 {
            word.fetch_or(bit << 32, Relaxed);
        }
    });
    let of_stretch = |(stretch, prints): (usize, &[u64])| {
        let numbered = prints.iter().copied().zip((stretch * STRETCH) as u32..);
        try_collect(numbered.filter(|&(print, _)| place(print).0.load(Relaxed) >> 32 & place(print).1 != 0))
    };
    let stretches = prints.par_chunks(STRETCH).enumerate().map(of_stretch).collect::<Result<Vec<_>>>()?;
    try_collect(stretches.into_iter().flatten())
}
