//! Rows that have identical copies.
//!
//! Among the nearest neighbours of the rows around them, copies would leave room for nothing else, and walks that came
//! there would be trapped. So the graph is built without them, and they then hang in a chain from the first.

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, try_collect, try_extend, try_vec};
use warpnear_kernels::search::key::NOWHERE;
use warpnear_search::internal::Table;
use warpnear_tensor::{Result, Vectors};

use super::{Backend, Entries, Graph};
use crate::codes::Codes;
use crate::params::Config;

/// Fewer copies do no harm, and nor does one row in this many if each crowd is small. A card cannot overlook so many.
const FEW_COPIES: usize = 16;

pub(super) struct Twins {
    /// The rows of each crowd, ascending.
    crowds: Vec<Vec<u32>>,
    /// The rows that are in no crowd, or the first of one; ascending.
    pub distinct: Vec<i64>,
}

impl Twins {
    /// `None` if there are too few copies to matter.
    pub fn find(rows: Vectors<'_>, degree: usize) -> Result<Option<Self>> {
        let prints = (Backend::of(rows.device()).fingerprints)(rows)?;
        let mut sorted = try_collect(prints.into_iter().zip(0..=u32::MAX))?;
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
        Ok(Some(Self {
            crowds,
            distinct: try_collect((0..rows.rows() as i64).filter(|&row| !is_copy[row as usize]))?,
        }))
    }

    /// The number among all rows of one of the distinct.
    fn row(&self, distinct: u32) -> u32 {
        if distinct == NOWHERE { NOWHERE } else { self.distinct[distinct as usize] as u32 }
    }

    /// A table of the distinct rows, for all `count` rows and in their numbers. A copy has its crowd's values.
    fn widened(&self, table: &Table<u32>, count: usize) -> Result<Vec<u32>> {
        let mut sources = try_vec::<u32>(count)?;
        self.distinct.iter().zip(0..).for_each(|(&row, place)| sources[row as usize] = place);
        for crowd in &self.crowds {
            crowd.iter().for_each(|&row| sources[row as usize] = sources[crowd[0] as usize]);
        }
        let mut values = table.read(&sources)?;
        values.par_iter_mut().for_each(|value| *value = self.row(*value));
        Ok(values)
    }

    /// The graph of all `rows`, from that of the distinct.
    pub fn complete(&self, graph: Graph, rows: Vectors<'_>, config: Config) -> Result<Graph> {
        let (device, degree) = (rows.device(), graph.links.columns);
        let mut links = self.widened(&graph.links, rows.rows())?;
        let mut parents = self.widened(&graph.parents, rows.rows())?;
        for crowd in &self.crowds {
            let shared = &links[crowd[0] as usize * degree..][..degree];
            let (spare, last) = (shared.iter().position(|&link| link == NOWHERE), shared[degree - 1]);
            // Without a spare place the first row gives up its last link, which the copies keep.
            if spare.is_none() && parents[last as usize] == crowd[0] {
                parents[last as usize] = crowd[1];
            }
            for (place, pair) in crowd.windows(2).enumerate() {
                links[pair[0] as usize * degree + spare.unwrap_or(degree - 1 - place.min(1))] = pair[1];
                parents[pair[1] as usize] = pair[0];
            }
        }
        Ok(Graph {
            links: Table { buffer: Buffer::from_vec(device, links)?, columns: degree },
            parents: Table { buffer: Buffer::from_vec(device, parents)?, columns: 1 },
            entries: Entries::new(rows, graph.entries.rows.iter().map(|&entry| self.row(entry)))?,
            codes: graph
                .codes
                .map(|codes| codes.grid)
                .map_or(Ok(None), |grid| Codes::on(grid, rows, config))?,
            spare_grid: None,
        })
    }
}
