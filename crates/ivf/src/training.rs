//! What an index remembers of its training, so that it can train again.

use warpnear_quant::internal::Sample;
use warpnear_store::internal::{Fields, Writer};
use warpnear_tensor::{Result, Vectors};

use crate::{Index, IndexParams};

/// How evenly new centroids divide their rows is judged on this many for each, and at least this many in all.
const JUDGED_ROWS_PER_LIST: usize = 8;
const LEAST_JUDGED_ROWS: usize = 4096;

/// How an index that chose its own number of lists was trained.
#[derive(Clone, Copy)]
pub(crate) struct Training {
    pub seed: u64,
    pub iterations: usize,
    pub rows_per_list: usize,
    /// Whether it has left its first centroids, which its copies may still have.
    pub is_renewed: bool,
    /// Only if it has its true rows to train on.
    pub growth: Option<Growth>,
}

#[derive(Clone, Copy)]
pub(crate) struct Growth {
    /// How many rows the lists were made for. With none, the model is a placeholder.
    pub trained_rows: usize,
    /// How many times as long as the average list the average row's was then.
    pub imbalance: f64,
    /// How many rows may be trained again.
    pub credit: usize,
    /// After this many more, so many rows are new that the imbalance may have gone with the old ones.
    pub trusted_for: usize,
}

impl Growth {
    pub const UNTRAINED: Self = Self { trained_rows: 0, imbalance: 1.0, credit: 0, trusted_for: 0 };

    /// For an index that has just been trained on `rows`.
    pub fn of(index: &Index, rows: Vectors<'_>) -> Result<Self> {
        let (model, count) = (&index.model, (JUDGED_ROWS_PER_LIST * index.lists()).max(LEAST_JUDGED_ROWS));
        let mut counts = vec![0.0; index.lists()];
        Sample { count, seed: 0 }.train(&model.device, rows, |sample| {
            let lists = model.centroids.route(model.rotate(sample, &mut None)?)?.to_vec()?;
            lists
                .into_iter()
                .for_each(|list| counts.get_mut(list as usize).into_iter().for_each(|count| *count += 1.0));
            Ok(())
        })?;
        // The chance that two rows share a list.
        let (pairs, all) =
            (counts.iter().map(|count| count * (count - 1.0)).sum::<f64>(), counts.iter().sum::<f64>());
        let imbalance = (index.lists() as f64 * pairs / (all * (all - 1.0)).max(1.0)).max(1.0);
        Ok(Self {
            trained_rows: rows.rows(),
            imbalance,
            credit: 0,
            trusted_for: rows.rows() + rows.rows() / 2,
        })
    }
}

impl Training {
    pub fn of(params: &IndexParams, growth: Option<Growth>) -> Option<Self> {
        let IndexParams { lists, seed, iterations, training_rows_per_list: rows_per_list, .. } = *params;
        lists.is_none().then_some(Self { seed, iterations, rows_per_list, is_renewed: false, growth })
    }

    pub fn write(self, out: &mut Writer<'_>) -> Result<()> {
        let Self { seed, iterations, rows_per_list, is_renewed, growth } = self;
        out.array("training", &[seed, iterations as u64, rows_per_list as u64, is_renewed.into()])?;
        let Some(Growth { trained_rows, imbalance, credit, trusted_for }) = growth else { return Ok(()) };
        out.array("growth", &[trained_rows as f64, imbalance, credit as f64, trusted_for as f64])
    }

    pub fn read(fields: &Fields<'_>) -> Result<Option<Self>> {
        let words = fields.find("training").map(|_| fields.matrix::<u64>("training", [1, 4])).transpose()?;
        let growth = fields.find("growth").map(|_| fields.matrix::<f64>("growth", [1, 4])).transpose()?;
        Ok(words.map(|words| Self {
            seed: words[0],
            iterations: words[1] as usize,
            rows_per_list: words[2] as usize,
            is_renewed: words[3] != 0,
            growth: growth.map(|of| Growth {
                trained_rows: of[0] as usize,
                imbalance: of[1],
                credit: of[2] as usize,
                trusted_for: of[3] as usize,
            }),
        }))
    }
}
