//! An index that changes: append, replace, remove, filter, and search by radius.
//!
//! `cargo run -p warpnear --example live`

use warpnear::ivf::{Index, IndexParams, SearchParams};
use warpnear::{Device, Filter, MatrixView, Result};

fn main() -> Result<()> {
    // The point (x, y) of a 100 × 100 grid is row 100 y + x.
    let grid: Vec<f32> = (0..10_000).flat_map(|row| [(row % 100) as f32, (row / 100) as f32]).collect();
    let mut index =
        Index::build(&Device::auto(), MatrixView::from_slice(&grid, [10_000, 2])?, &IndexParams::new())?;
    let (query, params) = (MatrixView::from_slice(&[50.1f32, 50.2], [1, 2])?, SearchParams::new());
    let show = |step, index: &Index, params: &SearchParams| -> Result<()> {
        println!("{step:32}{:?}", index.search(query, 3, params)?.ids.to_vec()?);
        Ok(())
    };
    show("as built", &index, &params)?;

    index.add_with_ids(query, &[777_777])?;
    show("with the query added", &index, &params)?;

    index.upsert(MatrixView::from_slice(&[0.5f32, 0.5], [1, 2])?, &[777_777])?;
    index.remove(&[5_050])?;
    show("with it moved, and 5050 removed", &index, &params)?;

    let first_column = Filter::allow((0..10_000i64).step_by(100))?;
    show("among the first column", &index, &params.clone().filter(&first_column))?;

    println!("{:32}{:?}", "within an l2 distance of 1.5", index.range_search(query, 1.5, &params)?.ids);
    Ok(())
}
