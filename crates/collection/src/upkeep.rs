//! Changing the index without holding up searches: in place if that is brief, and otherwise beside it.

use warpnear_cagra::internal::STALE;
use warpnear_core::internal::{briefly, check_interrupt, warn};
use warpnear_index::internal::{Repeats, RowStore};
use warpnear_index::{Filter, Index};
use warpnear_tensor::ElementType;
use warpnear_tensor::internal::finished;

use crate::layout::{Demand, Layout};
use crate::{CollectionParams, Device, Error, Result, Vectors};

/// An index is built again once it hides one row for this many, or has grown this many times. Both are sooner than it
/// would do so itself.
const ROWS_PER_REMOVED: usize = 7;
const GROWTH: usize = 3;

/// On a CPU, more new rows than this, and than one in `BULK`, are added to a copy, which then costs less than they do.
const FEW_ROWS: usize = 256;
const BULK: usize = 128;

/// Rows go from one index to the next in pieces of about this many bytes.
const PIECE_BYTES: usize = 64 << 20;

/// An index whose ids are slots.
pub(crate) struct KeptIndex {
    pub index: Box<dyn Index>,
    pub layout: Layout,
    pub element: ElementType,
    pub wear: Wear,
}

/// The rows that an index was built of, and how many have come and gone since.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wear {
    pub built: usize,
    pub added: usize,
    pub removed: usize,
}

/// What one call does to the index.
#[derive(Clone, Copy, Default)]
pub(crate) struct Edit<'a> {
    /// Finite rows, and their distinct slots.
    pub new: Option<(Vectors<'a>, &'a [i64])>,
    /// The slots whose rows go. If there are new rows, they take all of those.
    pub gone: &'a [i64],
}

impl Edit<'_> {
    fn added(self) -> usize {
        self.new.map_or(0, |(rows, _)| rows.rows())
    }
}

impl KeptIndex {
    pub fn empty(device: &Device, dim: usize, params: &CollectionParams) -> Result<Self> {
        let element = if params.metric.reads_bits() { ElementType::U8 } else { ElementType::F32 };
        let index = Layout::Flat.build(device, Layout::Flat.store(device, dim, element)?, params)?;
        Ok(Self { index, layout: Layout::Flat, element, wear: Wear::default() })
    }

