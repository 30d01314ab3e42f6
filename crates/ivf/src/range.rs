//! Keeping a scalar codec's range fit for the rows that arrive.
//!
//! An append counts the rows that it loses to clamping, at no cost. Only when those add up does the index look at
//! samples of its rows, and perhaps encode them all again.

use warpnear_core::internal::try_collect;
use warpnear_quant::internal::{Batch, Coder, Population, Refit, scattered};
use warpnear_search::internal::Picked;
use warpnear_search::internal::cpu::simd;
use warpnear_store::internal::{Fields, Writer};
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Error, Result};

use crate::Index;
use crate::add::{Offer, chosen_lists};
use crate::ids::places_of;
use crate::model::{Encoding, Model};
use crate::originals::RecentRows;

/// Losses are judged over about this many of the latest rows.
const WINDOW: usize = 1024;

/// A range is reviewed when it loses more than one of those rows in this many.
const NOTICEABLE: f64 = 32.0;

/// More than one row in this many are no outliers.
const MANY: f64 = 8.0;

/// Rows that no range suits together with the stored ones may still blur those if they are one in this many of all.
const PREVAILING: f64 = 4.0;

/// The most rows of each sample. A range from fewer rows is also reviewed each time the rows double.
const SAMPLE: usize = 8192;

/// How well the range has fitted the latest rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct RangeFit {
    /// How many rows the index chose its range for; none if the range was given, and so has to stay.
    fitted_rows: Option<usize>,
    window_rows: usize,
    window_lost: f64,
}

impl RangeFit {
    pub fn trained_on(rows: usize) -> Self {
        Self { fitted_rows: Some(rows.max(1)), ..Self::default() }
    }

    pub fn write(self, out: &mut Writer<'_>) -> Result<()> {
        out.number("fitted_rows", self.fitted_rows.unwrap_or(0))?;
        out.number("window_rows", self.window_rows)?;
        out.array("window_lost", &[self.window_lost])
    }

    /// A file of version 1 counts as trained on its `rows`.
    pub fn read(fields: &Fields<'_>, rows: usize) -> Result<Self> {
        if fields.find("fitted_rows").is_none() {
            return Ok(Self::trained_on(rows));
        }
        Ok(Self {
            fitted_rows: Some(fields.number("fitted_rows")?).filter(|&rows| rows > 0),
            window_rows: fields.number("window_rows")?.min(WINDOW),
            window_lost: fields.matrix("window_lost", [1, 1])?[0],
        })
    }

    /// Adds to the window, and returns it. Once it is full, a new one starts.
    fn count(&mut self, rows: usize, lost: f64) -> Window {
        let window = Window { rows: (self.window_rows + rows) as f64, lost: self.window_lost + lost };
        let is_full = self.window_rows + rows >= WINDOW;
        (self.window_rows, self.window_lost) =
            if is_full { (0, 0.0) } else { (self.window_rows + rows, window.lost) };
        window
    }
}

#[derive(Clone, Copy)]
struct Window {
    rows: f64,
    lost: f64,
}

impl Window {
    /// Whether over one row in `rarity` was lost, of at least as many rows as `least`.
    fn has_lost(self, rarity: f64, least: f64) -> bool {
        self.lost * rarity > self.rows.max(least)
    }
}

impl Index {
    /// Whether the index can take in the decoded rows of one that has another range.
    pub(crate) fn has_own_range(&self) -> bool {
        let has_range = self.model.coder().and_then(Coder::level_diagonal).is_some();
        has_range && self.history.range_fit.fitted_rows.is_some() && !self.model.changes_input()
    }

    /// Called when the offer has added `rows` to lists of these `lengths`, and has `lost` some. Returns the coder that
    /// should take the place of the index's own, if any.
    pub(crate) fn review_range(
        &mut self,
        offer: Offer<'_>,
        lengths: &[u32],
        rows: usize,
        lost: f64,
    ) -> Result<Option<Coder>> {
        let has_range = |coder: &&Coder| rows > 0 && coder.level_diagonal().is_some() && !self.is_untrained();
        let Some(coder) = self.model.coder().filter(has_range) else {
            return Ok(None);
        };
        let (window, total) = (self.history.range_fit.count(rows, lost), self.len);
        let Some(fitted_rows) = self.history.range_fit.fitted_rows else {
            return self.check_given_range(window).map(|()| None);
        };
        // A young index reacts sooner, and a steady loss is looked at again only once it has grown by as much.
        let least = total.max(fitted_rows).min(WINDOW) as f64;
        let steps = |lost: f64| (lost * NOTICEABLE / least) as usize;
        let is_strained =
            window.has_lost(NOTICEABLE, least) && steps(window.lost) > steps(window.lost - lost);
        if !is_strained && (fitted_rows > SAMPLE || total < 2 * fitted_rows) {
            return Ok(None);
        }
        let (stored, offered) = (self.sample_stored(lengths, total - rows)?, self.sample_offered(offer)?);
        let refit = Refit {
            coder,
            metric: self.metric(),
            stored: Population { sample: &stored, rows: total - rows },
            offered: Population { sample: &offered, rows },
        };
        let (lost_share, mut candidate) = (refit.lost_share()?, refit.candidate(false)?);
        let remaining = window.lost * candidate.lost_share / lost_share.max(f64::MIN_POSITIVE);
        let are_many = Window { lost: remaining, ..window }.has_lost(MANY, least);
        if are_many {
            candidate = refit.candidate(true)?;
        }
        self.history.range_fit.fitted_rows = Some(total.max(fitted_rows));
        if !(candidate.is_finer || is_strained && 2.0 * candidate.lost_share < lost_share) {
            return Ok(None);
        }
        if candidate.blurs_offered || candidate.blurs_stored && window.lost * PREVAILING < total as f64 {
            let are_lost = window.has_lost(MANY, WINDOW as f64) || window.has_lost(PREVAILING, NOTICEABLE);
            // Originals make up for poor codes.
            let is_refused = are_lost && self.originals.is_none();
            let cause = "no range is both that wide and fine enough to tell rows apart";
            return if is_refused { Err(self.misfit(window, cause)) } else { Ok(None) };
        }
        self.history.range_fit = RangeFit::trained_on(total);
        Coder::from_parameters(self.device(), coder.codec(), coder.dim(), &candidate.parameters).map(Some)
    }

