//! Having the graph follow a change of the rows.

use std::ops::ControlFlow;

use warpnear_index::Index as _;
use warpnear_index::internal::{Calibration, Change, RowStore};
use warpnear_tensor::{Error, Result};

use crate::Index;
use crate::graph::Graph;
use crate::params::Config;

/// Rows that are added link less well than those of a build: a graph that has grown twentyfold finds 0.04 less. So it is
/// built again once it has grown this many times, which adds a third to the cost of growing.
const REBUILDING_GROWTH: usize = 4;

/// The recall is measured anew once one row in this many has come or gone.
pub const STALE: usize = 32;

/// So it is after a single change of one in this many, so that a run of those measures nothing.
const BULK: usize = 128;

impl Index {
    /// An index of a store without hidden rows.
    pub(crate) fn linked(config: Config, older: &Calibration, store: RowStore) -> Result<Self> {
        let mut graph = Graph::build(store.rows(), config, &mut |_| ControlFlow::Continue(()))?;
        graph.lay_out(store.rows(), config);
        let mut calibration = older.clone();
        calibration.expire();
        Ok(Self { config, built_rows: store.visible(), store, graph, calibration })
    }

    pub(crate) fn commit(&mut self, change: &Change) -> Result<()> {
        let (config, rows) = (self.config, self.len() + change.places.len() - change.gone.len());
        let link = |store| Self::linked(config, &self.calibration, store);
        let rebuilt = match self.store.compact_if_due(change, link)? {
            None if rows > REBUILDING_GROWTH * self.built_rows => {
                match self.store.compacted(change).and_then(link) {
                    // The rows can still be added, and the next try waits for as much growth again.
                    Err(Error::OutOfMemory { .. }) => None,
                    outcome => Some(outcome?),
                }
            }
            rebuilt => rebuilt,
        };
        if let Some(rebuilt) = rebuilt {
            *self = rebuilt;
            return Ok(());
        }
        // Curves that outlast this change are of the links before it, whether or not a search has needed them yet.
        let own_rows = change.places.len() + change.gone.len();
        let changed_rows = self.calibration.changed_rows + own_rows;
        let keeps_curves = own_rows <= self.len() / BULK
            && changed_rows <= self.len() / STALE
            && self.affordable_efforts()?.is_some();
        let mut is_rebuilt = false;
        self.store.apply(change, |rows, first| {
            self.graph.grow(rows, [first, self.built_rows], config).map(|rebuilt| is_rebuilt = rebuilt)
        })?;
        match keeps_curves && !is_rebuilt {
            true => self.calibration.changed_rows = changed_rows,
            false => self.calibration.expire(),
        }
        if is_rebuilt || rows > REBUILDING_GROWTH * self.built_rows {
            self.built_rows = rows;
        }
        Ok(())
    }
}
