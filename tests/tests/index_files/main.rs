//! Index files, our own and Faiss's. `tests/faiss` checks the latter against Faiss itself.

mod cagra;
mod damage;
mod faiss;
mod fixtures;
mod ivf;
mod mapped;
mod saving;

use std::path::Path;

use warpnear_ivf::{Codec, IndexParams, ListContents, SearchParams};
use warpnear_tests::{Device, ElementType, Found, Result, Rows};

const LISTS: usize = 4;
const DIM: usize = 12;

const CODECS: [&str; 14] = [
    "flat",
    "f16",
    "bf16",
    "sq8",
    "sq8-uniform",
    "sq8-direct",
    "sq8-signed",
    "sq6",
    "sq4",
    "sq4-uniform",
    "pq3x5",
    "pq4",
    "rpq6x4",
    "opq6x4",
];

/// Clustered f32 rows that `codec` can hold.
fn rows_for(codec: &str, rows: usize, seed: u64) -> Rows {
    let rows = Rows::clustered([rows, DIM], 6, seed);
    match codec {
        "sq8-direct" => rows.converted(ElementType::U8).converted(ElementType::F32),
        "sq8-signed" => rows.converted(ElementType::I8).converted(ElementType::F32),
        _ => rows,
    }
}

fn params(codec: &str) -> IndexParams {
    IndexParams::new().lists(LISTS).iterations(3).codec(codec.parse::<Codec>().unwrap())
}

/// 300 rows on the CPU, under ids that are no row numbers.
fn small_index(codec: &str, params: &IndexParams) -> Result<warpnear_ivf::Index> {
    let rows = rows_for(codec, 300, 1);
    let mut index = warpnear_ivf::Index::train(&Device::cpu(), &rows, params)?;
    index.add_with_ids(&rows, &Vec::from_iter((0..300).map(|row| row * 7 + 1_000)))?;
    Ok(index)
}

fn contents(index: &warpnear_ivf::Index) -> Result<Vec<ListContents>> {
    (0..index.lists()).map(|list| index.read_list(list)).collect()
}

fn found_in(index: &warpnear_ivf::Index, queries: &Rows) -> Result<Found> {
    index.search(queries, 5, &SearchParams::new().probes(2)).map(Found::from)
}

/// Devices round differently, so only near ties may differ.
#[track_caller]
fn assert_same_neighbours(ours: &Found, theirs: &Found) {
    let is_near = |a: f32, b: f32| a == b || (a - b).abs() <= 1e-4 * (1.0 + a.abs());
    assert!(
        ours.distances.iter().zip(&theirs.distances).all(|(&a, &b)| is_near(a, b)),
        "{ours:?}\n{theirs:?}"
    );
    let same = ours.ids.iter().zip(&theirs.ids).filter(|(a, b)| a == b).count();
    assert!(same * 100 >= ours.ids.len() * 99, "{ours:?}\n{theirs:?}");
}

/// Lends `work` a name in an empty folder.
fn with_path<R>(work: impl FnOnce(&Path) -> R) -> R {
    let folder = tempfile::tempdir().unwrap();
    work(&folder.path().join("index"))
}
