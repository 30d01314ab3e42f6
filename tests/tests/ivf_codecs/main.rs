//! IVF indexes under every codec and id storage.

mod append;
mod batches;
mod ids;
mod parts;
mod rabitq;
mod range;
mod search;

use warpnear_ivf::{Codec, Index, IndexParams, ListContents, Rotation, SearchParams};
use warpnear_tests::{Device, ElementType, Found, Metric, Reference, Result, Rows, is_simulated, sized};

const LISTS: usize = 4;

/// Odd, and divided by none of the PQ counts.
const DIM: usize = 13;

const CODECS: [Codec; 16] = [
    Codec::Flat,
    Codec::F16,
    Codec::Bf16,
    Codec::Sq8,
    Codec::Sq8Uniform,
    Codec::Sq8Direct,
    Codec::Sq8Signed,
    Codec::Sq6,
    Codec::Sq4,
    Codec::Sq4Uniform,
    Codec::pq(6, 4),
    Codec::pq(5, 5),
    Codec::pq(4, 8),
    Codec::rotated_pq(6, 4, Rotation::Random),
    Codec::rotated_pq(6, 4, Rotation::Learned),
    Codec::rq(7),
];

/// One codec of each family, for what does not depend on the details of a code.
const FAMILIES: [Codec; 4] =
    [Codec::Flat, Codec::Sq6, Codec::pq(6, 4), Codec::rotated_pq(6, 4, Rotation::Random)];

/// Every codec, but for those whose training is too slow to simulate.
fn codecs(device: &Device) -> impl Iterator<Item = Codec> {
    let simulated = is_simulated(device);
    let is_simulated = |codec: Codec| codec == Codec::pq(4, 8) || codec.rotation() == Rotation::Learned;
    CODECS.into_iter().filter(move |&codec| !(simulated && is_simulated(codec)))
}

fn row_count(device: &Device) -> usize {
    sized(device, [100, 600, 5_000])
}

/// Clustered f32 rows that `codec` can hold.
fn rows_for(codec: Codec, rows: usize, seed: u64) -> Rows {
    let rows = Rows::clustered([rows, DIM], 6, seed);
    match codec {
        Codec::Sq8Direct => rows.converted(ElementType::U8).converted(ElementType::F32),
        Codec::Sq8Signed => rows.converted(ElementType::I8).converted(ElementType::F32),
        _ => rows,
    }
}

fn params(codec: Codec) -> IndexParams {
    IndexParams::new().lists(LISTS).iterations(3).codec(codec)
}

/// An empty index on `device`. Where that is simulated, the CPU trains it.
fn trained(device: &Device, rows: &Rows, params: &IndexParams) -> Result<Index> {
    match is_simulated(device) {
        true => Index::train(&Device::cpu(), rows, params)?.to_device(device),
        false => Index::train(device, rows, params),
    }
}

fn built(device: &Device, rows: &Rows, params: &IndexParams) -> Result<Index> {
    let mut index = trained(device, rows, params)?;
    index.add(rows)?;
    Ok(index)
}

fn every_list() -> SearchParams {
    SearchParams::new().probes(usize::MAX)
}

fn contents(index: &Index) -> Result<Vec<ListContents>> {
    (0..index.lists()).map(|list| index.read_list(list)).collect()
}

fn reconstructed(index: &Index, ids: &[i64]) -> Result<Rows> {
    Ok(Rows::from_values(index.reconstruct(ids)?.to_vec()?, index.dim()))
}

fn row_numbers(rows: usize) -> Vec<i64> {
    (0..rows as i64).collect()
}

/// Asserts that probing every list is an exact search of the decoded rows.
#[track_caller]
fn assert_searches_decoded_rows(index: &Index, queries: &Rows, k: usize) -> Result<Found> {
    let ids: Vec<i64> = contents(index)?.into_iter().flat_map(|list| list.ids).collect();
    let found = Found::from(index.search(queries, k, &every_list())?);
    println!("{index:?}");
    Reference::new(&reconstructed(index, &ids)?, queries, index.metric())
        .ids(&ids)
        .assert_exact(found.clone());
    Ok(found)
}

/// The metrics that `codec` can be searched under.
fn metrics(codec: Codec) -> impl Iterator<Item = Metric> {
    Metric::NUMERIC.iter().copied().filter(move |&metric| match metric {
        Metric::L1 => codec.rotation() == Rotation::None,
        Metric::Cosine => !matches!(codec, Codec::Sq8Direct | Codec::Sq8Signed),
        _ => true,
    })
}
