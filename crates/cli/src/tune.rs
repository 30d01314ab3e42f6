//! `warpnear tune`.

use std::path::PathBuf;

use warpnear::Request;
use warpnear::tune::{Trial, TuneParams, Tuning};
use warpnear_core::{Error, Result};

use crate::output::{count, print_line};
use crate::plot::{Point, plot};
use crate::search::{not_the_base, number};
use crate::{Session, index_file, input, overwrite, progress};

/// Find the quickest search options that reach a recall
///
/// Recall is the share of the true K nearest rows that a search finds. The last line printed has the options for
/// `warpnear search`. A few hundred queries are enough.
///
/// Example: warpnear tune base.index base.npy queries.npy --recall 0.95 --plot recall.svg
#[derive(clap::Args)]
#[command(after_help = input::FORMATS)]
pub struct Tune {
    /// The index, or a Faiss index file
    index: PathBuf,
    /// The vectors of the index, whose row numbers are its ids
    base: PathBuf,
    /// Queries like those that the index will get, a row each
    queries: PathBuf,
    /// The recall to reach, from 0 to 1
    #[arg(long, value_name = "R", value_parser = number(0.0, 1.0))]
    recall: f64,
    /// How many neighbours each query asks for
    #[arg(short, default_value_t = 10, value_parser = count())]
    k: usize,
    /// Draw recall against speed into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    tables: input::Tables,
}

impl Tune {
    pub fn run(&self, Session { device, .. }: &Session) -> Result<()> {
        if let Some(path) = &self.plot {
            if path.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("svg")) {
                crate::usage_error("the plot is an SVG file; give --plot a name that ends in .svg");
            }
            overwrite::check_file(path, overwrite::Kind::Plot, [&self.index, &self.base, &self.queries])?;
        }
        let (index, _) = index_file::open(device, &self.index)?;
        let (base, queries) = input::open_pair(&self.base, &self.queries, &self.tables)?;
        input::check_dim(&self.base, base.vectors(), &self.index, index.dim())?;
        input::warn_of_non_finite(
            &self.base,
            base.vectors(),
            0..base.vectors().rows(),
            "they are never found",
        );
        let params = TuneParams::new(self.recall).k(self.k);
        let tuned = progress::spin("tuning", || index.tune(Some(base.vectors()), queries.vectors(), &params));
        let knob = index.knob().map(|knob| knob.name);
        self.show(knob, queries.vectors().rows(), &tuned.map_err(|error| not_the_base(&self.base, error))?)
    }

    fn show(
        &self,
        knob: Option<&str>,
        queries: usize,
        Tuning { best, reached, trials, .. }: &Tuning<Request<'_>>,
    ) -> Result<()> {
        let point = |&Trial { effort, oversample, recall, time, .. }: &Trial<_>| Point {
            effort,
            oversample,
            recall,
            speed: queries as f64 / time.as_secs_f64().max(1e-9),
        };
        let (effort, points, best) =
            (knob.unwrap_or("effort"), &Vec::from_iter(trials.iter().map(point)), &point(best));
        if let Some(path) = &self.plot {
            plot(path, &format!("Recall@{} against speed, by {effort}", self.k), points, best, self.recall)?;
        }
        print_line(format!("{effort:>8} {:>11} {:>8} {:>12}", "oversample", "recall", "queries/s"))?;
        for Point { effort, oversample, recall, speed } in points {
            let oversample = oversample.map_or("-".into(), |factor| factor.to_string());
            print_line(format!("{effort:8} {oversample:>11} {recall:8.4} {speed:12.0}"))?;
        }
        let refining =
            best.oversample.map(|factor| format!(" --refine {} --oversample {factor}", self.base.display()));
        let options = knob
            .map(|knob| format!("--{knob} {}{}", best.effort, refining.unwrap_or_default()))
            .unwrap_or_default();
        if !reached {
            return Err(Error::InvalidInput(format!(
                "no search reaches a recall of {}: the highest is {:.4}, with {options}; check that the rows of {} \
                 are those of the index, or build it with a finer codec or a higher degree",
                self.recall,
                best.recall,
                self.base.display()
            )));
        }
        print_line(format!(
            "\nRecall@{} is {:.4} at {:.0} queries/s with:\n{options}",
            self.k, best.recall, best.speed
        ))
    }
}
