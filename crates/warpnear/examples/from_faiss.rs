//! Searches an index that Faiss wrote, on the GPU if there is one.
//!
//! `cargo run --release -p warpnear --example from_faiss -- INDEX QUERIES`

use warpnear::io::VectorFile;
use warpnear::{Device, Error, Result, faiss};

const K: usize = 5;

fn main() -> Result<()> {
    let [index, queries] = <[_; 2]>::try_from(Vec::from_iter(std::env::args_os().skip(1)))
        .map_err(|_| Error::InvalidInput("give INDEX QUERIES".into()))?;
    let imported = faiss::import(&Device::auto(), index)?;
    imported.notes.iter().for_each(|note| eprintln!("note: {note}"));

    let found = imported.index.search(&VectorFile::open(queries)?, K, &imported.search_params())?;
    for (query, ids) in found.ids.to_vec()?.chunks(K).enumerate().take(10) {
        println!("query {query}: {ids:?}");
    }
    Ok(())
}
