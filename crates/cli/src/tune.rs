//! `warpnear tune`.

use std::path::PathBuf;

use warpnear::Request;
use warpnear::tune::{Trial, TuneParams, Tuning};
use warpnear_core::{Error, Result};
use warpnear_io::VectorFile;

use crate::output::{count, print_line};
use crate::plot::{Point, plot};
use crate::search::{not_the_base, number};
use crate::{Session, index_file, input, overwrite, progress};

/// Find the quickest search options that reach a recall
///
/// Recall is the share of the true K nearest rows that a search finds. The last line printed has the options for
/// `warpnear search`. A few hundred queries are enough. The index file keeps what they found, and `search --recall`
/// goes by that from then on.
///
/// Example: warpnear tune base.index queries.npy --recall 0.95 --plot recall.svg
#[derive(clap::Args)]
#[command(after_help = input::FORMATS)]
pub struct Tune {
    /// The index, or a Faiss index file
    index: PathBuf,
    /// The vectors of the index, whose row numbers are its ids, if it has only their codes; and then queries like those
    /// that it will get, a row each
    #[arg(value_names = ["[BASE] QUERIES"], required = true, num_args = 1..=2)]
    files: Vec<PathBuf>,
    /// The recall to reach, from 0 to 1
    #[arg(long, value_name = "R", value_parser = number(0.0, 1.0))]
    recall: f64,
    /// How many neighbours each query asks for
    #[arg(short, default_value_t = 10, value_parser = count())]
    k: usize,
    /// Draw recall against speed into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Leave the index file as it is
    #[arg(long)]
    no_save: bool,
    #[command(flatten)]
    tables: input::Tables,
}

impl Tune {
    pub fn run(&self, Session { device, .. }: &Session) -> Result<()> {
        if let Some(path) = &self.plot {
            if path.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("svg")) {
                crate::usage_error("the plot is an SVG file; give --plot a name that ends in .svg");
            }
            overwrite::check_file(path, overwrite::Kind::Plot, [&self.index].into_iter().chain(&self.files))?;
        }
        // A folder that takes no lock takes no new file either, and the results are still of use.
        let lock = (!self.no_save).then(|| index_file::lock(&self.index));
        let (index, faiss) = index_file::open(device, &self.index)?;
        let asked = &self.files[self.files.len() - 1];
        let (base, queries) = match self.base() {
            None => (None, input::open_queries(asked, &self.tables, &self.index, index.dim())?),
            Some(path) => {
                let (base, queries) = input::open_pair(path, asked, &self.tables)?;
                input::check_dim(path, base.vectors(), &self.index, index.dim())?;
                input::warn_of_non_finite(
                    path,
                    base.vectors(),
                    0..base.vectors().rows(),
                    "they are never found",
                );
                (Some(base), queries)
            }
        };
        let (base, params) = (base.as_ref().map(VectorFile::vectors), TuneParams::new(self.recall).k(self.k));
        let tuned = progress::spin("tuning", || index.tune(base, queries.vectors(), &params));
        let tuning = tuned
            .map_err(|error| self.base().into_iter().fold(error, |error, base| not_the_base(base, error)))?;
        self.show(index.knob().map(|knob| knob.name), queries.vectors().rows(), &tuning)?;
        let has_news = index.calibration().is_some_and(|calibration| calibration.tuned_queries().is_some());
        let unsaved = match lock.filter(|_| has_news) {
            None => return Ok(()),
            Some(_) if faiss.is_some() => {
                "a Faiss file has no room for it; `warpnear import` makes one that has".into()
            }
            Some(Err(error)) => error.to_string(),
            Some(Ok(_lock)) => match progress::spin("saving", || {
                let earlier = index_file::earlier_rows(&self.index)?;
                index.save_with(&self.index, &|out| earlier.write(out))
            }) {
                Ok(()) => return Ok(()),
                Err(error) => error.to_string(),
            },
        };
        eprintln!("note: {}: the tuning is not saved: {unsaved}", self.index.display());
        Ok(())
    }

    fn base(&self) -> Option<&PathBuf> {
        self.files.iter().rev().nth(1)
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
        let base = self.base().map(|base| format!(" --refine {}", base.display())).unwrap_or_default();
        let refining = best.oversample.map(|factor| format!("{base} --oversample {factor}"));
        let options = knob
            .map(|knob| format!("--{knob} {}{}", best.effort, refining.unwrap_or_default()))
            .unwrap_or_default();
        if !reached {
            return Err(Error::InvalidInput(format!(
                "no search reaches a recall of {}: the highest is {:.4}, with {options}; build the index \
                 with --originals, a finer codec or a higher degree",
                self.recall, best.recall
            )));
        }
        print_line(format!(
            "\nRecall@{} is {:.4} at {:.0} queries/s with:\n{options}",
            self.k, best.recall, best.speed
        ))
    }
}
