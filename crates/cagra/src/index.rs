//! The index, and what it tells about itself.

use warpnear_index::internal::{Knob, Numbering, Repeats, RowStore, Searcher, Task, Writer};
use warpnear_index::{AddReport, Fact, Ids};
use warpnear_tensor::internal::finished;
use warpnear_tensor::{Device, ElementType, Matrix, Metric, Result, Vectors};

use crate::graph::Graph;
use crate::params::{Config, SearchParams, WIDTH};

/// The widest walk that tuning tries.
const MOST_TUNED_WIDTH: usize = 4096;

/// A graph index on one device. It keeps a copy of its rows, in their own element type, and gives exact distances. An
/// index of `f32` takes rows of every type; any other takes only its own.
///
/// Walks still pass through removed rows. The graph is built again, which takes a build's time and memory for both the
/// old index and the new, by a change that would leave over one row in seven removed, or four times the rows that it
/// was built of.
pub struct Index {
    pub(crate) config: Config,
    pub(crate) store: RowStore,
    pub(crate) graph: Graph,
    /// How many rows the graph was last built of.
    pub(crate) built_rows: usize,
}

impl Index {
    #[doc(hidden)]
    pub const KIND: &'static str = "cagra";

    /// The number of removed rows that still take up room.
    pub fn removed(&self) -> usize {
        self.store.hidden()
    }

    /// The most links that a row has.
    pub fn degree(&self) -> usize {
        self.config.degree
    }

    /// What the rows are stored as.
    pub fn element_type(&self) -> ElementType {
        self.store.element()
    }

    /// A copy of the index on `device`, with the same links.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let copy = |store: RowStore| Ok(Self { graph: self.graph.copy_for(store.rows())?, store, ..*self });
        finished(device, self.store.to_device(device).and_then(copy))
    }
}

warpnear_index::index_methods!();

impl warpnear_index::Index for Index {
    fn kind(&self) -> &'static str {
        Self::KIND
    }

    fn as_dyn(&self) -> &dyn warpnear_index::Index {
        self
    }

    fn to_device(&self, device: &Device) -> Result<Box<dyn warpnear_index::Index>> {
        Ok(Box::new(Self::to_device(self, device)?))
    }

    fn metric(&self) -> Metric {
        self.config.metric
    }

    fn device(&self) -> &Device {
        self.store.device()
    }

    fn len(&self) -> usize {
        self.store.visible()
    }

    fn dim(&self) -> usize {
        self.store.dim()
    }

    fn numbering(&self) -> Numbering {
        self.store.numbering()
    }

    fn ids(&self) -> Result<Vec<i64>> {
        self.store.ids()
    }

    fn contains(&self, id: i64) -> Result<bool> {
        self.store.contains(id)
    }

    fn vectors_of(&self, ids: &[i64]) -> Result<Matrix<f32>> {
        self.store.vectors_of(ids)
    }

    fn check_originals(&self, originals: Vectors<'_>) -> Result<()> {
        self.store.check_originals(self.metric(), originals)
    }

    fn insert(&mut self, rows: Vectors<'_>, ids: Ids<'_>, repeats: Repeats) -> Result<AddReport> {
        let change = self.store.stage(rows, ids, repeats)?;
        self.commit(&change).map(|()| change.report)
    }

    fn delete(&mut self, ids: &[i64]) -> Result<usize> {
        let change = self.store.stage_removal(ids)?;
        self.commit(&change).map(|()| change.gone.len())
    }

    fn compact(&mut self) -> Result<()> {
        if self.removed() > 0 {
            let store = self.store.compacted(&self.store.stage_removal(&[])?);
            *self = finished(self.device(), store.and_then(|store| Self::linked(self.config, store)))?;
        }
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.store.bytes() + self.graph.bytes()
    }

    fn own_facts(&self) -> Vec<(&'static str, Fact)> {
        vec![
            ("degree", Fact::count(self.degree())),
            ("element", Fact::text(self.element_type())),
            ("removed", Fact::count(self.removed())),
        ]
    }

    fn knob(&self) -> Option<Knob> {
        Some(Knob { name: WIDTH, most: MOST_TUNED_WIDTH.min(self.len()), is_beam: true })
    }

    fn searcher<'a>(&'a self, task: Task<'a>) -> Result<Box<dyn Searcher + 'a>> {
        Ok(Box::new(self.first_attempt(task)?))
    }

    fn write(&self, out: &mut Writer<'_>) -> Result<()> {
        self.write_fields(out)
    }
}
