//! `warpnear info`.

use std::path::PathBuf;

use serde_json::{Value, json};
use warpnear::internal::AnyIndex;
use warpnear::ivf;
use warpnear::ivf::internal::Transform;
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

type Facts = Vec<(&'static str, Value)>;

impl Info {
    pub fn run(&self) -> Result<()> {
        let (index, faiss) = index_file::open(&Device::cpu(), &self.index)?;
        let mut facts = vec![
            ("format", json!(if faiss.is_some() { "faiss" } else { "warpnear" })),
            ("rows", json!(index.rows())),
            ("dim", json!(index.dim())),
            ("metric", json!(index.metric().to_string())),
            ("next_id", json!(index.next_id())),
        ];
        match &index {
            AnyIndex::Ivf(index) => facts.extend(of_ivf(index)),
            AnyIndex::Cagra(index) => facts.extend([
                ("kind", json!("cagra")),
                ("degree", json!(index.degree())),
                ("element", json!(index.element_type().to_string())),
                ("removed", json!(index.removed())),
            ]),
        }
        facts.push(("memory_bytes", json!(index.memory_bytes())));
        if self.json {
            return print_line(Value::from_iter(facts));
        }
        facts.iter().try_for_each(|(key, value)| match value.as_str() {
            Some(text) => print_line(format!("{key:14} {text}")),
            None => print_line(format!("{key:14} {value}")),
        })
    }
}

fn of_ivf(index: &ivf::Index) -> Facts {
    let lengths = index.list_lengths();
    let mut facts = vec![
        ("kind", json!("ivf")),
        ("lists", json!(index.lists())),
        ("empty_lists", json!(lengths.iter().filter(|&&rows| rows == 0).count())),
        ("longest_list", json!(lengths.iter().max())),
        ("codec", json!(index.codec().to_string())),
        ("code_bytes", json!(index.code_bytes())),
        ("residual", json!(index.is_residual())),
    ];
    facts.extend(index.probes().map(|probes| ("probes", json!(probes))));
    facts.extend(index.element_type().map(|element| ("element", json!(element.to_string()))));
    let name = |transform: &Transform| match transform {
        Transform::Normalize => "normalize".into(),
        Transform::Linear { bias, .. } => format!("linear to {}", bias.len()),
    };
    let transforms = index.transforms();
    facts.extend((!transforms.is_empty()).then(|| ("transforms", transforms.iter().map(name).collect())));
    facts
}
