//! Ranks another search's candidates by their exact distance.
//!
//! `cargo run -p warpnear-refine --example rerank`

use warpnear_refine::{Device, MatrixView, Metric, RefineParams, Result, refine};

fn main() -> Result<()> {
    let base = MatrixView::from_slice(&[0.0f32, 0.0, 3.0, 4.0, 1.0, 1.0, 9.0, 9.0], [4, 2])?;
    let query = MatrixView::from_slice(&[3.0f32, 3.0], [1, 2])?;
    let candidates = MatrixView::from_slice(&[3i64, 0, -1, 1], [1, 4])?;
    let found = refine(&Device::auto(), base, query, candidates, 2, &RefineParams::new().metric(Metric::L1))?;
    let (ids, distances) = (found.ids.to_vec()?, found.distances.to_vec()?);
    println!("rows {ids:?} are at {distances:?}");
    assert_eq!(ids, [1, 0]);
    Ok(())
}
