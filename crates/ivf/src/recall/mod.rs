//! Turning a recall into probes, and into candidates for the originals.

mod checkpoint;
mod drift;
mod gaps;
mod measure;
mod ranks;
mod sample;
mod seen;
mod strays;
mod topic;
mod weight;

use std::sync::{Arc, PoisonError};

use warpnear_index::Index as _;
use warpnear_index::internal::{Curves, EXHAUSTIVE, Effort, Efforts, Task};
use warpnear_search::internal::Picked;
use warpnear_tensor::internal::finished;
use warpnear_tensor::{Result, Vectors};

pub(crate) use self::checkpoint::Checkpoint;
pub(crate) use self::gaps::Gaps;
use self::seen::USUAL_K;
pub(crate) use self::topic::ByTopic;
use crate::Index;
use crate::params::check_probes;

/// Under fixed probes, the candidates hold this share of the neighbours in those lists.
pub(crate) const CANDIDATE_RECALL: f64 = 0.99;

/// The shares of a search's misses that may be left to its probes. The rest are left to its candidates.
const PROBE_SHARES: [f64; 4] = [0.9, 0.7, 0.5, 0.2];

/// Choosing a candidate and fetching its original takes about as long as scanning this many codes.
const CANDIDATE_COST: usize = 128;

/// With fewer queries than this, reading a list's originals takes as long as fetching them one by one.
const SHARING_QUERIES: usize = 32;

/// The caller's originals are known again by this many rows.
const KNOWN_BY: usize = 8;

/// How many lists a search reads.
#[derive(Clone)]
pub(crate) enum Probes {
    Fixed(usize),
    /// Enough for this recall.
    Measured(Efforts, f64),
}

impl Probes {
    /// For the `k` nearest rows of a typical query. It may be more than there are lists.
    pub fn typical(&self, k: usize) -> usize {
        match self {
            Self::Fixed(probes) => *probes,
            Self::Measured(efforts, recall) => efforts.effort(k, *recall),
        }
    }
}

/// A task's probes, and how many candidates any originals rank.
pub(crate) type Plan = (Probes, usize);

impl Index {
    /// For a query that is like most rows.
    pub(crate) fn plan(&self, task: Task<'_>) -> Result<Plan> {
        let (k, recall, given) = (task.ranks, task.effort.recall(), self.given_candidates(task));
        let fixed = match task.effort {
            Effort::Fixed(probes) => Some(check_probes(probes)?),
            Effort::Default => self.probes,
            Effort::Recall(_) => (recall == 1.0).then_some(EXHAUSTIVE),
        };
        if let Some(probes) = fixed {
            let candidates = match given {
                None if self.originals.is_some() && probes < self.lists() => {
                    self.unless_dearer(task, probes, self.efforts()?.candidates(k, CANDIDATE_RECALL))
                }
                given => given.unwrap_or(EXHAUSTIVE),
            };
            return Ok((Probes::Fixed(probes.min(self.lists())), candidates));
        }
        let efforts = match task.originals.filter(|_| self.measures_originals(task)) {
            None => self.efforts()?,
            Some(originals) => self.curves_with(originals)?.into(),
        };
        Ok(self.plan_by(task, efforts))
    }

    /// Whether the curves of a task that is for a recall are of the caller's originals.
    fn measures_originals(&self, task: Task<'_>) -> bool {
        let is_open = matches!(task.effort, Effort::Recall(_)) || self.given_candidates(task).is_none();
        task.originals.is_some() && is_open && self.is_lossy()
    }

    /// The cheapest that reaches the task's recall.
    fn plan_by(&self, task: Task<'_>, efforts: Efforts) -> Plan {
        let (k, recall) = (task.ranks, task.effort.recall());
        if self.originals.is_none() && !self.measures_originals(task) {
            return (Probes::Measured(efforts, recall), 0);
        }
        let split = |share: f64| {
            let miss = 1.0 - recall;
            (1.0 - share * miss, efforts.candidates(k, 1.0 - (1.0 - share) * miss))
        };
        let cost = |&(recall, candidates): &(f64, usize)| self.cost(efforts.effort(k, recall), candidates);
        let (recall, candidates) =
            PROBE_SHARES.into_iter().map(split).min_by_key(cost).expect("there are shares");
        let candidates = self.unless_dearer(task, efforts.effort(k, recall), candidates);
        (Probes::Measured(efforts, recall), self.given_candidates(task).unwrap_or(candidates))
    }

    /// In codes scanned.
    fn cost(&self, probes: usize, candidates: usize) -> usize {
        let rows = probes.min(self.lists()) * self.len.div_ceil(self.lists());
        rows + CANDIDATE_COST * candidates.min(rows)
    }

    /// Those that the caller or a Faiss file has asked for.
    pub(crate) fn given_candidates(&self, task: Task<'_>) -> Option<usize> {
        let own_factor = self.oversample.filter(|_| !matches!(task.effort, Effort::Recall(_)));
        task.candidates.or(own_factor.map(|factor| (task.ranks as f64 * factor).ceil() as usize))
    }

    /// These candidates, or all rows if the index's own originals of that many lists are sooner read than they are chosen.
    pub(crate) fn unless_dearer(&self, task: Task<'_>, probes: usize, candidates: usize) -> usize {
        let Some(kept) = self.originals.as_ref().filter(|_| self.transforms().is_empty()) else {
            return candidates;
        };
        let is_quick = kept.rows.device() == self.device() && task.queries.rows() >= SHARING_QUERIES;
        let cost = candidates.saturating_mul(if is_quick { CANDIDATE_COST } else { 2 });
        if cost >= probes.min(self.lists()) * self.len.div_ceil(self.lists()) {
            EXHAUSTIVE
        } else {
            candidates
        }
    }

    /// The caller's originals are at hand only now, so no change can carry their curves over.
    fn curves_with(&self, originals: Vectors<'_>) -> Result<Arc<Curves>> {
        let picks =
            Vec::from_iter((0..originals.rows() as i64).step_by(originals.rows().div_ceil(KNOWN_BY).max(1)));
        let glimpse = Picked::new(originals, &picks)?.bytes().to_vec()?;
        let latest = || self.cache.refined_curves.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, curves)) = latest().as_ref().filter(|(known, _)| *known == glimpse) {
            return Ok(curves.clone());
        }
        let curves = Arc::new(finished(self.device(), self.measure_lists(None, Some(originals)))?);
        *latest() = Some((glimpse, curves.clone()));
        Ok(curves)
    }

    /// The probes for a file of Faiss's, if the caller has `asked` for these.
    #[doc(hidden)]
    pub fn probes_for(&self, asked: Option<usize>) -> Result<usize> {
        let probes = match asked.or(self.probes) {
            Some(probes) => check_probes(probes)?,
            None => {
                let efforts = self.efforts()?;
                let efforts = efforts.topics().last().map_or(efforts.clone(), |(_, wider)| wider);
                Gaps(efforts.profile())
                    .most(efforts.effort(USUAL_K, Effort::Default.recall()).min(self.lists()))
            }
        };
        Ok(probes.min(self.lists()))
    }
}