    /// Counts the losses of an index whose codes were taken in as they are.
    pub(crate) fn count_merged_losses(&mut self, other: &Self) -> Result<()> {
        let RangeFit { window_rows, window_lost, .. } = other.history.range_fit;
        let window = self.history.range_fit.count(window_rows, window_lost);
        if window_lost > 0.0 && self.originals.is_none() && window.has_lost(MANY, WINDOW as f64) {
            return Err(self.misfit(window, "they were clamped before the merge"));
        }
        Ok(())
    }

    fn check_given_range(&self, window: Window) -> Result<()> {
        if self.originals.is_none() && window.has_lost(MANY, NOTICEABLE.max(self.len.min(WINDOW) as f64)) {
            return Err(self
                .misfit(window, "the range came from the caller or a Faiss file, so it cannot follow them"));
        }
        Ok(())
    }

    fn misfit(&self, window: Window, cause: &str) -> Error {
        Error::InvalidInput(format!(
            "about {:.0} of the latest {} rows are far outside the range of this index's {}, and {cause}; \
             build an index on rows like both the old and the new, or use a codec without a range, such as bf16",
            window.lost,
            window.rows,
            self.codec()
        ))
    }

    fn sample_rows(&self) -> usize {
        (self.device().scratch_budget() / 4 / (self.dim() * size_of::<f32>())).clamp(WINDOW / 2, SAMPLE)
    }

    /// Some of the `rows` in lists of these lengths, decoded but without their centroids.
    fn sample_stored(&self, lengths: &[u32], rows: usize) -> Result<Vec<f32>> {
        let mut picks = Vec::from_iter(scattered(rows, 0).take(self.sample_rows()).enumerate());
        picks.sort_unstable_by_key(|&(_, row)| row);
        let mut places = vec![0; picks.len()];
        for (place, &(turn, _)) in places_of(lengths, picks.iter().map(|&(_, row)| row as usize)).zip(&picks)
        {
            places[turn] = place;
        }
        self.codec_rows_at(&places)
    }

    /// Some of the finite rows of an offer, as the codec sees them.
    fn sample_offered(&self, offer: Offer<'_>) -> Result<Vec<f32>> {
        let picks = Vec::from_iter(scattered(offer.rows.rows(), 0).take(self.sample_rows()).map(i64::from));
        let (model, picked) = (&self.model, Picked::new(offer.rows, &picks)?);
        let (mut staging, mut rotated) = (Staging::default(), None);
        let rows = model.rotate(picked.vectors().on(&model.device, &mut staging)?, &mut rotated)?;
        let lists = match offer.lists {
            Some(lists) => chosen_lists(
                &model.device,
                rows,
                &Vec::from_iter(picks.iter().map(|&row| lists[row as usize])),
            )?,
            None => model.centroids.route(rows)?,
        };
        let values = model.batch(rows, &lists).to_host()?;
        try_collect(values.chunks(model.dim()).filter(|row| simd::is_finite(row)).flatten().copied())
    }

    /// A copy with the same rows in the same places, under another coder of the same codec.
    pub(crate) fn reencoded(&self, coder: Coder) -> Result<Self> {
        let encoding = Encoding::Coded { coder, residual: self.is_residual() };
        let mut copy = self.emptied(Model { encoding, ..self.model.to_device(self.device())? })?;
        // Some of those may have been clamped, which no longer shows.
        (copy.history.recent, copy.history.checkpoint) =
            (RecentRows::default(), self.history.checkpoint.restarted());
        copy.append_runs_of(self, &[], self.model.copied_row_bytes(), 0, |copy, run| {
            if let Some((kept, originals)) = self.originals.as_ref().zip(run.originals.as_ref()) {
                let (lists, decoded) = (run.lists.to_vec()?, kept.decode(&run.places, originals)?);
                let rows = decoded.as_ref().map_or(originals.vectors(), Into::into);
                return copy.append_batches(copy.offer_of(run, rows, Some(&lists)), false).map(drop);
            }
            let (Some(old), Some(new)) = (self.model.coder(), copy.model.coder()) else {
                unreachable!("both are coded")
            };
            let codes = new.encode(Batch::new(&old.decode(run.codes.bytes())?))?;
            copy.store_codes(codes.view().slice_columns(0..self.code_bytes())?.into(), run)
        })?;
        Ok(copy)
    }
}
