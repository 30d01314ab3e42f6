//! Checking, on a sample, that the vectors which a search is refined with are the index's own rows.

use std::sync::OnceLock;

use warpnear_core::internal::{Buffer, cached};
use warpnear_index::internal::Comparison;
use warpnear_kernels::ivf::change::Move;
use warpnear_quant::internal::Batch;
use warpnear_search::Filter;
use warpnear_search::internal::Picked;
use warpnear_search::internal::cpu::simd;
use warpnear_store::internal::{Fields, Writer, damaged};
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{ElementType, Error, Result, Vectors};

use crate::ids::{locate, place, places_of};
use crate::{IdStorage, Index};

/// How many rows from all over the index are checked, and how many recent ones.
const SPREAD_ROWS: usize = 64;
const RECENT_ROWS: usize = 32;

/// Of vectors that have passed, later searches read only this many rows again.
const RECHECKED_ROWS: usize = 8;

/// A range that has followed the rows leaves the few that it once clamped unlike their originals: up to one in this many.
const CLAMPED: usize = 6;

/// The places of some of the latest rows that came with ids, the latest first. Those may have replaced others, and
/// a random sample would miss a few replacements.
#[derive(Clone, Default)]
pub(crate) struct RecentRows(Vec<i64>);

impl RecentRows {
    /// Notes the last rows of some of the lists that have grown.
    pub fn add(&mut self, before: &[u32], after: &[u32]) {
        let grown = before.iter().zip(after).enumerate().filter(|(_, (before, after))| after > before);
        let last_rows = grown.map(|(list, (_, &length))| place(list, length as usize - 1));
        self.0.splice(0..0, last_rows.take(RECENT_ROWS / 4));
        self.0.truncate(RECENT_ROWS);
    }

    /// Follows the rows through a removal, whose moves ascend.
    pub fn follow(&mut self, moves: &[Move], lengths: &[u32]) {
        self.0.retain_mut(|noted| {
            let (list, offset) = locate(*noted);
            match moves.binary_search_by_key(noted, |step| place(step.list as usize, step.from as usize)) {
                Ok(step) => *noted = place(list, moves[step].to as usize),
                Err(_) => return offset < lengths[list] as usize,
            }
            true
        });
    }

    pub fn write(&self, out: &mut Writer<'_>) -> Result<()> {
        out.array("recent", &self.0)
    }

    pub fn read(fields: &Fields<'_>, lengths: &[u32]) -> Result<Self> {
        let places =
            fields.find("recent").map(|_| fields.array::<i64>("recent")).transpose()?.unwrap_or_default();
        let is_row =
            |&noted: &i64| lengths.get(locate(noted).0).is_some_and(|&rows| locate(noted).1 < rows as usize);
        if places.len() > RECENT_ROWS || !places.iter().all(is_row) {
            return Err(damaged("`recent` names rows that it does not have"));
        }
        Ok(Self(places.into_owned()))
    }
}

/// The rows that originals are checked against: the recent ones, and then the others.
pub(crate) struct Witnesses {
    places: Vec<i64>,
    ids: Vec<i64>,
    recent: usize,
    passed: OnceLock<Glimpse>,
}

/// Enough of some originals to know them again.
#[derive(PartialEq)]
struct Glimpse {
    address: usize,
    rows: usize,
    bytes: Vec<u8>,
}

impl Witnesses {
    fn new(index: &Index) -> Result<Self> {
        let (count, recent) = (index.len().min(SPREAD_ROWS), &index.history.recent.0);
        let spread = places_of(index.lists.lengths(), (0..count).map(|pick| pick * index.len() / count));
        let places = Vec::from_iter(recent.iter().copied().chain(spread));
        Ok(Self { ids: index.ids_at(&places)?, places, recent: recent.len(), passed: OnceLock::new() })
    }
}

impl Index {
    /// Refuses vectors that are not the rows which the index has under their row numbers.
    pub(crate) fn compare_originals(&self, originals: Vectors<'_>) -> Result<()> {
        if self.id_storage() == IdStorage::None {
            return Err(Error::InvalidInput(
                "this index keeps no ids to find the original vectors by; choose another id storage".into(),
            ));
        }
        let witnesses = cached(&self.cache.witnesses, || Witnesses::new(self))?;
        // An id that names no original is an error only if a search comes upon it.
        let named =
            (0..witnesses.ids.len()).filter(|&row| (witnesses.ids[row] as u64) < originals.rows() as u64);
        let (places, ids): (Vec<i64>, Vec<i64>) =
            named.clone().map(|row| (witnesses.places[row], witnesses.ids[row])).unzip();
        if ids.is_empty() {
            return Ok(());
        }
        let few = Vec::from_iter(ids.iter().copied().step_by(ids.len().div_ceil(RECHECKED_ROWS)));
        let (address, bytes) =
            (originals.bytes().as_ptr().addr(), Picked::new(originals, &few)?.bytes().to_vec()?);
        let glimpse = Glimpse { address, rows: originals.rows(), bytes };
        if witnesses.passed.get() != Some(&glimpse) {
            let holder = self.true_rows().unwrap_or(self);
            holder.compare(originals, &places, &ids, named.filter(|&row| row < witnesses.recent).count())?;
            witnesses.passed.get_or_init(|| glimpse);
        }
        Ok(())
    }

    /// The recent rows, in an index that has taken them in anew. Those that it decoded may have been clamped.
    pub(crate) fn recent_in(&self, renewed: &Self) -> Result<RecentRows> {
        if self.true_rows().is_none() || self.history.recent.0.is_empty() {
            return Ok(RecentRows::default());
        }
        let mut places = renewed.mark(&Filter::allow(self.ids_at(&self.history.recent.0)?)?)?.places()?;
        places.truncate(RECENT_ROWS);
        Ok(RecentRows(places))
    }

    /// The first rows are `recent` ones.
    fn compare(&self, originals: Vectors<'_>, places: &[i64], ids: &[i64], recent: usize) -> Result<()> {
        let (model, picked) = (&self.model, Picked::new(originals, ids)?);
        let (mut staging, mut rotated) = (Staging::default(), None);
        let rows = model.rotate(picked.vectors().on(&model.device, &mut staging)?, &mut rotated)?;
        let lists =
            Buffer::from_vec(&model.device, places.iter().map(|&place| locate(place).0 as u32).collect())?;
        let (batch, whole) =
            (model.batch(rows, &lists), Batch::new(rows).normalized(self.metric().normalizes()));
        let (given, whole) = (batch.to_host()?, whole.to_host()?);
        let reencoded =
            model.coder().map(|coder| coder.decode(coder.encode(batch)?.view())?.to_vec()).transpose()?;
        let level = model.coder().and_then(|coder| coder.level_diagonal());
        let comparison = Comparison {
            ids,
            stored: &self.codec_rows_at(places)?,
            given: &given,
            reencoded: reencoded.as_ref().unwrap_or(&given),
            lengths: &Vec::from_iter(whole.chunks(model.dim()).map(|row| simd::squared_norm(row).sqrt())),
            elements: [originals.element_type(), self.element_type().unwrap_or(ElementType::F32)],
            // A row that was encoded again, for a new range, is rounded twice.
            slack: level.unwrap_or(0.0),
        };
        let misfits = comparison.misfits();
        let may_be_clamped = level.is_some() && misfits.first().is_some_and(|&row| row >= recent);
        if may_be_clamped && misfits.len() * CLAMPED <= ids.len() {
            return Ok(());
        }
        comparison.refuse(&misfits)
    }
}
