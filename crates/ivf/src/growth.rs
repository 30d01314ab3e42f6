//! Training again, as an index that chose its own lists grows or drifts.

use warpnear_core::internal::warn;
use warpnear_index::internal::FEW_ROWS;
use warpnear_tensor::{Error, Result, Vectors};

use crate::ids::locate;
use crate::index::Former;
use crate::originals::RecentRows;
use crate::range::RangeFit;
use crate::recall::Checkpoint;
use crate::train::{default_lists, train_model};
use crate::training::{Growth, Training};
use crate::{IdStorage, Index, IndexParams};

/// With fewer default lists than this, a centroid is little more than one row. Residuals are then larger than the rows.
const FEWEST_LISTS: usize = 11;

/// An index trains again once the average row's list is this many times as long as a fresh one's would be.
const CROWDING: f64 = 1.25;

/// The most that k-means leaves on data without crowds.
const USUAL_IMBALANCE: f64 = 1.5;

/// Each row that is added pays for training this many again, which bounds the cost of any way of growing.
const CREDIT: usize = 5;

/// On a card, even the smallest training takes as long as one of this many rows more. That is not asked of an index
/// that has grown `OUTGROWN` times.
const LAUNCH_ROWS: usize = 200_000;
const OUTGROWN: usize = 3;

/// Such a training moves the centroids only this often. That costs a search less than a smaller sample would.
const RENEWAL_ITERATIONS: usize = 4;
const LEAST_ROWS_PER_LIST: usize = 16;

/// New rows that are this many times the stored ones are trained on before they are appended, and so only once.
const PREVAILING: usize = 8;

fn squares(lengths: &[u32]) -> f64 {
    lengths.iter().map(|&length| f64::from(length).powi(2)).sum()
}

impl Index {
    fn growth(&self) -> Option<(Training, Growth)> {
        self.history
            .training
            .filter(|_| self.true_rows().is_some())
            .and_then(|training| Some((training, training.growth?)))
    }

    /// Whether it is still waiting for enough rows to train on. Its codes then mean nothing, and no search reads them.
    #[doc(hidden)]
    pub fn is_untrained(&self) -> bool {
        self.growth().is_some_and(|(_, growth)| growth.trained_rows == 0)
    }

    /// Stops the index from training again as it grows, so that its copies go on sharing their lists.
    #[doc(hidden)]
    pub fn keep_lists(&mut self) -> Result<()> {
        if self.is_untrained() {
            return Err(Error::InvalidInput(
                "the index has had too few rows to train on, so its lists cannot be kept; train it on more"
                    .into(),
            ));
        }
        self.history.training.iter_mut().for_each(|training| training.growth = None);
        Ok(())
    }

    /// Called before these rows are appended. It may put an index with other lists in the place of this one.
    pub(crate) fn prepare_for(&mut self, offered: Vectors<'_>, former: &mut Former) -> Result<()> {
        let (Some(training), count) = (self.history.training, offered.rows()) else { return Ok(()) };
        let has_outgrown = self.lists() < FEWEST_LISTS && self.len.max(count).isqrt() >= FEWEST_LISTS;
        let gains = self.has_own_range() && self.is_residual() && self.id_storage() != IdStorage::None;
        let mut stored = None;
        match self.growth() {
            Some((_, Growth { trained_rows, .. })) => {
                let are_many = count > FEW_ROWS && count >= PREVAILING * self.len;
                if !are_many || count as f64 <= CROWDING.powi(2) * trained_rows as f64 {
                    return Ok(());
                }
            }
            None if !(has_outgrown && gains) => return Ok(()),
            None if self.len > count => {
                stored = Some(self.copies(&self.lists.run(&self.model, 0..self.len, 1)?.0)?)
            }
            None => {}
        }
        let rows = stored.as_ref().map_or(offered, |stored| stored.vectors());
        let mut renewed = match self.retrained(training, rows, &self.params_of(training)) {
            Err(Error::TooFewTrainingVectors { .. }) => return Ok(()),
            renewed => renewed?,
        };
        if let Some((_, Growth { credit, .. })) = self.growth() {
            renewed.set_growth(Growth { credit, ..Growth::of(&renewed, rows)? });
        }
        renewed.append_anew(self, &[], 0, false, &mut None)?;
        renewed.history.recent = self.recent_in(&renewed)?;
        self.replace_with(renewed, former);
        Ok(())
    }

