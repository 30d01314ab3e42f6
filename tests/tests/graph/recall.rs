//! How many of the true neighbours a descent finds.

use warpnear_nndescent::{GraphParams, Start, build};
use warpnear_tensor::MatrixView;
use warpnear_tests::{
    Device, Found, Metric, Reference, Result, Rows, on_devices, on_large_devices, on_real_devices,
    on_threads, recall, sized,
};

use crate::{assert_recall, assert_well_formed, by_descent, checked_recall};

fn from_random_start(device: &Device, metric: Metric, rows: &Rows, k: usize) -> Result<()> {
    let params = by_descent(metric).start(Start::Random);
    let graph = assert_recall(device, rows, k, (metric, params), 0.95)?;
    assert!(graph.rounds > 0);
    Ok(())
}

fn a_random_start_descends(device: &Device) -> Result<()> {
    let simulated = [[200, 31, 8], [150, 4, 8], [150, 150, 8], [150, 16, 8], [150, 70, 8]];
    let real = [[4000, 31, 32], [2000, 4, 64], [2000, 256, 32], [2000, 16, 64], [2000, 64, 32]];
    let shapes = sized(device, [simulated, real, real]);
    Metric::NUMERIC.iter().zip(shapes).try_for_each(|(&metric, [count, dim, k])| {
        from_random_start(device, metric, &Rows::clustered([count, dim], 10, dim as u64), k)
    })
}
on_devices!(a_random_start_descends: cpu, simulator, cuda);

fn a_random_start_descends_in_every_shape(device: &Device) -> Result<()> {
    const DIMS: [usize; 6] = [4, 16, 31, 64, 256, 1024];
    on_threads(2 * DIMS.len(), |thread| {
        let (count, dim) = ([2000, 4000][thread % 2], DIMS[thread / 2]);
        let rows = Rows::clustered([count, dim], 10, dim as u64);
        let mut cases = Metric::NUMERIC.iter().flat_map(|&metric| [(metric, 32), (metric, 64)]);
        cases.try_for_each(|(metric, k)| from_random_start(device, metric, &rows, k))
    })
}
on_large_devices!(a_random_start_descends_in_every_shape);

fn cells_give_a_good_start(device: &Device) -> Result<()> {
    let rows = Rows::clustered([sized(device, [520, 6000, 50_000]), 24], 30, 1);
    for metric in sized(device, [&[Metric::L2][..], Metric::NUMERIC, Metric::NUMERIC]) {
        assert_recall(device, &rows, 10, (*metric, by_descent(*metric).max_rounds(0)), 0.85)?;
    }
    Ok(())
}
on_devices!(cells_give_a_good_start: cpu, simulator_hopper, cuda);

fn l1_is_not_l2(device: &Device) -> Result<()> {
    // With heavy tails, a few large gaps decide L2 and many small ones L1.
    let rows = Rows::gaussian([sized(device, [160, 3000, 30_000]), 12], 2).map(|value| value.powi(3));
    let first = rows.select(0..100);
    let [l1, l2] = [Metric::L1, Metric::L2].map(|metric| Reference::new(&rows, &first, metric).nearest(11));
    assert!(recall(l2, l1) < 0.85);
    assert_recall(device, &rows, 10, (Metric::L1, by_descent(Metric::L1)), 0.98).map(drop)
}
on_devices!(l1_is_not_l2: cpu, simulator, cuda);

fn the_estimate_is_near_the_recall(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [0, 5000, 50_000]), 32], 3);
    let params = by_descent(Metric::L2).start(Start::Random).recall_sample(400);
    let mut rounds = Vec::new();
    for target in [0.3, 0.8, 0.97] {
        let graph = build(device, &rows, 16, &params.clone().target_recall(target))?;
        let (estimate, recall) = (graph.recall.unwrap(), checked_recall(&rows, Metric::L2, &graph));
        assert!(estimate >= target && (estimate - recall).abs() < 0.05, "{estimate} for {recall}");
        rounds.push(graph.rounds);
    }
    assert!(rounds.is_sorted() && rounds[0] < rounds[2], "{rounds:?}");
    Ok(())
}
on_real_devices!(the_estimate_is_near_the_recall);

