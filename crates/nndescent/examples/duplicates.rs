//! Finds near-duplicates with a k-nearest-neighbour graph.
//!
//! `cargo run --release -p warpnear-nndescent --example duplicates`

use std::ops::ControlFlow;

use warpnear_nndescent::{Device, GraphParams, MatrixView, Metric, Result, build_with_progress};

const ROWS: usize = 50_000;
const DIM: usize = 32;
const K: usize = 10;

fn main() -> Result<()> {
    // Each row samples a wave of its own frequency and phase. Three rows are scaled copies of others.
    let wave = |row: usize, at: usize| {
        let [frequency, phase] = [0.618_034, 0.754_877_7].map(|step| (row as f64 * step).fract() as f32);
        ((0.5 + 2.5 * frequency) * at as f32 + 6.0 * phase).sin()
    };
    let mut values = Vec::from_iter((0..ROWS * DIM).map(|index| wave(index / DIM, index % DIM)));
    for (copy, original) in [(7, 40_000), (1_234, 99), (31_000, 30_000)] {
        (0..DIM).for_each(|at| values[copy * DIM + at] = 3.0 * wave(original, at));
    }

    let (rows, params) = (MatrixView::from_slice(&values, [ROWS, DIM])?, GraphParams::new());
    let graph = build_with_progress(&Device::auto(), rows, K, &params.metric(Metric::Cosine), |progress| {
        eprint!("\r{:3.0}%", 100.0 * progress.done);
        ControlFlow::Continue(())
    })?;
    eprintln!("\r{} rounds, and a recall of about {:.3}", graph.rounds, graph.recall.unwrap_or(f64::NAN));

    let (ids, distances) = (graph.neighbors.ids.to_vec()?, graph.neighbors.distances.to_vec()?);
    for row in (0..ROWS).filter(|row| distances[row * K] < 1e-9 && (*row as i64) < ids[row * K]) {
        println!("rows {row} and {} point the same way", ids[row * K]);
    }
    Ok(())
}
