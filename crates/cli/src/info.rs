//! `warpnear info`.

use std::path::PathBuf;

use serde_json::Value;
use warpnear::Fact;
use warpnear_core::{Device, Result};

use crate::index_file;
use crate::output::print_line;

/// Check an index file, and describe it
///
/// Example: warpnear info base.index --json
#[derive(clap::Args)]
pub struct Info {
    /// The index, or a Faiss index file
    index: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Info {
    pub fn run(&self) -> Result<()> {
        let (index, faiss) = index_file::open(&Device::cpu(), &self.index)?;
        let format = ("format", Fact::text(if faiss.is_some() { "faiss" } else { "warpnear" }));
        let mut facts = [format].into_iter().chain(index.facts());
        if self.json {
            return print_line(Value::from_iter(facts.map(|(name, fact)| (name, as_json(fact)))));
        }
        facts.try_for_each(|(name, fact)| print_line(format!("{name:14} {fact}")))
    }
}

fn as_json(fact: Fact) -> Value {
    match fact {
        Fact::Number(number) => number.into(),
        Fact::Flag(flag) => flag.into(),
        Fact::List(facts) => facts.into_iter().map(as_json).collect(),
        other => other.to_string().into(),
    }
}
