//! Which rows an index's curves are of.
//!
//! They are measured only once they are needed, but always on the rows that the lists had when the last curves
//! expired. So appends measure nothing, and no result depends on when a search came.

use std::sync::Arc;

use warpnear_core::internal::try_collect;
use warpnear_index::Index as _;
use warpnear_store::internal::{Fields, Writer, damaged};
use warpnear_tensor::Result;

use super::drift::{LEAST_TOPIC, Swelling, are_alike};
use crate::Index;
use crate::ids::{locate, total};
use crate::index::History;

/// Curves expire once one row in this many has come or gone,
const STALE: usize = 4;

/// or one in this many, if those fall into the lists unlike the others. They may be harder to find, but cost the mean
/// recall no more than their share until then. They expire sooner once such rows double the [`Swelling`].
const DRIFTED: usize = 64;

/// Rows also count as unlike the others if they weigh this many times their share.
const HEAVY: f64 = 4.0;

#[derive(Clone, Default)]
pub(crate) struct Checkpoint {
    /// The length that each list had. Without any, the curves are of all rows, and the next change ends them.
    lengths: Option<Arc<[u32]>>,
    /// How many of each list's rows were there after training, or else when the index had last doubled.
    settled: Option<Arc<[u32]>>,
    /// The rows of the [`Swelling`] from those to `lengths`, once there has been any since training.
    pub(super) topic_rows: Option<usize>,
    /// The [weight](super::weight) of those rows, or less, and of those that have come and gone since.
    weight: f64,
    pub added_weight: f64,
    removed_weight: f64,
}

impl Checkpoint {
    /// Whether the curves still hold once this many rows have changed, and left lists of these lengths.
    fn holds(&self, changed_rows: usize, lengths: &[u32]) -> Result<bool> {
        let Some(before) = self.lengths.as_deref() else { return Ok(false) };
        let then = total(before);
        let fair_share = (HEAVY * changed_rows as f64 / then.max(1) as f64).max(1.0 / DRIFTED as f64);
        let are_light = self.added_weight + self.removed_weight <= fair_share * self.weight;
        if !are_light || changed_rows > then / STALE {
            return Ok(false);
        }
        let (are_few, topic_rows) = (changed_rows <= then / DRIFTED, self.topic_rows.unwrap_or(0));
        if are_few && changed_rows < topic_rows.max(LEAST_TOPIC) || are_alike(before, lengths, changed_rows) {
            return Ok(true);
        }
        Ok(are_few && self.swelling(lengths)?.is_none_or(|swelling| swelling.rows() < 2 * topic_rows))
    }

    /// For the same lists, before they are filled again in the same order.
    pub fn restarted(&self) -> Self {
        Self { settled: self.settled.clone(), topic_rows: self.topic_rows.and(Some(0)), ..Self::default() }
    }

    /// The one after this, for lists of these lengths.
    fn next(&self, lengths: &[u32]) -> Result<Self> {
        // What is left after most has gone may be mere rounding.
        let weight = Some(self.weight() - self.removed_weight).filter(|&left| left >= self.removed_weight);
        let own: Arc<[u32]> = try_collect(lengths.iter().copied())?.into();
        let settled = self.settled.as_ref().filter(|settled| total(lengths) < 2 * total(settled));
        let settled = settled.unwrap_or(&own).clone();
        let topic_rows = Swelling::between(&settled, lengths)?.map(|swelling| swelling.rows());
        Ok(Self {
            topic_rows: topic_rows.or(self.topic_rows.and(Some(0))),
            lengths: Some(own),
            settled: Some(settled),
            weight: weight.unwrap_or(0.0),
            ..Self::default()
        })
    }

