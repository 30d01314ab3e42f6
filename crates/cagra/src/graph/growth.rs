//! Adding rows to a graph, in time that depends on their number.

use std::ops::ControlFlow;

use warpnear_tensor::internal::batches;
use warpnear_tensor::internal::gpu::tune;
use warpnear_tensor::{Result, Vectors};

use super::{Graph, neighbors};
use crate::codes::Codes;
use crate::params::Settings;
use crate::table::Table;
use crate::walk::{Peers, Walk};

impl Graph {
    /// Links in the finite rows from `first` on. If it fails, the graph of the others is as it was.
    pub fn grow(&mut self, rows: Vectors<'_>, first: usize, settings: Settings) -> Result<()> {
        let new = first..rows.rows();
        if new.is_empty() {
            return Ok(());
        }
        // With so few older rows, or so many new ones, starting again costs no more.
        if first <= new.len().max(settings.intermediate_degree) {
            return self.rebuild(rows, settings);
        }
        self.links.reserve(first, new.len())?;
        self.links.pad(new.clone())?;
        self.parents.reserve(first, new.len())?;

        // As rows crowd in, they need a finer grid. So it is tried again whenever their number has doubled.
        let is_due = first.ilog2() < new.end.ilog2();
        let is_stale = is_due || !self.codes.as_mut().map_or(Ok(true), |codes| codes.extend(rows, new))?;
        let refitted = is_stale.then(|| Codes::fit(rows, settings)).transpose()?;
        let walk = Walk {
            rows,
            links: &self.links,
            entries: &self.entries,
            codes: refitted.as_ref().unwrap_or(&self.codes).as_ref(),
            metric: settings.link_metric(),
            wanted: None,
            width: settings.intermediate_degree * tune("ADD_WIDTH", 3) / 2,
            kept: settings.intermediate_degree,
        };
        let walk = Walk { codes: walk.codes.filter(|_| walk.is_possible(walk.kept)), ..walk };
        let near = nearest(&walk, first, settings)?;
        self.join(rows, first, near.view(rows.rows() - first), settings)?;
        if let Some(codes) = refitted {
            self.codes = codes;
        }
        Ok(())
    }

    fn rebuild(&mut self, rows: Vectors<'_>, settings: Settings) -> Result<()> {
        *self = Self::build(rows, settings, &mut |_| ControlFlow::Continue(()))?;
        Ok(())
    }
}

/// The nearest rows of each row from `first` on. No link leads to those yet, so each walk is told of the nearest.
fn nearest(walk: &Walk<'_>, first: usize, settings: Settings) -> Result<Table<u32>> {
    let (device, new) = (walk.rows.device(), walk.rows.slice_rows(first..walk.rows.rows())?);
    let among_new = || neighbors(new, settings, &mut |_| ControlFlow::Continue(()));
    let peers = (new.rows() > 1).then(among_new).transpose()?;
    let mut near = Table::unwritten(device, new.rows(), walk.kept)?;
    for batch in batches(new.rows(), device.scratch_budget() / 2 / walk.query_bytes()) {
        let numbers = peers.as_ref().map(|peers| peers.view().slice_rows(batch.clone())).transpose()?;
        let ends =
            walk.run(new.slice_rows(batch.clone())?, numbers.map(|numbers| Peers { numbers, first }))?;
        near.buffer.copy_from(
            batch.start * walk.kept,
            &ends.candidates.buffer,
            0..batch.len() * walk.kept,
        )?;
    }
    Ok(near)
}
