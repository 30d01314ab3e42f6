//! `warpnear info`.

use std::path::PathBuf;

use serde_json::{Value, json};
use warpnear::collection::Collection;
use warpnear::{Fact, Index};
use warpnear_core::{Device, Result};
use warpnear_store::internal::read_file;

use crate::index_file;
use crate::output::print_line;

const KS: [usize; 3] = [1, 10, 100];
const RECALLS: [f64; 5] = [0.8, 0.9, 0.95, 0.98, 0.99];

/// Check the file of an index or a collection, and describe it
///
/// The last lines have the probes or the width that reach some recalls, for 1, 10 and 100 neighbours.
///
/// Example: warpnear info base.index --json
#[derive(clap::Args)]
pub struct Info {
    /// The index, a Faiss index file or a collection
    index: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Info {
    pub fn run(&self) -> Result<()> {
        if let Some(collection) = self.collection()? {
            let facts = [("format", Fact::text("warpnear"))].into_iter().chain(collection.facts()?);
            return self.print(facts, None);
        }
        let (index, faiss) = index_file::open(&Device::cpu(), &self.index)?;
        let format = ("format", Fact::text(if faiss.is_some() { "faiss" } else { "warpnear" }));
        // Measuring a file that lacks its curve would take part of a build.
        let calibration = index.calibration().filter(|calibration| calibration.is_measured());
        let tuned = calibration.and_then(|calibration| calibration.tuned_queries());
        let tuned = tuned.map(|queries| ("tuned_queries", Fact::count(queries)));
        let facts = [format].into_iter().chain(index.facts()).chain(tuned);
        let curve = calibration
            .and(index.knob())
            .map(|knob| curve(&*index).map(|curve| (knob.name, curve)))
            .transpose()?;
        self.print(facts, curve)
    }

    /// A pipe can be read only once, so it must hold an index.
    fn collection(&self) -> Result<Option<Collection>> {
        let read = |bytes: &[u8]| {
            Collection::is_in(bytes).then(|| Collection::from_bytes(&Device::cpu(), bytes)).transpose()
        };
        if self.index.is_file() { read_file(&self.index, read) } else { Ok(None) }
    }

    fn print(
        &self,
        mut facts: impl Iterator<Item = (&'static str, Fact)>,
        curve: Option<(&str, Curve)>,
    ) -> Result<()> {
        if self.json {
            let curve = curve.map(|(knob, curve)| {
                let points = KS.into_iter().zip(curve).flat_map(|(k, efforts)| {
                    RECALLS
                        .into_iter()
                        .zip(efforts)
                        .map(move |(recall, effort)| json!({"k": k, "recall": recall, knob: effort}))
                });
                ("curve", Value::from_iter(points))
            });
            return print_line(Value::from_iter(
                facts.map(|(name, fact)| (name, as_json(fact))).chain(curve),
            ));
        }
        facts.try_for_each(|(name, fact)| print_line(format!("{name:14} {}", printable(&fact))))?;
        let Some((knob, curve)) = curve else { return Ok(()) };
        print_line(format!(
            "{:14}{}",
            "recall",
            RECALLS.map(|recall| format!(" {recall:<6}")).concat().trim_end()
        ))?;
        KS.into_iter().zip(curve).try_for_each(|(k, efforts)| {
            let cell = |effort: Option<usize>| {
                format!(" {:6}", effort.map_or("exact".into(), |effort| effort.to_string()))
            };
            print_line(format!(
                "{:14}{}",
                format!("{knob}@{k}"),
                String::from_iter(efforts.into_iter().map(cell)).trim_end()
            ))
        })
    }
}

/// The effort for each of `KS` and `RECALLS`, or none for an exact search.
type Curve = Vec<Vec<Option<usize>>>;

fn curve(index: &dyn Index) -> Result<Curve> {
    KS.iter().map(|&k| RECALLS.iter().map(|&recall| index.effort_for(k, recall)).collect()).collect()
}

/// The names of attributes are users' text, which must not steer a terminal.
fn printable(fact: &Fact) -> String {
    let shown =
        |letter: char| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() };
    fact.to_string().chars().map(shown).collect()
}

fn as_json(fact: Fact) -> Value {
    match fact {
        Fact::Number(number) => number.into(),
        Fact::Real(number) => number.into(),
        Fact::Flag(flag) => flag.into(),
        Fact::List(facts) => facts.into_iter().map(as_json).collect(),
        other => other.to_string().into(),
    }
}