    /// Up to lists of these lengths.
    pub(super) fn swelling(&self, lengths: &[u32]) -> Result<Option<Swelling<'_>>> {
        self.settled.as_deref().map_or(Ok(None), |settled| Swelling::between(settled, lengths))
    }

    /// Takes the rows at these places to have been settled ones, so that what comes after them shows.
    fn unsettle(&mut self, gone: &[i64]) {
        if let Some(settled) = self.settled.as_mut().map(Arc::make_mut) {
            for (list, _) in gone.iter().copied().map(locate) {
                settled[list] = settled[list].saturating_sub(1);
            }
        }
    }

    /// Of all rows that it knows of.
    pub fn weight(&self) -> f64 {
        self.weight + self.added_weight
    }

    /// `is_measured` if the file has curves. Otherwise its lists must still start with these rows.
    pub fn read(fields: &Fields<'_>, lengths: &[u32], is_measured: bool) -> Result<Self> {
        let read =
            |name| fields.find(name).map(|_| fields.matrix::<u32>(name, [lengths.len(), 1])).transpose();
        let (before, settled) = (read("curve_lengths")?, read("settled_lengths")?);
        if !is_measured
            && before.iter().flat_map(|before| before.iter()).zip(lengths).any(|(old, new)| old > new)
        {
            return Err(damaged("`curve_lengths` names rows that it does not have"));
        }
        let topic_rows = fields.find("topic_rows").map(|_| fields.number("topic_rows")).transpose()?;
        let weights = fields
            .find("curve_weights")
            .map(|_| fields.matrix::<f64>("curve_weights", [1, 3]))
            .transpose()?;
        let [weight, added_weight, removed_weight] =
            weights.map_or([0.0; 3], |weights| [weights[0], weights[1], weights[2]]);
        Ok(Self {
            lengths: before.as_deref().map(Arc::from),
            settled: Some(settled.as_deref().unwrap_or(lengths).into()),
            topic_rows,
            weight,
            added_weight,
            removed_weight,
        })
    }
}

impl History {
    /// Keeps the curves through a change that leaves these lengths, or else starts the next checkpoint.
    fn carry_curves(&mut self, keeps: bool, changed_rows: usize, lengths: &[u32]) -> Result<()> {
        self.calibration.changed_rows = changed_rows;
        if !keeps {
            self.calibration.expire();
            self.checkpoint = self.checkpoint.next(lengths)?;
        }
        Ok(())
    }
}

impl Index {
    pub(super) fn checkpoint_lengths(&self) -> &[u32] {
        self.history.checkpoint.lengths.as_deref().unwrap_or(self.lists.lengths())
    }

    /// Ends a change that has added or removed this many rows.
    pub(crate) fn note_change(&mut self, rows: usize) -> Result<()> {
        let (changed_rows, lengths) = (self.history.calibration.changed_rows + rows, self.lists.lengths());
        self.history.carry_curves(
            self.history.checkpoint.holds(changed_rows, lengths)?,
            changed_rows,
            lengths,
        )
    }

    /// Called before rows move, in a change that has `added` some and will leave these lengths. It does what
    /// [`note_change`](Self::note_change) would, so that nothing can fail afterwards.
    pub(crate) fn note_removal(&mut self, added: usize, gone: &[i64], lengths: &[u32]) -> Result<()> {
        let changed_rows = self.history.calibration.changed_rows + added + gone.len();
        self.history.checkpoint.removed_weight += self.weigh_stored(gone)?;
        let keeps =
            self.history.checkpoint.holds(changed_rows, lengths)? && self.affordable_efforts()?.is_some();
        self.history.checkpoint.unsettle(gone);
        self.history.carry_curves(keeps, changed_rows, lengths)
    }

    /// An index with probes of its own may never need curves, so it leaves them to a reader if that can measure them.
    pub(crate) fn write_curves(&self, out: &mut Writer<'_>) -> Result<()> {
        let (calibration, checkpoint) = (&self.history.calibration, &self.history.checkpoint);
        let has_only_grown = total(self.checkpoint_lengths()) + calibration.changed_rows == self.len;
        let can_wait = self.probes.is_some() && has_only_grown && calibration.tuned_queries().is_none();
        calibration.write(out, if can_wait { None } else { self.affordable_efforts()? })?;
        out.array("curve_weights", &[checkpoint.weight, checkpoint.added_weight, checkpoint.removed_weight])?;
        checkpoint.topic_rows.map_or(Ok(()), |rows| out.number("topic_rows", rows))?;
        out.array("settled_lengths", checkpoint.settled.as_deref().unwrap_or(self.lists.lengths()))?;
        checkpoint.lengths.as_deref().map_or(Ok(()), |lengths| out.array("curve_lengths", lengths))
    }
}
