//! Turning a recall into an effort, by what an index has measured of itself.

mod curve;
mod families;
mod sample;

use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use warpnear_core::internal::cached;
use warpnear_store::internal::{Fields, Writer, damaged};

pub use self::curve::{Curve, EXHAUSTIVE};
pub use self::families::Family;
pub(crate) use self::families::searcher;
pub use self::sample::{FEW_ROWS, LEFT_OUT, NEIGHBORS, SAMPLE_ROWS, groups_around};
use crate::{Error, Result};

/// What a search that names no effort asks for.
pub(crate) const DEFAULT_RECALL: f64 = 0.95;

/// Fewer real queries than this may raise an effort, but say too little to lower one.
const ENOUGH_QUERIES: usize = 200;

/// Nor may any once the index has this many times the rows that they were tried on.
const OUTGROWN: usize = 2;

/// A [`Topic`] may miss this many times as much as all rows, so that one which is hardly harder costs nothing. It takes at
/// most half of the promise's margin.
const TOPIC_MISSES: f64 = 1.2;
const TOPIC_SLACK: f64 = 0.01;

pub(crate) fn check_recall(recall: f64) -> Result<f64> {
    if recall > 0.0 && recall <= 1.0 {
        return Ok(recall);
    }
    Err(Error::InvalidInput(format!("the recall is {recall}; make it above 0 and at most 1, such as 0.95")))
}

/// One measurement of an index. By default every search is exhaustive.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Curves {
    /// Of the kind's knob.
    pub effort: Curve,
    /// Of how many candidates the original vectors rank, if there are any.
    pub candidates: Curve,
    /// What the kind knows of typical queries, to give each an effort of its own. The curves count on that.
    pub profile: Vec<f32>,
    /// If many rows have one.
    pub family: Option<Family>,
    /// If rows unlike the others have come. Each is harder than the one before.
    pub topics: Vec<Arc<Topic>>,
}

/// Rows that have crowded into some lists since those were made. They may be too few to move the mean recall, and yet far
/// harder to find.
#[derive(Debug, PartialEq)]
pub struct Topic {
    /// Ascending.
    pub lists: Vec<u32>,
    /// What else sets those rows apart, if the lists have others too.
    pub traits: Option<Traits>,
    /// For queries like those rows.
    pub curves: Curves,
}

/// A row has them if it is over `distance` from its centroid, or if the centroid of this `rank` is farther by under a
/// share of `gap`. That is a `share` of all rows.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)] // as above
pub struct Traits {
    pub distance: f32,
    pub rank: usize,
    pub gap: f32,
    pub share: f32,
}

impl Traits {
    /// For a row with these distances to its nearest centroids.
    pub fn is_undecided(&self, distances: &[f32]) -> bool {
        distances.get(self.rank).is_some_and(|far| far / distances[0] - 1.0 < self.gap)
    }

    /// Likewise.
    pub fn fit(&self, distances: &[f32]) -> bool {
        distances[0] > self.distance || self.is_undecided(distances)
    }
}

impl Curves {
    fn write(&self, out: &mut Writer<'_>, name: &str) -> Result<()> {
        self.effort.write(out, name)?;
        out.array(&format!("{name}.profile"), &self.profile)?;
        self.family.map_or(Ok(()), |family| family.write(out, &format!("{name}.family")))?;
        for (number, topic) in self.topics.iter().enumerate() {
            let name = format!("{name}.topic{number}");
            out.array(&format!("{name}.lists"), &topic.lists)?;
            if let Some(Traits { distance, rank, gap, share }) = topic.traits {
                out.array(&format!("{name}.traits"), &[distance, rank as f32, gap, share])?;
            }
            topic.curves.write(out, &name)?;
        }
        self.candidates.write(out, &format!("{name}.refine"))
    }

    fn read(fields: &Fields<'_>, name: &str) -> Result<Option<Self>> {
        let both = Curve::read(fields, name)?.zip(Curve::read(fields, &format!("{name}.refine"))?);
        let Some((effort, candidates)) = both else { return Ok(None) };
        let mut topics = Vec::new();
        for name in (0..).map(|number| format!("{name}.topic{number}")) {
            let Some(curves) = Self::read(fields, &name)? else { break };
            let (lists, traits) =
                (fields.array(&format!("{name}.lists"))?.into_owned(), format!("{name}.traits"));
            let traits = fields.find(&traits).map(|_| fields.matrix::<f32>(&traits, [1, 4])).transpose()?;
            let traits = traits.map(|own| Traits {
                distance: own[0],
                rank: (own[1] as u8).into(),
                gap: own[2],
                share: own[3],
            });
            topics.push(Arc::new(Topic { lists, traits, curves }));
        }
        Ok(Some(Self {
            effort,
            candidates,
            profile: fields.array(&format!("{name}.profile"))?.into_owned(),
            family: Family::read(fields, &format!("{name}.family"))?,
            topics,
        }))
    }
}

/// What real queries found, beside what the index's own rows found at that time. The two differ by factors that
/// outlast later measurements.
struct Tuned {
    real: Curves,
    own: Curves,
    queries: usize,
    may_lower: bool,
}

/// An index's curves, which are measured when they are first needed.
#[derive(Default)]
pub struct Calibration {
    own: OnceLock<Arc<Curves>>,
    tuned: RwLock<Option<Arc<Tuned>>>,
    /// How many rows have come and gone since the state that the curves are of.
    pub changed_rows: usize,
}

impl Clone for Calibration {
    fn clone(&self) -> Self {
        Self { own: self.own.clone(), tuned: self.tuned().into(), ..*self }
    }
}

impl Calibration {
    /// It calls `measure` if it has no curves.
    pub fn efforts(&self, measure: impl FnOnce() -> Result<Curves>) -> Result<Efforts> {
        let own = cached(&self.own, || measure().map(Arc::new))?;
        Ok(Efforts { tuned: self.tuned(), ..own.clone().into() })
    }

