//! The index, and what it tells about itself.

use std::collections::HashMap;
use std::fmt;

use warpnear_core::internal::{reserved, try_reserve};
use warpnear_index::internal::Numbering;
use warpnear_tensor::internal::{Revision, finished};
use warpnear_tensor::{Column, Device, ElementType, Error, Filter, Matrix, Metric, Result};

use crate::graph::Graph;
use crate::params::Settings;
use crate::store::{Store, read_floats};

/// A graph index on one device. It keeps a copy of its rows, in their own element type.
///
/// Searches take `&self` and run side by side. A call that fails leaves the index as it was.
pub struct Index {
    pub(crate) settings: Settings,
    pub(crate) store: Store,
    pub(crate) graph: Graph,
    /// How many of the store's rows are hidden.
    pub(crate) removed: usize,
    /// How many were when a compaction last failed for want of memory.
    pub(crate) removed_when_short: usize,
    pub(crate) numbering: Numbering,
    pub(crate) revision: Revision,
    /// Allows every id. It keeps what searches without a filter prepare.
    pub(crate) no_filter: Filter,
}

impl Index {
    pub(crate) fn new(settings: Settings, store: Store, graph: Graph, numbering: Numbering) -> Result<Self> {
        let no_filter = Filter::deny([0i64; 0])?;
        Ok(Self {
            settings,
            store,
            graph,
            removed: 0,
            removed_when_short: 0,
            numbering,
            revision: Revision::default(),
            no_filter,
        })
    }

    /// Where the index lives.
    pub fn device(&self) -> &Device {
        self.store.device()
    }

    /// The number of rows that a search can find.
    pub fn len(&self) -> usize {
        self.store.count - self.removed
    }

    /// Whether there are no such rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The number of removed rows that still take up room. The index [compacts](Self::compact) itself before they
    /// are more than a sixth of [`len`](Self::len).
    pub fn removed(&self) -> usize {
        self.removed
    }

    /// The length of each vector.
    pub fn dim(&self) -> usize {
        self.store.dim
    }

    /// How nearness is measured.
    pub fn metric(&self) -> Metric {
        self.settings.metric
    }

    /// The most links that a row has.
    pub fn degree(&self) -> usize {
        self.settings.degree
    }

    /// What the rows are stored as.
    pub fn element_type(&self) -> ElementType {
        self.store.element
    }

    /// The id that [`add`](Self::add) gives next: past all rows that were ever offered, and all ids ever held.
    pub fn next_id(&self) -> i64 {
        self.numbering.next()
    }

    /// The bytes that the index takes on its device, spare room included.
    pub fn memory_bytes(&self) -> usize {
        self.store.bytes() + self.graph.bytes()
    }

    /// The vector of each id, on the index's device.
    ///
    /// Of rows that share an id, it gives the first. Each call reads through the index's ids, so ask for many vectors
    /// at once.
    pub fn reconstruct<'a>(&self, ids: impl Into<Column<'a, i64>>) -> Result<Matrix<f32>> {
        let ids = ids.into().view("ids")?.to_vec()?;
        let read = || {
            let rows = self.rows_with(&ids)?;
            let (mut row_of, mut numbers) = (HashMap::new(), Vec::new());
            reserved::<(i64, u32)>(row_of.try_reserve(rows.len()), rows.len())?;
            row_of.extend(self.store.ids.read(&rows)?.into_iter().zip(rows).rev());
            try_reserve(&mut numbers, ids.len())?;
            for id in &ids {
                numbers.push(row_of.get(id).map(|&row| i64::from(row)).ok_or_else(|| {
                    Error::InvalidInput(format!(
                        "no row of the index has the id {id}; ask for ids that were added"
                    ))
                })?);
            }
            let values = read_floats(self.store.rows(), &numbers)?;
            Matrix::from_vec(self.device(), values, [ids.len(), self.dim()])
        };
        finished(self.device(), read())
    }

    /// A copy of the index on `device`, with the same links.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let copy = || {
            let store = Store::copy_of(device, self.store.rows(), self.store.ids.view(self.store.count))?;
            let graph = self.graph.copy_for(store.rows())?;
            Ok(Self { removed: self.removed, ..Self::new(self.settings, store, graph, self.numbering)? })
        };
        finished(device, copy())
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Index")
            .field("rows", &self.len())
            .field("dim", &self.dim())
            .field("degree", &self.degree())
            .field("metric", &self.metric())
            .field("device", self.device())
            .finish_non_exhaustive()
    }
}
