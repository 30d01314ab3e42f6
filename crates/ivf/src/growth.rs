//! Training again, once an index that started from a few rows has enough.

use warpnear_store::internal::{Fields, Writer};
use warpnear_tensor::{Error, Result, Vectors};

use crate::index::Former;
use crate::originals::RecentRows;
use crate::range::RangeFit;
use crate::train::train_model;
use crate::{IdStorage, Index, IndexParams};

/// With fewer default lists than this, a centroid is little more than one row. Residuals are then larger than the rows.
const FEWEST_LISTS: usize = 11;

/// How an index that chose its own number of lists was trained.
#[derive(Clone, Copy)]
pub(crate) struct Training {
    seed: u64,
    iterations: usize,
    rows_per_list: usize,
    /// Whether it has left its first centroids, which its copies may still have.
    pub is_renewed: bool,
}

impl Training {
    pub fn of(params: &IndexParams) -> Option<Self> {
        let IndexParams { lists, seed, iterations, training_rows_per_list: rows_per_list, .. } = *params;
        lists.is_none().then_some(Self { seed, iterations, rows_per_list, is_renewed: false })
    }

    pub fn write(self, out: &mut Writer<'_>) -> Result<()> {
        let Self { seed, iterations, rows_per_list, is_renewed } = self;
        out.array("training", &[seed, iterations as u64, rows_per_list as u64, is_renewed.into()])
    }

    pub fn read(fields: &Fields<'_>) -> Result<Option<Self>> {
        let words = fields.find("training").map(|_| fields.matrix::<u64>("training", [1, 4])).transpose()?;
        Ok(words.map(|words| Self {
            seed: words[0],
            iterations: words[1] as usize,
            rows_per_list: words[2] as usize,
            is_renewed: words[3] != 0,
        }))
    }
}

impl Index {
    /// Called before these rows are appended. It may put an index with other lists in the place of this one.
    pub(crate) fn prepare_for(&mut self, offered: Vectors<'_>, former: &mut Former) -> Result<()> {
        let has_outgrown =
            self.lists() < FEWEST_LISTS && self.len.max(offered.rows()).isqrt() >= FEWEST_LISTS;
        let gains = self.has_own_range() && self.is_residual() && self.id_storage() != IdStorage::None;
        let Some(training) = self.history.training.filter(|_| has_outgrown && gains) else { return Ok(()) };
        let mut stored = None;
        if self.len > offered.rows() {
            let (places, _) = self.lists.run(&self.model, 0..self.len)?;
            stored = self.lists.decode(&self.model, &places, &self.lists.codes(&self.model, &places)?)?;
        }
        let rows = stored.as_ref().map_or(offered, Vectors::from);
        let params = IndexParams::new()
            .metric(self.metric())
            .codec(self.codec())
            .id_storage(self.id_storage())
            .seed(training.seed)
            .iterations(training.iterations)
            .training_rows_per_list(training.rows_per_list);
        let mut renewed = match train_model(self.device(), rows, &params) {
            Err(Error::TooFewTrainingVectors { .. }) => return Ok(()),
            model => self.emptied(model?)?,
        };
        renewed.history.training = Some(Training { is_renewed: true, ..training });
        renewed.history.range_fit = RangeFit::trained_on(rows.rows());
        renewed.append_decoded(self, 0, false, &mut None)?;
        renewed.history.recent = RecentRows::default();
        self.replace_with(renewed, former);
        Ok(())
    }
}
