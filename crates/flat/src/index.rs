//! The index.

use warpnear_index::Fact;
use warpnear_index::internal::{
    AnySearcher, Change, Fields, Knob, Mapping, RowStore, Searcher, Task, Writer, any_searcher,
    warn_of_skipped,
};
use warpnear_search::internal::{Goal, PackedCopy, Scratch};
use warpnear_tensor::MAX_DIM;
use warpnear_tensor::internal::finished;

use crate::{Device, ElementType, Error, Filter, Ids, IndexParams, Metric, Result, SearchParams, Vectors};

/// An exact index on one device. It keeps a copy of its rows, and ties go to the one that was added first.
///
/// Its first search for a batch also packs the rows, into a quarter of the room of `f32`, or on a card into half if they
/// are few or hard to tell apart. Later ones pack only what has changed.
pub struct Index {
    metric: Metric,
    store: RowStore,
    packed: PackedCopy,
}

impl Index {
    #[doc(hidden)]
    pub const KIND: &'static str = "flat";

    /// An empty index for vectors of `dim` dimensions.
    pub fn new(device: &Device, dim: usize, params: &IndexParams) -> Result<Self> {
        Error::check_range("the dimension", dim, 1..=MAX_DIM)?;
        let usual = if params.metric.reads_bits() { ElementType::U8 } else { ElementType::F32 };
        Self::of(params.metric, RowStore::new(device, dim, params.element_type.unwrap_or(usual))?)
    }

    /// An empty index for rows like these. There is nothing to train.
    pub fn train<'a>(device: &Device, rows: impl Into<Vectors<'a>>, params: &IndexParams) -> Result<Self> {
        let rows = rows.into();
        Self::new(
            device,
            rows.dim(),
            &params.clone().element_type(params.element_type.unwrap_or(rows.element_type())),
        )
    }

    /// Like [`build`](Self::build), with an id for each row.
    pub fn build_with_ids<'a>(
        device: &Device,
        rows: impl Into<Vectors<'a>>,
        ids: impl Into<Ids<'a>>,
        params: &IndexParams,
    ) -> Result<Self> {
        let rows = rows.into();
        let mut index = Self::train(device, rows, params)?;
        warn_of_skipped(&index.add_with_ids(rows, ids)?);
        Ok(index)
    }

    /// What the rows are stored as.
    pub fn element_type(&self) -> ElementType {
        self.store.element()
    }

    /// A copy of the index on `device`.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.check_copy_fits(device)?;
        finished(device, self.store.to_device(device).and_then(|store| Self::of(self.metric, store)))
    }

    #[doc(hidden)]
    pub fn from_fields(device: &Device, fields: &Fields<'_>) -> Result<Self> {
        let metric = fields.text("metric")?.parse()?;
        finished(device, RowStore::read(device, fields).and_then(|store| Self::of(metric, store)))
    }

    #[doc(hidden)]
    pub fn of(metric: Metric, store: RowStore) -> Result<Self> {
        store.element().check_metric("rows", metric)?;
        let mut packed = PackedCopy::default();
        packed.grow(store.rows().rows(), store.dim())?;
        Ok(Self { metric, store, packed })
    }

    #[doc(hidden)]
    pub fn store(&self) -> &RowStore {
        &self.store
    }

    fn commit(&mut self, change: &Change) -> Result<()> {
        if let Some(compacted) = self.store.compact_if_due(change, |store| Self::of(self.metric, store))? {
            *self = compacted;
            return Ok(());
        }
        self.store.apply(change, |rows, _| {
            change.gone.iter().for_each(|&row| self.packed.hide(row as usize));
            self.packed.grow(rows.rows(), rows.dim())
        })
    }
}

warpnear_index::index_methods!();

impl warpnear_index::Index for Index {
    warpnear_index::index_methods!(of_any_kind);
    warpnear_index::index_methods!(of_row_store);

    fn metric(&self) -> Metric {
        self.metric
    }

    fn compact(&mut self) -> Result<()> {
        if self.store.hidden() > 0 {
            let store = self.store.compacted(&self.store.stage_removal(&[])?);
            *self = Self::of(self.metric, finished(self.device(), store)?)?;
        }
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.store.bytes() + self.packed.bytes()
    }

    fn mapping(&self) -> Option<&Mapping> {
        self.store.mapping()
    }

    fn own_facts(&self) -> Vec<(&'static str, Fact)> {
        vec![("element", Fact::text(self.element_type()))]
    }

    fn knob(&self) -> Option<Knob> {
        None
    }

    fn searcher<'a>(&'a self, task: Task<'a>) -> Result<AnySearcher<'a>> {
        Ok(any_searcher(FullScan { index: self, filter: task.filter }))
    }

    fn write(&self, out: &mut Writer<'_>) -> Result<()> {
        out.text("metric", self.metric)?;
        self.store.write(out, false)
    }
}

struct FullScan<'a> {
    index: &'a Index,
    filter: Option<&'a Filter>,
}

impl Searcher for FullScan<'_> {
    fn find(&self, scratch: Scratch<'_>, queries: Vectors<'_>, goal: Goal<'_>) -> Result<()> {
        let Index { metric, store, packed } = self.index;
        store.scan(scratch, (*metric, self.filter, Some(packed)), queries, goal)
    }
}