    /// Rows keep their type for as long as all have one. `f32` holds every type.
    fn demand<'a>(&'a self, params: &'a CollectionParams, edit: Edit<'_>) -> Demand<'a> {
        let staying = self.index.len() - edit.gone.len();
        let element = match edit.new.map_or(self.element, |(rows, _)| rows.element_type()) {
            offered if offered == self.element || staying == 0 => offered,
            _ => ElementType::F32,
        };
        Demand {
            device: self.index.device(),
            params,
            dim: self.index.dim(),
            element,
            rows: staying + edit.added(),
        }
    }

    /// The index with the edit made, if that is not to be done in place.
    pub fn successor(&self, params: &CollectionParams, edit: Edit<'_>) -> Result<Option<Self>> {
        let demand = self.demand(params, edit);
        let layout = self.layout_for(demand)?;
        if demand.element != self.element || layout != self.layout && !demand.is_met_by(self.layout) {
            return self.built(demand, layout, edit).map(Some);
        }
        let (added, rows) = (edit.added(), self.index.len());
        let is_bulk =
            self.index.device().is_cpu() && self.layout != Layout::Flat && added > FEW_ROWS.max(rows / BULK);
        match (self.is_worn_by(edit), is_bulk) {
            (true, _) => unless_out_of_memory(self.built(demand, layout, edit)),
            (_, true) => self.changed_copy(edit),
            _ => Ok(None),
        }
    }

    /// A new index of the same rows.
    pub fn rebuilt(&self, params: &CollectionParams) -> Result<Self> {
        let demand = self.demand(params, Edit::default());
        self.built(demand, self.layout_for(demand)?, Edit::default())
    }

    /// One that came from another device may be past its memory limit, and must still be able to shrink.
    fn layout_for(&self, demand: Demand<'_>) -> Result<Layout> {
        let grows = demand.rows > self.index.len() || demand.element != self.element;
        demand.choose().or_else(|error| if grows { Err(error) } else { Ok(self.layout) })
    }

    fn is_worn_by(&self, edit: Edit<'_>) -> bool {
        let (Wear { built, added, removed }, before) = (self.wear.after(edit), self.index.len());
        let rows = before + edit.added() - edit.gone.len();
        match self.layout {
            Layout::Lists(_) => added + removed > built / 2,
            _ if removed > rows / ROWS_PER_REMOVED => true,
            Layout::Flat => false,
            _ => rows > GROWTH * built || edit.added() > before / 2,
        }
    }

    fn built(&self, demand: Demand<'_>, layout: Layout, edit: Edit<'_>) -> Result<Self> {
        let Demand { device, params, dim, element, rows } = demand;
        let build = || {
            let (mut store, locator) = (layout.store(device, dim, element)?, self.index.locator());
            store.reserve(rows)?;
            let (stays, mut slots) = (Filter::deny(edit.gone)?, self.index.ids()?);
            slots.retain(|&slot| stays.allows(slot));
            let piece = (PIECE_BYTES.min(device.scratch_budget()) / (dim * size_of::<f32>())).max(1);
            for places in locator.places_of_ids(&slots)?.chunks(piece) {
                check_interrupt()?;
                append(&mut store, locator.rows_at(places)?.vectors(), &locator.ids_or_none_at(places)?)?;
            }
            edit.new.map_or(Ok(()), |(rows, slots)| append(&mut store, rows, slots))?;
            layout.build(device, store, params)
        };
        let wear = Wear { built: rows, ..Wear::default() };
        Self { index: finished(device, build())?, layout, element, wear }.readied()
    }

    pub fn duplicate(&self) -> Result<Self> {
        Self { index: self.index.to_device(self.index.device())?, ..*self }.readied()
    }

    /// A copy with the edit made, unless there is no memory for one.
    pub fn changed_copy(&self, edit: Edit<'_>) -> Result<Option<Self>> {
        unless_out_of_memory(self.index.to_device(self.index.device()).and_then(|index| {
            let mut copy = Self { index, ..*self };
            copy.apply(edit)?;
            if copy.owes_measure() {
                copy.index.calibration_mut().expect("it owes").expire();
            }
            copy.readied()
        }))
    }

    /// Does now what the first search and the first change would otherwise do.
    fn readied(self) -> Result<Self> {
        self.ready().map(|()| self)
    }

    pub fn ready(&self) -> Result<()> {
        self.index.affordable_efforts()?;
        self.index.contains(0).map(drop)
    }

    /// Makes the edit in place, unless that would take a pass over all rows. Returns whether it did.
    pub fn apply_briefly(&mut self, edit: Edit<'_>) -> Result<bool> {
        briefly(|| self.apply(edit)).map(|done| done.is_some())
    }

    /// Searches go by a graph's old curves until new ones are measured beside them.
    pub fn apply(&mut self, edit: Edit<'_>) -> Result<()> {
        let is_worn = self.is_worn_by(edit);
        let before = self.index.calibration_mut().filter(|calibration| calibration.is_measured()).cloned();
        match edit.new {
            Some((rows, slots)) if edit.gone.is_empty() => _ = self.index.add_with_ids(rows, slots.into())?,
            Some((rows, slots)) => _ = self.index.upsert(rows, slots.into())?,
            None => _ = self.index.remove(edit.gone.into())?,
        }
        if let Some((now, before)) = self.index.calibration_mut().filter(|now| !now.is_measured()).zip(before)
        {
            *now = before;
            now.changed_rows += edit.added() + edit.gone.len();
        }
        // Only a lack of memory leaves a worn index in place, and then it is not to try again at each change.
        self.wear =
            if is_worn { Wear { built: self.index.len(), ..Wear::default() } } else { self.wear.after(edit) };
        Ok(())
    }

    /// Whether the curves that [`apply`](Self::apply) has kept are too old.
    pub fn owes_measure(&self) -> bool {
        let is_graph = matches!(self.layout, Layout::Graph | Layout::GraphOfHostRows);
        is_graph
            && self.index.calibration().is_some_and(|curves| curves.changed_rows > self.index.len() / STALE)
    }
}

impl Wear {
    fn after(self, edit: Edit<'_>) -> Self {
        Self { added: self.added + edit.added(), removed: self.removed + edit.gone.len(), ..self }
    }
}

fn append(store: &mut RowStore, rows: Vectors<'_>, slots: &[i64]) -> Result<()> {
    let change = store.stage(rows, slots.into(), Repeats::Kept)?;
    store.apply(&change, |_, _| Ok(()))
}

/// An index that fills its device must still take changes.
fn unless_out_of_memory(successor: Result<KeptIndex>) -> Result<Option<KeptIndex>> {
    match successor {
        Err(error @ Error::OutOfMemory { .. }) => {
            warn(&format!("the collection changes its index in place, which searches wait for: {error}"));
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
