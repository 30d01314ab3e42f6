//! Adding rows to a graph, in time that depends on their number.

use std::ops::ControlFlow;

use warpnear_core::internal::check_brevity;
use warpnear_kernels::cagra::doubt::Scrutiny;
use warpnear_search::internal::Scratch;
use warpnear_tensor::{Result, Vectors};

use super::entries::MOST_ENTRIES;
use super::{Graph, Review, near};
use crate::codes::{Codes, Fit};
use crate::params::Config;
use crate::walk::Walk;

/// Grows with the number of rows, four times while that doubles.
fn stage(rows: usize) -> (u32, usize) {
    (rows.ilog2(), rows >> rows.ilog2().saturating_sub(2))
}

impl Graph {
    /// Links in the finite rows from `first` on. If it fails, the graph of the others is as it was.
    ///
    /// It was last built of `built_rows`, and returns whether it has been built again.
    pub fn grow(
        &mut self,
        rows: Vectors<'_>,
        [first, built_rows]: [usize; 2],
        config: Config,
    ) -> Result<bool> {
        let new = first..rows.rows();
        if new.is_empty() {
            return Ok(false);
        }
        // With so few older rows, or so many new ones, starting again costs no more.
        if first <= new.len().max(config.intermediate_degree) {
            return self.rebuild(rows, config);
        }
        if self.is_mapped() {
            *self = self.loaded(rows.slice_rows(0..first)?, config)?;
        }
        self.links.reserve(first, new.len())?;
        self.links.pad(new.clone())?;
        self.parents.reserve(first, new.len())?;
        self.layout.reserve(new.end)?;

        // As rows crowd in, they need a finer grid. So it is tried again whenever their number has doubled.
        let is_due = first.ilog2() < new.end.ilog2();
        let is_stale = is_due || !self.codes.as_mut().map_or(Ok(true), |codes| codes.extend(rows, new))?;
        if is_stale || stage(first) < stage(rows.rows()) {
            check_brevity()?;
        }
        let fit = if is_due { Fit::Tight } else { Fit::Roomy };
        let refitted = is_stale.then(|| Codes::fit(rows, config, fit)).transpose()?;
        let walk = Walk {
            scratch: Scratch::of(rows.device()),
            rows,
            links: &self.links,
            entries: &self.entries,
            codes: refitted.as_ref().unwrap_or(&self.codes).as_ref(),
            sketch: None,
            screen: self.layout.screen(config.degree / 2).filter(|_| refitted.is_none()),
            metric: config.metric,
            wanted: None,
            width: config.intermediate_degree * 3 / 2,
            kept: config.intermediate_degree,
            scrutiny: Scrutiny::none(config.intermediate_degree as u32),
        };
        let walk = Walk { codes: walk.codes.filter(|_| walk.is_possible(walk.kept)), ..walk };
        let near = near::by_walks(walk, first, config)?;
        // New rows can draw walks away from older groups, so all are searched for now and then.
        // Bridges take a build, so entries stand in for those until the rows have doubled.
        let can_build =
            rows.rows() >= 2 * built_rows || self.entries.rows.len() > MOST_ENTRIES * rows.rows().isqrt();
        let review = match stage(first) < stage(rows.rows()) {
            true if can_build => Review::All,
            true => Review::Older,
            false => Review::New,
        };
        let Some(relinked) = self.join(rows, first, near.view(), config, review)? else {
            drop((near, refitted));
            return self.rebuild(rows, config);
        };
        match refitted {
            Some(codes) => self.lay_out_anew(codes, rows, config),
            None => self.mend_layout(rows, &relinked, config),
        }
        Ok(false)
    }

    fn rebuild(&mut self, rows: Vectors<'_>, config: Config) -> Result<bool> {
        *self = Self::build(rows, config, &mut |_| ControlFlow::Continue(()))?;
        self.lay_out(rows, config);
        Ok(true)
    }
}
