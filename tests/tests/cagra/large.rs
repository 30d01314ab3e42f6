//! An index that 32-bit offsets cannot address.

use rayon::prelude::*;
use warpnear_cagra::{Ids, Index, IndexParams, MatrixView};
use warpnear_tests::{Device, Found, Result, on_large_devices};

use crate::width;

/// The rows are the points of a cubic lattice, with each coordinate repeated: 4.4 GB of bytes.
const SIDE: usize = 164;
const STEPS: [usize; 3] = [1, SIDE, SIDE * SIDE];
const ROWS: usize = SIDE.pow(3);
const REPEATS: usize = 333;
const DIM: usize = 3 * REPEATS;

fn points(rows: &[usize]) -> Vec<u8> {
    let mut values = vec![0; rows.len() * DIM];
    values.par_chunks_mut(DIM).zip(rows).for_each(|(values, row)| {
        values.chunks_mut(REPEATS).zip(STEPS).for_each(|(part, step)| part.fill((row / step % SIDE) as u8));
    });
    values
}

fn adjacent(row: usize) -> impl Iterator<Item = i64> {
    STEPS.into_iter().flat_map(move |step| {
        let (at, row, step) = (row / step % SIDE, row as i64, step as i64);
        [if at > 0 { row - step } else { -1 }, if at + 1 < SIDE { row + step } else { -1 }]
    })
}

fn four_gigabytes_are_walked_and_changed(device: &Device) -> Result<()> {
    let (values, graph) = (points(&Vec::from_iter(0..ROWS)), Vec::from_iter((0..ROWS).flat_map(adjacent)));
    let (rows, graph) =
        (MatrixView::from_slice(&values, [ROWS, DIM])?, MatrixView::from_slice(&graph, [ROWS, 6])?);
    let mut index = Index::from_graph(device, rows, graph, Ids::NEXT, &IndexParams::new().degree(12))?;

    let landmarks = [5, ROWS / 2, (1 << 32) / DIM, ROWS - 1];
    let (values, ids) = (points(&landmarks), landmarks.map(|row| row as i64));
    let queries = MatrixView::from_slice(&values, [4, DIM])?;
    let assert_found = |index: &Index, ids: [i64; 4]| {
        let found = Found::from(index.search(queries, 2, &width(16))?);
        assert!(found.ids.iter().step_by(2).eq(&ids), "{found:?}");
        assert_eq!(found.distances, [0.0, REPEATS as f32].repeat(4));
        Ok::<_, warpnear_cagra::Error>(())
    };
    assert_found(&index, ids)?;
    let reversed = [ids[3], ids[2], ids[1], ids[0]];
    assert_eq!(index.upsert(queries, &reversed)?.replaced, 4);
    assert_found(&index, reversed)
}

on_large_devices!(four_gigabytes_are_walked_and_changed);
