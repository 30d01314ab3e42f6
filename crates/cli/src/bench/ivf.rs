//! The `ivf-*` jobs.

use std::ops::Range;

use serde_json::Value;
use warpnear_core::Result;
use warpnear_ivf::{Codec, Index, IndexParams, Rotation, SearchParams};
use warpnear_tensor::Matrix;

use super::Bench;
use super::timing::rounded;

const PROBES: &[usize] = &[4, 8, 16, 32, 64, 128];
const CODEC_PROBES: usize = 16;
const TRAINING_ROWS_PER_LIST: usize = 256;
const STREAM_BATCH: usize = 1_000;
const STREAM_BATCHES: usize = 100;
const OVERSAMPLE: f64 = 4.0;

pub fn flat(bench: &Bench<'_>) -> Result<()> {
    measure(bench, "ivf-flat", IndexParams::new()).map(drop)
}

pub fn sq8(bench: &Bench<'_>) -> Result<()> {
    measure(bench, "ivf-sq8", IndexParams::new().codec(Codec::Sq8)).map(drop)
}

pub fn rq4(bench: &Bench<'_>) -> Result<()> {
    measure(bench, "ivf-rq4", IndexParams::new().codec(Codec::rq(4))).map(drop)
}

pub fn pq(bench: &Bench<'_>) -> Result<()> {
    let index = measure(bench, "ivf-pq", IndexParams::new().codec(Codec::pq(pq_codes(bench.base.dim()), 8)))?;
    bench.sweep(&format!("ivf-pq search + refine {OVERSAMPLE}x"), PROBES, |queries, probes| {
        let params = SearchParams::new().probes(probes).oversample(OVERSAMPLE);
        index.search_and_refine(bench.base, queries, bench.k, &params)
    })
}

/// What each kind of codec takes, finds and costs, from the largest codes to the smallest.
pub fn codecs(bench: &Bench<'_>) -> Result<()> {
    let &Bench { device, base, queries, k, .. } = bench;
    let (quarter, sixteenth) = (base.dim().div_ceil(4), base.dim().div_ceil(16));
    let scalars = [Codec::Flat, Codec::F16, Codec::Bf16, Codec::Sq8, Codec::Sq6, Codec::Sq4];
    let rabitq = [7, 4, 2, 1].map(Codec::rq);
    let products = [Codec::pq(quarter, 8), Codec::pq(quarter, 4), Codec::pq(sixteenth, 8)];
    let rotated =
        [Rotation::Random, Rotation::Learned].map(|rotation| Codec::rotated_pq(sixteenth, 8, rotation));
    let probes = bench.options.efforts.first().copied().unwrap_or(CODEC_PROBES);
    let (params, search) = (IndexParams::new().lists(lists(base.rows())), SearchParams::new().probes(probes));
    for codec in scalars.into_iter().chain(rabitq).chain(products).chain(rotated) {
        let params = params.clone().codec(codec).metric(bench.metric).seed(bench.seed);
        if codec.check(base.dim(), bench.metric).is_err() {
            continue;
        }
        let (build, index) = bench.time_once(|| Ok(()), |()| Index::build(device, base, &params))?;
        let (timing, found) = bench.time(3, || index.search(queries, k, &search))?;
        let alone = bench.time(51, || index.search(queries.slice_rows(0..1)?, k, &search))?.0;
        let refined = index.search_and_refine(base, queries, k, &search.clone().oversample(OVERSAMPLE))?;
        let details = [
            ("effort", probes.into()),
            ("code_bytes", index.code_bytes().into()),
            ("recall", rounded(bench.recall(&found)?)),
            ("refined_recall", rounded(bench.recall(&refined)?)),
            ("one_query_ms", rounded(alone.ms)),
            ("build_ms", rounded(build.ms)),
        ];
        bench.report(&format!("ivf codec {codec}"), &timing, &details)?;
    }
    Ok(())
}

/// The peers' code counts for the benchmark sets, and a code for every four dimensions of another set.
pub fn pq_codes(dim: usize) -> usize {
    match dim {
        96 => 48,
        768 => 96,
        _ => dim.div_ceil(4),
    }
}

/// The peers' list counts for the benchmark sets, and fewer for a small set.
pub fn lists(rows: usize) -> usize {
    if rows < 2_000_000 { rows.isqrt().next_power_of_two().min(1024) } else { 4096 }
}

/// The index's bytes on the device, and their ratio to those of its codes and ids.
fn memory(index: &Index) -> [(&'static str, Value); 2] {
    let (held, needed) = (index.memory_bytes(), index.len() * (index.code_bytes() + size_of::<i64>()));
    [("memory_bytes", held.into()), ("memory_ratio", rounded(held as f64 / needed as f64))]
}

/// Times training, appends and searches, and returns the full index.
fn measure(bench: &Bench<'_>, kind: &str, params: IndexParams) -> Result<Index> {
    let &Bench { device, base, .. } = bench;
    let (rows, lists) = (base.rows(), lists(base.rows()));
    let params = params.lists(lists).metric(bench.metric).seed(bench.seed);
    let training = base.slice_rows(0..rows.min(TRAINING_ROWS_PER_LIST * lists))?;
    let ids = Matrix::from_vec(device, (0..rows as i64).collect(), [rows, 1])?;
    let train = || Index::train(device, training, &params);
    let add = |mut index: Index, range: Range<usize>| {
        index.add_with_ids(base.slice_rows(range.clone())?, ids.view().slice_rows(range)?)?;
        Ok(index)
    };

    bench.report(&format!("{kind} train"), &bench.time(1, train)?.0, &[])?;

    // Small appends go to an index that is nearly full.
    let stream_batches = STREAM_BATCHES.min(rows / STREAM_BATCH / 2);
    let head = rows - stream_batches * STREAM_BATCH;
    let stream = |index| {
        (head..rows)
            .step_by(STREAM_BATCH)
            .try_fold(index, |index, start| add(index, start..start + STREAM_BATCH))
    };
    if stream_batches > 0 {
        let (mut timing, index) = bench.time_once(|| add(train()?, 0..head), stream)?;
        timing.ms /= stream_batches as f64;
        bench.report(&format!("{kind} append {STREAM_BATCH} rows"), &timing, &memory(&index))?;
    }

    // FlashLib can only do both at once.
    let timing = bench
        .time(1, || Index::train(device, base, &params).and_then(|mut index| index.add(base).map(|_| index)))?
        .0;
    bench.report(&format!("{kind} train + append all"), &timing, &[])?;

    let (timing, index) = bench.time_once(train, |index| add(index, 0..rows))?;
    bench.report(&format!("{kind} append all"), &timing, &memory(&index))?;

    bench.sweep(&format!("{kind} search"), PROBES, |queries, probes| {
        index.search(queries, bench.k, &SearchParams::new().probes(probes))
    })?;
    Ok(index)
}
