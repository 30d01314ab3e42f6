//! Each row's record, by its key and by its *slot*, which is its id in the index.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;
use roaring::RoaringBitmap;
use warpnear_core::internal::{check_host_memory, try_reserve};

use crate::postings::Postings;
use crate::{Condition, Device, Error, Key, Record, Result};

/// How many changes are remembered.
const MOST_CHANGES: usize = 4096;

/// The postings of new attributes take at most this many times the attributes' own bytes.
const POSTING_FACTOR: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    /// The last is never vacant.
    records: Vec<Option<Record>>,
    vacant: RoaringBitmap,
    slots: HashTable<u32>,
    hasher: RandomState,
    pub postings: Postings,
    /// The slots of the latest changes, and how many came before those.
    changed: Vec<u32>,
    forgotten: u64,
}

fn key_at(records: &[Option<Record>], slot: u32) -> &Key {
    &records[slot as usize].as_ref().expect("a key's slot has its record").key
}

impl Catalog {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn duplicate(&self) -> Result<Self> {
        let attributes: usize = self.records.iter().flatten().map(Record::attribute_bytes).sum();
        check_host_memory(2 * size_of_val(&self.records[..]) + POSTING_FACTOR * attributes)
            .map(|()| self.clone())
    }

    /// By slot.
    pub fn records(&self) -> &[Option<Record>] {
        &self.records
    }

    /// None for an id that is no row's, such as −1.
    pub fn record(&self, slot: i64) -> Option<&Record> {
        self.records.get(usize::try_from(slot).ok()?)?.as_ref()
    }

    pub fn slot_of(&self, key: &Key) -> Option<u32> {
        self.slots.find(self.hasher.hash_one(key), |&slot| key_at(&self.records, slot) == key).copied()
    }

    /// A key of the type that all have.
    pub fn last_key(&self) -> Option<&Key> {
        self.records.last()?.as_ref().map(Record::key)
    }

    /// Refuses keys that are not all of one type with its own.
    pub fn check_keys<'a>(&'a self, mut keys: impl Iterator<Item = &'a Key>) -> Result<()> {
        let Some(usual) = self.last_key().or_else(|| keys.next()).map(Key::type_name) else { return Ok(()) };
        let Some(key) = keys.find(|key| key.type_name() != usual) else { return Ok(()) };
        let shown = key.as_str().map_or_else(|| key.to_string(), |text| format!("{text:?}"));
        Err(Error::InvalidInput(format!(
            "the key {shown} is of type {}, but the other keys are of type {usual}; convert it",
            key.type_name()
        )))
    }

    /// The slots that new keys are to take, ascending.
    pub fn free_slots(&self) -> impl Iterator<Item = u32> {
        self.vacant.iter().chain(self.records.len() as u32..=u32::MAX)
    }

    /// Makes room for these records, of which this many have `new` keys, so that putting them in cannot fail.
    pub fn reserve<'a>(&mut self, new: usize, records: impl Iterator<Item = &'a Record>) -> Result<()> {
        let Self { records: own, slots, hasher, vacant, .. } = self;
        try_reserve(own, new.saturating_sub(vacant.len() as usize))?;
        let lack = |_| Error::out_of_memory(&Device::cpu(), new.saturating_mul(size_of::<u32>()));
        slots.try_reserve(new, |&slot| hasher.hash_one(key_at(own, slot))).map_err(lack)?;
        check_host_memory(POSTING_FACTOR * records.map(Record::attribute_bytes).sum::<usize>())
    }

    /// The slot is the key's own, or else a free one.
    pub fn put(&mut self, slot: u32, mut record: Record) {
        let Self { records, slots, hasher, vacant, postings, .. } = self;
        if slot as usize >= records.len() {
            vacant.insert_range(records.len() as u32..slot);
            records.resize_with(slot as usize + 1, || None);
        }
        match &records[slot as usize] {
            Some(old) => postings.remove(slot, old),
            None => {
                vacant.remove(slot);
                slots.insert_unique(hasher.hash_one(&record.key), slot, |&slot| {
                    hasher.hash_one(key_at(records, slot))
                });
            }
        }
        postings.insert(slot, &mut record);
        records[slot as usize] = Some(record);
        self.note(slot);
    }

    /// Removes the record in this slot.
    pub fn vacate(&mut self, slot: u32) {
        let record = self.records[slot as usize].take().expect("the slot has a record");
        let entry = self.slots.find_entry(self.hasher.hash_one(&record.key), |&held| held == slot);
        entry.expect("its key has the slot").remove();
        self.postings.remove(slot, &record);
        self.vacant.insert(slot);
        while self.records.pop_if(|last| last.is_none()).is_some() {
            self.vacant.remove(self.records.len() as u32);
        }
        self.note(slot);
    }

    /// The slots of the rows that pass.
    pub fn passing(&self, condition: &Condition) -> RoaringBitmap {
        self.postings.passing(condition, &|| {
            let mut all = RoaringBitmap::new();
            all.insert_range(0..self.records.len() as u32);
            all - &self.vacant
        })
    }

    /// How many changes it has had.
    pub fn version(&self) -> u64 {
        self.forgotten + self.changed.len() as u64
    }

    /// The slots that have changed since a version, unless that is too long ago.
    pub fn changed_since(&self, version: u64) -> Option<&[u32]> {
        self.changed.get(version.checked_sub(self.forgotten)? as usize..)
    }

    fn note(&mut self, slot: u32) {
        if self.changed.len() == MOST_CHANGES {
            self.forgotten += self.changed.drain(..MOST_CHANGES / 2).len() as u64;
        }
        self.changed.push(slot);
    }
}
