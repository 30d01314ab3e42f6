//! The tuning of either kind of index.

use crate::any::AnyIndex;
use crate::tune::{Trial, TuneParams, Tuning};
use crate::{Error, Result, Vectors};

/// One measured search.
#[allow(missing_docs)] // as in a `Trial`
pub struct Point {
    pub effort: usize,
    pub oversample: Option<f64>,
    pub recall: f64,
    /// Queries a second.
    pub speed: f64,
}

/// A `Tuning` without its kind's parameters.
#[allow(missing_docs)] // as there
pub struct Tuned {
    /// The setting that each point's effort is for.
    pub effort: &'static str,
    /// By oversampling, then by effort.
    pub points: Vec<Point>,
    pub best: Point,
    pub reached: bool,
}

impl AnyIndex {
    /// Only IVF needs the `originals`.
    pub fn tune(
        &self,
        originals: Option<Vectors<'_>>,
        queries: Vectors<'_>,
        params: &TuneParams,
    ) -> Result<Tuned> {
        match (self, originals) {
            (Self::Ivf(index), Some(originals)) => {
                Ok(Tuned::of("probes", &index.tune(originals, queries, params)?, queries.rows()))
            }
            (Self::Ivf(_), None) => Err(Error::InvalidInput("tuning IVF needs the original vectors".into())),
            (Self::Cagra(index), _) => Ok(Tuned::of("width", &index.tune(queries, params)?, queries.rows())),
        }
    }
}

impl Tuned {
    fn of<P>(effort: &'static str, tuning: &Tuning<P>, queries: usize) -> Self {
        let point = |trial: &Trial<P>| Point {
            effort: trial.effort,
            oversample: trial.oversample,
            recall: trial.recall,
            speed: queries as f64 / trial.time.as_secs_f64().max(1e-9),
        };
        let mut points: Vec<Point> = tuning.trials.iter().map(point).collect();
        points.sort_by_key(|point| (point.oversample.map(f64::to_bits), point.effort));
        Self { effort, points, best: point(&tuning.best), reached: tuning.reached }
    }
}
