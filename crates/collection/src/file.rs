//! Saving and loading: the fields of the index, and the collection's own beside them.

use std::path::Path;

use warpnear_core::internal::check_interrupt;
use warpnear_store::internal::{Fields, Writer, damaged, read_file};
use warpnear_tensor::{ElementType, MAX_ROWS};

use crate::catalog::Catalog;
use crate::collection::State;
use crate::encoding::{Decoder, Encoder};
use crate::layout::Layout;
use crate::upkeep::{KeptIndex, Wear};
use crate::{Collection, CollectionParams, Device, Error, Record, Result};

/// Records are encoded this many at a time.
const PIECE: usize = 1024;

impl Collection {
    #[doc(hidden)]
    pub const KIND: &'static str = "collection";

    /// Writes all of it to one file, which any device can load. Changes wait meanwhile, and searches go on.
    ///
    /// The file is replaced in one step, so after a failure or a crash it is the old one or the new one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path.as_ref(), |_| Ok(()))
    }

    /// The same, with `more` fields of the caller's.
    #[doc(hidden)]
    pub fn save_with(
        &self,
        path: &Path,
        more: impl FnOnce(&mut Writer<'_>) -> Result<()> + Send,
    ) -> Result<()> {
        self.change(|state| {
            Writer::save(path, Self::KIND, |out| self.write(state, out).and_then(|()| more(out)))
        })
    }

    /// The bytes that [`save`](Self::save) writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.to_bytes_with(|_| Ok(()))
    }

    #[doc(hidden)]
    pub fn to_bytes_with(&self, more: impl FnOnce(&mut Writer<'_>) -> Result<()> + Send) -> Result<Vec<u8>> {
        self.change(|state| {
            Writer::to_bytes(Self::KIND, |out| self.write(state, out).and_then(|()| more(out)))
        })
    }

    /// Reads a saved collection onto `device`. A file that was cut short or changed is an error.
    pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Self> {
        read_file(path.as_ref(), |bytes| Self::from_bytes(device, bytes))
    }

    /// Like [`load`](Self::load), from a file's bytes.
    pub fn from_bytes(device: &Device, bytes: &[u8]) -> Result<Self> {
        let fields = Fields::read_kind(bytes, Self::KIND)?;
        let (layout, index) = Layout::read(device, &fields, "collection.index")?;
        let optional = |name| fields.find(name).map(|_| fields.number(name)).transpose();
        let params = CollectionParams {
            metric: index.metric(),
            recall: fields.matrix("collection.recall", [1, 1])?[0],
            memory_limit: optional("collection.memory_limit")?,
            seed: fields.matrix("collection.seed", [1, 1])?[0],
            most_flat_rows: optional("collection.flat_rows")?,
        };
        params.check()?;
        let element = fields.choice("element", ElementType::ALL.iter().map(|&element| (element, element)))?;
        let wear = fields.matrix::<u64>("collection.wear", [1, 3])?;
        let [built, added, removed] = [0, 1, 2].map(|place| wear[place].min(MAX_ROWS as u64) as usize);
        let catalog = read_catalog(Decoder(&fields.array("collection.records")?))?;
        let mut slots = index.ids()?;
        slots.sort_unstable();
        if !slots
            .into_iter()
            .eq((0..).zip(catalog.records()).filter(|(_, held)| held.is_some()).map(|(slot, _)| slot))
        {
            return Err(damaged("its keys are not those of its rows"));
        }
        let kept = KeptIndex { index, layout, element, wear: Wear { built, added, removed } };
        kept.ready()?;
        Ok(Self::of(params, State::new(catalog, kept)))
    }

    /// Whether a file's bytes claim to hold a collection.
    #[doc(hidden)]
    pub fn is_in(bytes: &[u8]) -> bool {
        Fields::claims_kind(bytes, Self::KIND)
    }

    fn write(&self, State { catalog, kept, .. }: &State, out: &mut Writer<'_>) -> Result<()> {
        let (CollectionParams { recall, memory_limit, seed, most_flat_rows, .. }, wear) =
            (self.params.clone(), kept.wear);
        out.text("collection.index", kept.layout)?;
        out.array("collection.recall", &[recall])?;
        out.array("collection.seed", &[seed])?;
        memory_limit.map_or(Ok(()), |limit| out.number("collection.memory_limit", limit))?;
        most_flat_rows.map_or(Ok(()), |rows| out.number("collection.flat_rows", rows))?;
        out.array("collection.wear", &[wear.built, wear.added, wear.removed].map(|rows| rows as u64))?;

        let names = Vec::from_iter(catalog.postings.names());
        let piece = |records: Option<&[Option<Record>]>| {
            let mut encoder = Encoder::default();
            check_interrupt()?;
            match records {
                Some(records) => {
                    records.iter().try_for_each(|record| encoder.slot(record.as_ref(), &names))?
                }
                None => encoder.names(&names)?,
            }
            Ok(encoder.0)
        };
        // They are encoded twice, as their length comes first and payloads may be most of the host's memory.
        let pieces = || [None].into_iter().chain(catalog.records().chunks(PIECE).map(Some)).map(piece);
        let length = pieces().map(|piece| piece.map(|bytes| bytes.len())).sum::<Result<_>>()?;
        out.pieces("collection.records", length, pieces())?;
        kept.index.write(out)
    }
}

fn read_catalog(mut decoder: Decoder<'_>) -> Result<Catalog> {
    let (names, mut catalog, mut slot) = (decoder.names()?, Catalog::default(), 0);
    while !decoder.0.is_empty() {
        Error::check_range("the number of keys", slot, 0..=MAX_ROWS - 1)?;
        if let Some(record) = decoder.slot(&names)? {
            record.check(slot)?;
            catalog.check_keys([record.key()].into_iter())?;
            if catalog.slot_of(record.key()).is_some() {
                return Err(damaged(format!("it has the key {} twice", record.key())));
            }
            catalog.reserve(1, [&record].into_iter())?;
            catalog.put(slot as u32, record);
        }
        slot += 1;
        if slot % PIECE == 0 {
            check_interrupt()?;
        }
    }
    Ok(catalog)
}