    /// Called once `added` rows are appended. If the lists are now too crowded, it puts a fresh index in the place of this
    /// one, without the rows at the places that are `gone`, and returns true.
    pub(crate) fn renew_if_due(&mut self, added: usize, gone: &[i64], former: &mut Former) -> Result<bool> {
        let (Some((training, mut growth)), rows) = (self.growth(), self.len - gone.len()) else {
            return Ok(false);
        };
        growth.credit = growth.credit.saturating_add(CREDIT * added);
        growth.trusted_for = growth.trusted_for.saturating_sub(added);
        self.set_growth(growth);
        // Lists that are still filling up are judged as if they were full.
        let imbalance =
            if growth.trusted_for > 0 { growth.imbalance } else { growth.imbalance.min(USUAL_IMBALANCE) };
        let fresh = imbalance * (rows.max(growth.trained_rows) as f64).powf(1.5);
        let crowding = || {
            let mut lengths = self.lists.lengths().to_vec();
            gone.iter().for_each(|&place| lengths[locate(place).0] -= 1);
            squares(&lengths) / fresh
        };
        let is_paid = growth.credit >= self.renewal_cost(rows)
            || rows >= OUTGROWN * growth.trained_rows && growth.credit >= rows;
        if rows <= FEW_ROWS || !is_paid || growth.trained_rows > 0 && crowding() <= CROWDING {
            return Ok(false);
        }
        match self.renewed(training, growth, gone) {
            Ok(renewed) => self.replace_with(renewed, former),
            Err(error @ Error::OutOfMemory { .. }) => {
                warn(&format!("the index keeps its {} crowded lists for now: {error}", self.lists()));
                self.set_growth(Growth { credit: 0, ..growth });
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    fn renewal_cost(&self, rows: usize) -> usize {
        rows + if self.device().is_cpu() { 0 } else { LAUNCH_ROWS }
    }

    fn renewed(&self, training: Training, growth: Growth, gone: &[i64]) -> Result<Self> {
        let (holder, rows) = (self.true_rows().expect("it grows"), self.len - gone.len());
        let step = rows
            .div_ceil(default_lists(rows).saturating_mul(training.rows_per_list.max(LEAST_ROWS_PER_LIST)));
        let (places, _) = holder.run_without(0..self.len, step, gone)?;
        let params = self
            .params_of(training)
            .lists(default_lists(rows))
            .iterations(training.iterations.min(RENEWAL_ITERATIONS));
        let mut renewed = self.retrained(training, holder.copies(&places)?.vectors(), &params)?;
        renewed.set_growth(Growth { trained_rows: rows, ..growth });
        renewed.history.range_fit = RangeFit::trained_on(rows);
        renewed.append_anew(self, gone, 0, false, &mut None)?;
        renewed.history.recent = self.recent_in(&renewed)?;
        let imbalance = squares(renewed.lists.lengths()) / (rows as f64).powf(1.5);
        renewed.set_growth(Growth {
            trained_rows: rows,
            imbalance,
            trusted_for: rows / 2,
            credit: growth.credit.saturating_sub(self.renewal_cost(rows)),
        });
        Ok(renewed)
    }

    fn params_of(&self, training: Training) -> IndexParams {
        let params =
            IndexParams::new().metric(self.metric()).codec(self.codec()).residual(self.is_residual());
        IndexParams { element_type: self.element_type(), ..params }
            .id_storage(self.id_storage())
            .seed(training.seed)
            .iterations(training.iterations)
            .training_rows_per_list(training.rows_per_list)
    }

    /// An empty index with a model of these rows, and all else of this one.
    fn retrained(&self, training: Training, rows: Vectors<'_>, params: &IndexParams) -> Result<Self> {
        let mut renewed = self.emptied(train_model(self.device(), rows, params)?)?;
        renewed.history.training = Some(Training { is_renewed: true, ..training });
        renewed.history.range_fit = RangeFit::trained_on(rows.rows());
        (renewed.history.recent, renewed.history.checkpoint) = (RecentRows::default(), Checkpoint::default());
        Ok(renewed)
    }

    fn set_growth(&mut self, growth: Growth) {
        self.history.training.iter_mut().for_each(|training| training.growth = Some(growth));
    }
}