    /// Whether [`efforts`](Self::efforts) has nothing to measure.
    pub fn is_measured(&self) -> bool {
        self.own.get().is_some()
    }

    /// How many real queries the curves come from, if any.
    pub fn tuned_queries(&self) -> Option<usize> {
        self.tuned().map(|tuned| tuned.queries)
    }

    /// Has the index measure itself anew, as it is now.
    pub fn expire(&mut self) {
        (self.own, self.changed_rows) = (OnceLock::new(), 0);
    }

    /// Puts what this many real queries found in the place of `own`. Unless they are known to be `new`, they may be
    /// stored rows, which are easier than any other query.
    pub(crate) fn tune(&self, own: &Efforts, real: Curves, queries: usize, are_new: bool) {
        if !real.effort.is_empty() {
            let tuned = Tuned {
                real,
                own: Curves { topics: Vec::new(), ..Curves::clone(&own.own) },
                queries,
                may_lower: are_new && queries >= ENOUGH_QUERIES,
            };
            *self.tuned.write().unwrap_or_else(PoisonError::into_inner) = Some(tuned.into());
        }
    }

    fn tuned(&self) -> Option<Arc<Tuned>> {
        self.tuned.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Writes its fields of an index file. Without `own`, a reader has to measure.
    pub fn write(&self, out: &mut Writer<'_>, own: Option<Efforts>) -> Result<()> {
        out.number("changed_rows", self.changed_rows)?;
        own.map_or(Ok(()), |efforts| efforts.own.write(out, "curve"))?;
        let Some(tuned) = self.tuned() else { return Ok(()) };
        out.number("tuned_queries", tuned.queries)?;
        out.number("tuned_may_lower", tuned.may_lower.into())?;
        tuned.real.write(out, "tuned_curve")?;
        tuned.own.write(out, "untuned_curve")
    }

    /// Reads those fields, which version 1 lacks.
    pub fn read(fields: &Fields<'_>) -> Result<Self> {
        let read_tuned = |_| {
            let both = Curves::read(fields, "tuned_curve")?.zip(Curves::read(fields, "untuned_curve")?);
            let (real, own) = both.ok_or_else(|| damaged("it lacks the curves of its tuning"))?;
            Result::<_>::Ok(Arc::new(Tuned {
                real,
                own,
                queries: fields.number("tuned_queries")?,
                may_lower: fields.number("tuned_may_lower")? != 0,
            }))
        };
        let changed_rows = fields.find("changed_rows").map_or(Ok(0), |_| fields.number("changed_rows"))?;
        Ok(Self {
            own: Curves::read(fields, "curve")?.map_or_else(OnceLock::new, |own| Arc::new(own).into()),
            tuned: fields.find("tuned_queries").map(read_tuned).transpose()?.into(),
            changed_rows: changed_rows.min(u32::MAX as usize),
        })
    }
}

/// What it takes to reach a recall. Either answer may be [`EXHAUSTIVE`].
#[derive(Clone)]
pub struct Efforts {
    own: Arc<Curves>,
    tuned: Option<Arc<Tuned>>,
    /// How many of the first topics they do for.
    covered_topics: usize,
}

impl From<Arc<Curves>> for Efforts {
    fn from(own: Arc<Curves>) -> Self {
        Self { own, tuned: None, covered_topics: 0 }
    }
}

impl Efforts {
    /// The setting of the kind's knob that finds this share of the `k` nearest rows.
    pub fn effort(&self, k: usize, recall: f64) -> usize {
        self.read(|curves| &curves.effort, k, recall)
    }

    /// How many candidates hold that share.
    pub fn candidates(&self, k: usize, recall: f64) -> usize {
        self.read(|curves| &curves.candidates, k, recall).max(k)
    }

    /// As in [`Curves`].
    pub fn profile(&self) -> &[f32] {
        &self.own.profile
    }

    /// Each [`Topic`], and the efforts that also do for queries about it and about those before it.
    pub fn topics(&self) -> impl Iterator<Item = (&Arc<Topic>, Self)> {
        self.own
            .topics
            .iter()
            .zip(1..)
            .map(|(topic, covered_topics)| (topic, Self { covered_topics, ..self.clone() }))
    }

    /// The family that queries may be strangers to, unless real ones have been measured or every row is read.
    fn family(&self, k: usize, recall: f64) -> Option<Family> {
        self.own.family.filter(|_| self.tuned.is_none() && self.effort(k, recall) != EXHAUSTIVE)
    }

    fn read(&self, pick: impl Fn(&Curves) -> &Curve, k: usize, recall: f64) -> usize {
        let own = pick(&self.own);
        let mut effort = own.effort(k, recall);
        if let Some(tuned) = &self.tuned {
            let (real, before) = (pick(&tuned.real).effort(k, recall), pick(&tuned.own));
            let (now, then) = (effort, before.effort(k, recall));
            let carried = match (now.is_finite(), then.is_finite()) {
                (true, true) => real * (now / then),
                (false, false) => real * (own.most() as f64 / before.most().max(1) as f64),
                _ => real.max(now),
            };
            let may_lower = tuned.may_lower && own.rows() < OUTGROWN * before.rows();
            effort = if may_lower { carried } else { carried.max(now) };
        }
        for topic in &self.own.topics[..self.covered_topics] {
            let recall = (1.0 - TOPIC_MISSES * (1.0 - recall)).max(recall - TOPIC_SLACK);
            effort = effort.max(pick(&topic.curves).effort(k, recall));
        }
        if effort < own.most() as f64 { (effort.ceil() as usize).max(1) } else { EXHAUSTIVE }
    }
}
