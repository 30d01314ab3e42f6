//! The collection, and what it tells about itself.

use std::fmt;
use std::time::Duration;

use warpnear_core::internal::{check_host_memory, try_collect};
use warpnear_tensor::MAX_DIM;

use crate::catalog::Catalog;
use crate::filters::FilterCache;
use crate::lock::{Duplicate, Lock};
use crate::upkeep::KeptIndex;
use crate::{CollectionParams, Condition, Device, Error, Fact, Key, Metric, Result, StoredRow};

/// Rows with keys, attributes and payloads, on one device. Share it by `Arc`: every call takes `&self`.
///
/// It is a flat index while it is small, and then whichever suits its size, its device and its memory limit. Changes take
/// turns, and a call that fails changes nothing. The change that makes a rebuild due does that beside the old index, which
/// searches use meanwhile. A search sees all of a change or none of it.
pub struct Collection {
    pub(crate) device: Device,
    pub(crate) dim: usize,
    pub(crate) params: CollectionParams,
    pub(crate) state: Lock<State>,
}

/// The index has a row for each record, whose id is its slot.
pub(crate) struct State {
    pub catalog: Catalog,
    pub kept: KeptIndex,
    pub filters: FilterCache,
}

impl Duplicate for State {
    fn duplicate(&self) -> Result<Self> {
        Ok(Self::new(self.catalog.duplicate()?, self.kept.duplicate()?))
    }

    fn duplicating_time(&self) -> Duration {
        Duration::from_micros(self.catalog.len() as u64)
    }
}

impl State {
    pub fn new(catalog: Catalog, kept: KeptIndex) -> Self {
        Self { catalog, kept, filters: FilterCache::default() }
    }

    /// The row in each of these slots, which have records.
    pub fn rows_in(&self, slots: &[i64]) -> Result<impl Iterator<Item = StoredRow>> {
        let index = &self.kept.index;
        let (values, dim) = (index.reconstruct(slots.into())?.to_vec()?, index.dim());
        check_host_memory(size_of_val(&values[..]))?;
        Ok(slots.iter().enumerate().map(move |(row, &slot)| StoredRow {
            record: self.catalog.record(slot).expect("the slot has a record").clone(),
            vector: values[row * dim..][..dim].to_vec(),
        }))
    }
}

impl Collection {
    /// An empty one for vectors of `dim` dimensions. Rows keep their element type until another comes, and are then `f32`.
    pub fn new(device: &Device, dim: usize, params: &CollectionParams) -> Result<Self> {
        Error::check_range("the dimension", dim, 1..=MAX_DIM)?;
        params.check()?;
        Ok(Self::of(params.clone(), State::new(Catalog::default(), KeptIndex::empty(device, dim, params)?)))
    }

    pub(crate) fn of(params: CollectionParams, state: State) -> Self {
        let (device, dim) = (state.kept.index.device().clone(), state.kept.index.dim());
        Self { device, dim, params, state: Lock::new(state) }
    }

    /// Where its index lives. Keys, attributes and payloads are in host memory.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The length of each vector.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// How nearness is measured.
    pub fn metric(&self) -> Metric {
        self.params.metric
    }

    /// The share of the true neighbours that searches find on average.
    pub fn recall(&self) -> f64 {
        self.params.recall
    }

    /// The number of rows.
    pub fn len(&self) -> Result<usize> {
        Ok(self.state.read()?.catalog.len())
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    /// Whether a row has this key.
    pub fn contains(&self, key: impl Into<Key>) -> Result<bool> {
        Ok(self.state.read()?.catalog.slot_of(&key.into()).is_some())
    }

    /// The row with each of these keys, if there is one.
    pub fn get(&self, keys: impl IntoIterator<Item: Into<Key>>) -> Result<Vec<Option<StoredRow>>> {
        let keys: Vec<Key> = try_collect(keys.into_iter().map(Into::into))?;
        let state = self.state.read()?;
        state.catalog.check_keys(keys.iter())?;
        let slots = try_collect(keys.iter().map(|key| state.catalog.slot_of(key)))?;
        let held = try_collect(slots.iter().flatten().map(|&slot| i64::from(slot)))?;
        let mut rows = state.rows_in(&held)?;
        try_collect(slots.iter().map(|slot| slot.and_then(|_| rows.next())))
    }

    /// The keys of the rows that pass a condition, in no promised order.
    pub fn keys(&self, condition: &Condition) -> Result<Vec<Key>> {
        condition.check()?;
        let catalog = &self.state.read()?.catalog;
        let passing = catalog.passing(condition);
        try_collect(
            passing.iter().filter_map(|slot| catalog.record(slot.into())).map(|record| record.key.clone()),
        )
    }

    /// Whether a row has an attribute of this name.
    pub fn has_attribute(&self, name: &str) -> Result<bool> {
        Ok(self.state.read()?.catalog.postings.has(name))
    }

    /// The bytes that its index takes on its device, which is what a memory limit is of.
    pub fn memory_bytes(&self) -> Result<usize> {
        Ok(self.state.read()?.kept.index.memory_bytes())
    }

    /// What it holds and which index it has chosen, by name, as `warpnear info` prints it.
    pub fn facts(&self) -> Result<Vec<(&'static str, Fact)>> {
        let State { catalog, kept, .. } = &*self.state.read()?;
        let payloads = catalog.records().iter().flatten().filter_map(|record| record.payload());
        let mut facts = vec![
            ("kind", Fact::text(Self::KIND)),
            ("rows", Fact::count(catalog.len())),
            ("dim", Fact::count(self.dim)),
            ("metric", Fact::text(self.metric())),
            ("recall", Fact::Real(self.recall())),
            ("element", Fact::text(kept.element)),
            ("attributes", Fact::List(catalog.postings.names().map(Fact::text).collect())),
            ("payload_bytes", Fact::count(payloads.map(<[u8]>::len).sum())),
            ("index", Fact::text(kept.layout)),
            ("memory_bytes", Fact::count(kept.index.memory_bytes())),
        ];
        facts.extend(
            self.params.memory_limit.map(|limit| ("memory_limit", Fact::count(limit.min(i64::MAX as usize)))),
        );
        facts.extend(catalog.last_key().map(|key| ("keys", Fact::text(key.type_name()))));
        Ok(facts)
    }
}

impl fmt::Debug for Collection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut all = formatter.debug_struct("Collection");
        self.facts().iter().flatten().for_each(|(name, fact)| _ = all.field(name, &format_args!("{fact}")));
        all.field("device", &self.device).finish()
    }
}
