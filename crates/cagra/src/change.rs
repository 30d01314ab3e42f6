//! Having the graph follow a change of the rows.

use std::ops::ControlFlow;

use warpnear_index::internal::{Change, RowStore};
use warpnear_tensor::{Error, Result};

use crate::Index;
use crate::graph::Graph;
use crate::params::Config;

/// Rows that are added link less well than those of a build: a graph that has grown twentyfold finds 0.04 less. So it is
/// built again once it has grown this many times, which adds a third to the cost of growing.
const REBUILDING_GROWTH: usize = 4;

impl Index {
    /// An index of a store without hidden rows.
    pub(crate) fn linked(config: Config, store: RowStore) -> Result<Self> {
        let graph = Graph::build(store.rows(), config, &mut |_| ControlFlow::Continue(()))?;
        Ok(Self { config, built_rows: store.visible(), store, graph })
    }

    pub(crate) fn commit(&mut self, change: &Change) -> Result<()> {
        let (config, rows) = (self.config, self.len() + change.places.len() - change.gone.len());
        let rebuilt = match self.store.compact_if_due(change, |store| Self::linked(config, store))? {
            None if rows > REBUILDING_GROWTH * self.built_rows => {
                match self.store.compacted(change).and_then(|store| Self::linked(config, store)) {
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
        self.store.apply(change, |rows, first| self.graph.grow(rows, first, config))?;
        if rows > REBUILDING_GROWTH * self.built_rows {
            self.built_rows = rows;
        }
        Ok(())
    }
}
