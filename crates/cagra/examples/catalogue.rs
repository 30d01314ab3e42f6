//! Keeps a graph index of a catalogue that changes, and searches it at a tuned width.
//!
//! `cargo run --release -p warpnear-cagra --example catalogue`

use std::ops::Range;

use warpnear_cagra::{Device, Filter, Index, IndexParams, Matrix, Metric, Result, TuneParams};

const ITEMS: usize = 50_000;
const DIM: usize = 48;

/// Stands in for a model: each item is a chord of three waves, with frequencies of its own.
fn embed(items: Range<usize>) -> Result<Matrix<f32>> {
    let value = |item: usize, at: usize| {
        let frequencies = [0.819_172_5, 0.671_043_6, 0.549_700_5].map(|step| (item as f64 * step).fract());
        frequencies
            .iter()
            .zip(0..)
            .map(|(own, band)| ((f64::from(band) + own) * at as f64).sin())
            .sum::<f64>()
    };
    let values = items.clone().flat_map(|item| (0..DIM).map(move |at| value(item, at) as f32));
    Matrix::from_vec(&Device::cpu(), values.collect(), [items.len(), DIM])
}

fn main() -> Result<()> {
    let params = IndexParams::new().metric(Metric::Cosine);
    let mut index = Index::build(&Device::auto(), &embed(0..ITEMS)?, &params)?;

    let sample_queries = embed(2 * ITEMS..2 * ITEMS + 500)?;
    let best = index.tune(&sample_queries, &TuneParams::new(0.99).k(5))?.best;
    println!("a width of {} gives a recall of {:.3}", best.effort, best.recall);

    let query = embed(ITEMS..ITEMS + 1)?;
    let nearest = index.search(&query, 5, &best.params)?.ids.to_vec()?;
    println!("like item {ITEMS}: {nearest:?}");

    index.add(&embed(ITEMS..ITEMS + 1_000)?)?;
    index.remove(&nearest[..2])?;
    println!("once it is added and two are gone: {:?}", index.search(&query, 5, &best.params)?.ids.to_vec()?);

    let in_stock = best.params.filter(&Filter::allow((0..index.next_id()).step_by(10))?);
    println!("among every tenth item: {:?}", index.search(&query, 5, &in_stock)?.ids.to_vec()?);

    let served = index.to_device(&Device::cpu())?;
    println!("the same from the CPU: {:?}", served.search(&query, 5, &in_stock)?.ids.to_vec()?);
    Ok(())
}
