//! The index, and what it tells about itself.

use warpnear_index::Fact;
use warpnear_index::internal::{
    AnySearcher, Calibration, Curves, Knob, Mapping, RowStore, Task, Writer, any_searcher, unless_changed,
};
use warpnear_tensor::internal::finished;
use warpnear_tensor::{Device, ElementType, Metric, Result, Vectors};

use crate::graph::Graph;
use crate::params::{Config, IndexParams, SearchParams, WIDTH};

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
    pub(crate) calibration: Calibration,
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

    /// Whether the rows stay in the host's memory when the index is on a card.
    pub fn has_host_originals(&self) -> bool {
        self.store.stays_on_host()
    }

    /// Whether its walks read [link codes](IndexParams::link_codes), which only those on a CPU can.
    pub fn has_link_codes(&self) -> bool {
        self.graph.layout.codes.is_some()
    }

    /// What the rows are stored as.
    pub fn element_type(&self) -> ElementType {
        self.store.element()
    }

    /// A copy of the index on `device`, with the same links.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.shape().check_fit(device, self.store.rows().rows())?;
        let calibration = warpnear_index::Index::calibration_for(self, device)?;
        let copy = |store: RowStore| {
            let graph = match self.graph.is_mapped() {
                true => self.graph.loaded(store.rows(), self.config)?,
                false => self.graph.copy_for(store.rows())?,
            };
            Ok(Self { graph, store, calibration, ..*self }.laid_out())
        };
        let mapping = warpnear_index::Index::mapping(self);
        unless_changed(mapping, || finished(device, self.store.to_device(device).and_then(copy)))
    }

    /// With the link codes that its device and its graph call for.
    pub(crate) fn laid_out(mut self) -> Self {
        self.graph.lay_out(self.store.rows(), self.config);
        self
    }
}

warpnear_index::index_methods!();

impl warpnear_index::Index for Index {
    warpnear_index::index_methods!(of_any_kind);
    warpnear_index::index_methods!(of_row_store);

    fn metric(&self) -> Metric {
        self.config.metric
    }

    fn compact(&mut self) -> Result<()> {
        if self.removed() > 0 {
            let store = self.store.compacted(&self.store.stage_removal(&[])?);
            *self = finished(
                self.device(),
                store.and_then(|store| Self::linked(self.config, &self.calibration, store)),
            )?;
        }
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.store.bytes() + self.graph.bytes()
    }

    fn mapping(&self) -> Option<&Mapping> {
        self.graph.links.buffer.mapping().or(self.store.mapping())
    }

    fn own_facts(&self) -> Vec<(&'static str, Fact)> {
        let mut facts = vec![
            ("degree", Fact::count(self.degree())),
            ("element", Fact::text(self.element_type())),
            ("removed", Fact::count(self.removed())),
        ];
        facts.extend(self.has_host_originals().then(|| ("originals", Fact::text("host"))));
        facts.extend(self.config.least_width.map(|width| ("least_width", Fact::count(width))));
        facts.extend(self.has_link_codes().then_some(("link_codes", Fact::Flag(true))));
        facts
    }

    fn knob(&self) -> Option<Knob> {
        Some(Knob { name: WIDTH, most: MOST_TUNED_WIDTH.min(self.len()), is_beam: true })
    }

    fn calibration(&self) -> Option<&Calibration> {
        Some(&self.calibration)
    }

    fn calibration_mut(&mut self) -> Option<&mut Calibration> {
        Some(&mut self.calibration)
    }

    fn measure(&self, queries: Option<Vectors<'_>>) -> Result<Curves> {
        self.measure_walks(queries)
    }

    fn searcher<'a>(&'a self, task: Task<'a>) -> Result<AnySearcher<'a>> {
        Ok(any_searcher(self.first_attempt(task)?))
    }

    fn write(&self, out: &mut Writer<'_>) -> Result<()> {
        self.write_fields(out)
    }
}
