//! The filter of each condition that was searched with of late. It follows changes, and so does what the index has
//! prepared for it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use warpnear_core::internal::{check_host_memory, try_collect, try_extend, try_reserve};
use warpnear_index::{Filter, Filters};

use crate::catalog::Catalog;
use crate::{Condition, Error, Result, Where};

/// Filters may take this much, and this much more for each row: enough for a few ways of dividing all rows.
const LEAST_BUDGET: usize = 16 << 20;
const BUDGET_PER_ROW: usize = 128;

/// What a filter takes, with the index's marks: for itself, and for each id until bitmaps are smaller.
const FILTER_BYTES: usize = 512;
const BYTES_PER_ID: usize = 48;
const ROWS_PER_LISTED_ID: usize = 16;

/// Testing a changed row takes as long as collecting this many that pass.
const IDS_PER_TEST: usize = 4;
const FEW_CHANGES: usize = 64;

#[derive(Default)]
pub(crate) struct FilterCache(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    filters: HashTable<KeptFilter>,
    bytes: usize,
    searches: u64,
}

struct KeptFilter {
    condition: Condition,
    filter: Filter,
    /// Of the catalog.
    version: u64,
    last_search: u64,
    bytes: usize,
}

impl FilterCache {
    /// The filter of each of this many queries.
    pub fn filters(&self, catalog: &Catalog, conditions: Where<'_>, queries: usize) -> Result<Filters> {
        let (distinct, choices) = distinct(conditions, queries)?;
        let (mut filters, mut stale) = (Vec::new(), Vec::new());
        try_reserve(&mut filters, distinct.len())?;
        {
            let Kept { filters: kept, searches, .. } = &mut *self.lock();
            *searches += 1;
            for (place, &condition) in distinct.iter().enumerate() {
                let known = kept.find_mut(condition.fingerprint(), |kept| kept.condition == *condition);
                let version = known.as_ref().map(|known| known.version);
                filters.push(known.map_or_else(Filter::all, |known| {
                    known.last_search = *searches;
                    known.filter.clone()
                }));
                if version != Some(catalog.version()) && !condition.is_always() {
                    try_extend(&mut stale, [(place, version)])?;
                }
            }
        }
        for &(place, version) in &stale {
            filters[place] = renewed(catalog, distinct[place], &filters[place], version)?;
        }
        if !stale.is_empty() {
            check_host_memory(stale.len() * FILTER_BYTES)?;
            let mut kept = self.lock();
            stale.iter().for_each(|&(place, _)| kept.keep(catalog, distinct[place], &filters[place]));
        }
        Filters::chosen(filters, choices)
    }

    fn lock(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The distinct conditions, and each query's place among them.
fn distinct(
    Where { conditions, is_for_each }: Where<'_>,
    queries: usize,
) -> Result<(Vec<&Condition>, Vec<u32>)> {
    if is_for_each && conditions.len() != queries {
        return Err(Error::InvalidInput(format!(
            "there are {} conditions for {queries} queries; supply one for each, or one for all",
            conditions.len()
        )));
    }
    let (mut places, mut distinct, mut choices) =
        (HashTable::<u32>::new(), Vec::<&Condition>::new(), Vec::new());
    try_reserve(&mut choices, queries.max(1))?;
    for condition in conditions {
        let is_same = |&place: &u32| distinct[place as usize] == condition;
        let entry =
            places.entry(condition.fingerprint(), is_same, |&place| distinct[place as usize].fingerprint());
        let place = *entry.or_insert(distinct.len() as u32).get();
        if place as usize == distinct.len() {
            condition.check()?;
            try_extend(&mut distinct, [condition])?;
        }
        choices.push(place);
    }
    choices.resize(queries, 0);
    Ok((distinct, choices))
}

/// The filter of a condition, given the `older` one of some version. Every slot in which they differ has changed in the
/// index too, so the new one takes over the index's marks.
fn renewed(catalog: &Catalog, condition: &Condition, older: &Filter, version: Option<u64>) -> Result<Filter> {
    let are_few = |changed: &&[u32]| changed.len() <= FEW_CHANGES + older.named() / IDS_PER_TEST;
    let Some(changed) = version.and_then(|version| catalog.changed_since(version)).filter(are_few) else {
        return Ok(Filter::allow(catalog.passing(condition).iter().map(i64::from))?.succeeding(older));
    };
    let now = |slot: i64| (slot, catalog.record(slot).is_some_and(|record| condition.passes(record)));
    let all = changed.iter().map(|&slot| now(slot.into()));
    match try_collect(all.filter(|&(slot, passes)| older.allows(slot) != passes))? {
        differences if differences.is_empty() => Ok(older.clone()),
        differences => Ok(older.amended(&differences)?.succeeding(older)),
    }
}

impl Kept {
    fn keep(&mut self, catalog: &Catalog, condition: &Condition, filter: &Filter) {
        let listed = filter.named().min(catalog.len() / ROWS_PER_LISTED_ID);
        let new = KeptFilter {
            condition: condition.clone(),
            filter: filter.clone(),
            version: catalog.version(),
            last_search: self.searches,
            bytes: FILTER_BYTES + BYTES_PER_ID * listed + condition.bytes(),
        };
        self.bytes += new.bytes;
        let is_same = |kept: &KeptFilter| kept.condition == *condition;
        match self.filters.entry(condition.fingerprint(), is_same, |kept| kept.condition.fingerprint()) {
            Entry::Occupied(mut old) => self.bytes -= std::mem::replace(old.get_mut(), new).bytes,
            Entry::Vacant(room) => _ = room.insert(new),
        }
        if self.bytes > LEAST_BUDGET + BUDGET_PER_ROW * catalog.len() {
            self.forget_older_half();
        }
    }

    fn forget_older_half(&mut self) {
        let age = |kept: &KeptFilter| (kept.last_search, kept.condition.fingerprint());
        let mut ages = Vec::from_iter(self.filters.iter().map(age));
        let middle = *ages.select_nth_unstable(self.filters.len() / 2).1;
        self.filters.retain(|kept| age(kept) > middle);
        self.bytes = self.filters.iter().map(|kept| kept.bytes).sum();
    }
}
