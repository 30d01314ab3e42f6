//! Graphs by NN-Descent.

use warpnear_nndescent::{GraphParams, Start, build};
use warpnear_tests::{Device, Found, Layout, Reference, Result, Rows, on_devices, sized};

use crate::{HAMMING, hashes, noise};

on_devices!(a_descent_finds_the_neighbours: cpu, simulator, cuda);
on_devices!(copies_and_few_rows_give_sound_lists: cpu, simulator, cuda);

/// The most rows of a graph that are compared with the reference.
const CHECKED_ROWS: usize = 150;

fn by_descent<'a>(device: &Device) -> GraphParams<'a> {
    GraphParams::new().metric(HAMMING).exact_below(0).recall_sample(sized(device, [64, 512, 512]))
}

/// Checks the lists of the first rows, and returns their recall. A tie with the last true neighbour counts.
fn checked_recall(rows: &Rows, Found { ids, distances, k }: Found) -> f64 {
    assert!(ids.chunks(k).zip(0..).all(|(list, row)| !list.contains(&row) && !list.contains(&-1)));
    let first = rows.select(0..rows.rows().min(CHECKED_ROWS));
    let (reference, count) = (Reference::new(rows, &first, HAMMING), first.rows() * k);
    let found = Found { ids: ids[..count].to_vec(), distances: distances[..count].to_vec(), k };
    reference.assert_true_distances(&found);
    let truth = reference.nearest(k + 1);
    let hits = |row| found.row(row).1.iter().filter(|&&distance| distance <= truth.row(row).1[k]).count();
    (0..first.rows()).map(hits).sum::<usize>() as f64 / count as f64
}

fn a_descent_finds_the_neighbours(device: &Device) -> Result<()> {
    let count = sized(device, [520, 6_000, 50_000]);
    let cases = [(21, Start::Cells), (144, Start::Cells), (4, Start::Cells), (32, Start::Random)];
    for (bytes, start) in cases.into_iter().take(sized(device, [2, 4, 4])) {
        let (rows, params) = (hashes([count, bytes], 1), by_descent(device).start(start));
        let graph = build(device, &rows.laid_out(device, Layout::GAPPED[bytes % 4])?, 8, &params)?;
        let (estimate, found) = (graph.recall.expect("there is a sample"), Found::from(graph.neighbors));
        assert!(
            sized(device, [true, false, false])
                || found == build(device, &rows, 8, &params)?.neighbors.into()
        );
        let recall = checked_recall(&rows, found);
        assert!(
            recall >= 0.97 && (recall - estimate).abs() < 0.03,
            "{bytes} bytes: {recall}, not {estimate}"
        );
    }
    Ok(())
}

fn copies_and_few_rows_give_sound_lists(device: &Device) -> Result<()> {
    let copies = noise([1, 6], 1).select(vec![0; sized(device, [130, 2_000, 2_000])]);
    assert_eq!(
        checked_recall(&copies, build(device, &copies, 5, &by_descent(device))?.neighbors.into()),
        1.0
    );

    let (few, exactly) = (noise([40, 3], 2), GraphParams::new().metric(HAMMING));
    assert_eq!(checked_recall(&few, build(device, &few, 5, &exactly)?.neighbors.into()), 1.0);
    let with_selves = Found::from(build(device, &few, 41, &exactly.include_self(true))?.neighbors);
    Reference::new(&few, &few, HAMMING).assert_exact(with_selves);
    Ok(())
}
