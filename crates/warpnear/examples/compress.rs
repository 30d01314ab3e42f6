//! Compresses a file of vectors, finds the cheapest search with a recall of 0.95, and saves the index.
//!
//! `cargo run --release -p warpnear --example compress -- BASE QUERIES INDEX`

use warpnear::io::VectorFile;
use warpnear::ivf::{Codec, Index, IndexParams};
use warpnear::tune::TuneParams;
use warpnear::{Device, Error, Result};

fn main() -> Result<()> {
    let [base, queries, path] = <[_; 3]>::try_from(Vec::from_iter(std::env::args_os().skip(1)))
        .map_err(|_| Error::InvalidInput("give BASE QUERIES INDEX".into()))?;
    let (base, queries) = (VectorFile::open(base)?, VectorFile::open(queries)?);

    // A byte for every four dimensions: a sixteenth of f32.
    let codec = Codec::pq(base.vectors().dim().div_ceil(4), 8);
    let index = Index::build(&Device::auto(), &base, &IndexParams::new().codec(codec))?;
    println!("{} rows take {} bytes as {codec}", index.len(), index.memory_bytes());

    let best = index.tune(&base, &queries, &TuneParams::new(0.95))?.best;
    println!(
        "{} probes, oversampling {:?}: recall {:.3} in {:?}",
        best.effort, best.oversample, best.recall, best.time
    );
    index.save(path)
}