fn without_a_sample_it_stops_when_little_changes(device: &Device) -> Result<()> {
    let (rows, params) = (Rows::clustered([3000, 16], 5, 4), by_descent(Metric::L2).start(Start::Random));
    let graph = assert_recall(device, &rows, 16, (Metric::L2, params.recall_sample(0)), 0.99)?;
    assert!(graph.recall.is_none() && graph.rounds < 20);
    Ok(())
}
on_real_devices!(without_a_sample_it_stops_when_little_changes);

fn the_callers_graph_is_kept_and_improved(device: &Device) -> Result<()> {
    let (rows, k) =
        (Rows::gaussian([sized(device, [120, 1500, 1500]), 20], 5).spoiled([7]), sized(device, [6, 40, 40]));
    let Found { mut ids, .. } = Reference::new(&rows, &rows, Metric::L2).nearest(k + 1);
    let start = |ids: &[i64], rounds, least| {
        let start = Start::Graph(MatrixView::from_slice(ids, [rows.rows(), k + 1])?);
        assert_recall(
            device,
            &rows,
            k,
            (Metric::L2, by_descent(Metric::L2).start(start).max_rounds(rounds)),
            least,
        )
    };
    start(&ids, 0, 0.995)?;
    // Gaps, repeats and a row that is not finite.
    ids.iter_mut().enumerate().for_each(|(at, id)| *id = [*id, -1, 7, 3, 3][at % 5]);
    start(&ids, 100, 0.97).map(drop)
}
on_devices!(the_callers_graph_is_kept_and_improved: cpu, simulator, cuda);

fn any_degree_works(device: &Device) -> Result<()> {
    let count = sized(device, [100, 1200, 6000]);
    let rows = Rows::clustered([count, 12], 4, 6);
    for &k in sized(device, [&[1, 70][..], &[1, 5, 100, 300], &[1, 5, 100, 300, 1024]]) {
        assert_recall(device, &rows, k, (Metric::L2, by_descent(Metric::L2).start(Start::Random)), 0.95)?;
    }
    // Lists are filled even where the descent is cut short, and padded where there are too few rows.
    let (few, params) = (rows.select(0..60), by_descent(Metric::L2).start(Start::Random).max_rounds(0));
    for k in [50, 80] {
        assert_well_formed(&few, &build(device, &few, k, &params)?.neighbors.into());
    }
    Ok(())
}
on_devices!(any_degree_works: cpu, simulator, cuda);

fn round_and_prime_row_counts_do_equally_well(device: &Device) -> Result<()> {
    for count in sized(device, [[0; 3], [8192, 8209, 9000], [1 << 20, 1_000_003, 1_000_000]]) {
        assert_recall(
            device,
            &Rows::clustered([count, 12], 50, 7),
            16,
            (Metric::L2, GraphParams::new()),
            0.985,
        )?;
    }
    Ok(())
}
on_real_devices!(round_and_prime_row_counts_do_equally_well);

fn uneven_norms_do_not_mislead_the_inner_product(device: &Device) -> Result<()> {
    let count = sized(device, [520, 10_000, 200_000]);
    let (directions, lengths) = (Rows::clustered([count, 24], 40, 8), Rows::gaussian([count, 1], 9));
    let rows = Rows::from_fn([count, 24], |row, column| {
        (directions.row(row)[column] + 1.0) * (0.3 * lengths.row(row)[0]).exp()
    });
    let metric = Metric::InnerProduct;
    assert_recall(device, &rows, 16, (metric, by_descent(metric).max_rounds(0)), 0.98).map(drop)
}
on_devices!(uneven_norms_do_not_mislead_the_inner_product: cpu, simulator, cuda);
