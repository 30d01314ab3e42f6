//! Whether a graph has link codes, and keeping them up with it.

use warpnear_core::internal::{Buffer, interruptible, try_collect, warn};
use warpnear_kernels::cagra::doubt::Scrutiny;
use warpnear_search::internal::Scratch;
use warpnear_tensor::{Result, Vectors};

use super::{LinkCodes, Screen, Source, Turned};
use crate::codes::Codes;
use crate::graph::Graph;
use crate::params::Config;
use crate::walk::Walk;

/// A smaller graph stays in a cache, and is by default not walked at all.
const LEAST_ROWS: usize = 2048;

/// The 8-bit codes of a shorter row are one cache line, or two.
const LEAST_DIM: usize = 96;

/// Link codes take care of at least this many results, and are tried with that many, in a beam of this width.
const LEAST_RESULTS: usize = 10;
const TRIAL_WIDTH: usize = 32;

/// A trial's walks follow about this many links.
const MOST_TURNED_FOR_TRIAL: usize = 200_000;

/// About how many times as quick they make a walk.
const USUAL_GAIN: usize = 3;

#[derive(Default)]
pub(crate) struct Layout {
    pub codes: Option<LinkCodes>,
    /// How the trial came out, once the graph has grown since. A new trial might then disagree, and a copy of the index
    /// must answer as it does.
    pub verdict: Option<bool>,
}

impl Layout {
    /// For a walk of which this many rows are results.
    pub fn screen(&self, results: usize) -> Option<Screen<'_>> {
        self.codes.as_ref().map(|codes| Screen { codes, results: results.max(LEAST_RESULTS), trial: None })
    }

    /// How many times as quick it makes a walk.
    pub fn gain(&self) -> usize {
        if self.codes.is_some() { USUAL_GAIN } else { 1 }
    }

    pub fn without_codes(&self) -> Self {
        Self { codes: None, verdict: self.verdict }
    }

    /// Makes room for this many rows in all.
    pub fn reserve(&mut self, rows: usize) -> Result<()> {
        self.codes.iter_mut().try_for_each(|codes| codes.reserve(rows))
    }

    pub fn bytes(&self) -> usize {
        self.codes.as_ref().map_or(0, LinkCodes::bytes)
    }
}

impl Graph {
    /// What link codes would be made from, if this graph may have any.
    fn source(&self, rows: Vectors<'_>, config: Config) -> Option<Source<'_>> {
        let suits = rows.rows() >= LEAST_ROWS && rows.dim() >= LEAST_DIM && config.metric.has_product_bound();
        let codes = self.codes.as_ref().filter(|_| config.link_codes && suits && rows.device().is_cpu())?;
        Some(Source { rows: rows.rows(), links: &self.links, codes, entries: &self.entries.rows })
    }

    /// Makes link codes if they pay. A graph is whole without them, so a lack of memory is only a warning.
    pub fn lay_out(&mut self, rows: Vectors<'_>, config: Config) {
        self.layout.codes = without_failing(|| self.paying_codes(rows, config)).flatten();
    }

    fn paying_codes(&self, rows: Vectors<'_>, config: Config) -> Result<Option<LinkCodes>> {
        let Some(source) = self.source(rows, config).filter(|_| self.layout.verdict != Some(false)) else {
            return Ok(None);
        };
        let mut codes = LinkCodes::new(source, config.seed)?;
        let walk = Walk {
            scratch: Scratch::of(rows.device()),
            rows,
            links: &self.links,
            entries: &self.entries,
            codes: Some(source.codes),
            sketch: None,
            screen: None,
            metric: config.metric,
            wanted: None,
            width: TRIAL_WIDTH,
            kept: LEAST_RESULTS,
            scrutiny: Scrutiny::none(LEAST_RESULTS as u32),
        };
        // Rotating all rows is part of making the codes, and a large graph's trial needs only a few.
        let early = (source.rows <= MOST_TURNED_FOR_TRIAL).then(|| codes.turned(source));
        let pays = |screen: Screen<'_>| Walk { screen: Some(screen), ..walk }.screen_pays(config.seed);
        if self.layout.verdict.is_none()
            && !codes.try_out(source, early.as_ref().unwrap_or(&Turned::default()), LEAST_RESULTS, pays)?
        {
            return Ok(None);
        }
        codes.reserve(source.rows)?;
        let known = early.unwrap_or_else(|| codes.turned(source));
        codes.mend(source, &[], &known).map(|()| Some(codes))
    }

    /// Takes other 8-bit codes, on which the link codes depend.
    pub fn lay_out_anew(&mut self, codes: Option<Codes>, rows: Vectors<'_>, config: Config) {
        (self.codes, self.layout) = (codes, Layout::default());
        self.lay_out(rows, config);
    }

    /// Follows new rows, and the `relinked` ones.
    pub fn mend_layout(&mut self, rows: Vectors<'_>, relinked: &[Buffer<u32>], config: Config) {
        let held = std::mem::take(&mut self.layout).codes;
        let Some(source) = self.source(rows, config) else { return };
        let mend = |mut codes: LinkCodes| {
            let older = relinked.iter().flat_map(Buffer::host).filter(|&&row| (row as usize) < codes.rows);
            let mut older = try_collect(older.copied())?;
            older.sort_unstable();
            older.dedup();
            codes.mend(source, &older, &codes.turned(source)).map(|()| codes)
        };
        let codes = held.and_then(|codes| without_failing(|| mend(codes)));
        self.layout = Layout { verdict: Some(codes.is_some()), codes };
    }
}

/// The graph has already changed, so the call can no longer fail or be cancelled.
fn without_failing<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    interruptible(|| false, work)
        .inspect_err(|error| warn(&format!("the graph has no link codes, so its walks are slower: {error}")))
        .ok()
}
