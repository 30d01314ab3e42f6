//! Options, limits, failures and repeatability.

use std::ops::ControlFlow;

use warpnear_nndescent::{GraphParams, Progress, Start, build, build_with_progress, internal};
use warpnear_tensor::MatrixView;
use warpnear_tests::{
    Device, Error, Found, Metric, Reference, Result, Rows, assert_error, distance, fail_each_allocation,
    on_devices, on_real_devices, recall, sized,
};

use crate::{assert_well_formed, by_descent};

fn few_rows_get_their_exact_graph(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [30, 300, 3000]), 9], 1).spoiled([4]);
    for (&metric, k) in Metric::NUMERIC.iter().zip([1, 7, 29, 40, 5000]) {
        let graph = build(device, &rows, k, &GraphParams::new().metric(metric))?;
        let others = |own| (0..rows.rows()).filter(move |&row| row != own);
        Reference::new(&rows, &rows, metric).assert_exact_among(&graph.neighbors, others);
        assert_eq!((graph.recall, graph.rounds), (Some(1.0), 0));
    }
    for (count, k) in [(0, 3), (1, 3), (2, 3), (5, 0)] {
        for params in [GraphParams::new(), by_descent(Metric::L2)] {
            let rows = rows.select(0..count);
            assert_well_formed(&rows, &build(device, &rows, k, &params)?.neighbors.into());
        }
    }
    Ok(())
}
on_devices!(few_rows_get_their_exact_graph: cpu, simulator, cuda);

fn each_row_can_come_first_in_its_own_list(device: &Device) -> Result<()> {
    // Each row has a twin, which ties with it.
    let count = sized(device, [50, 1000, 10_000]);
    let rows = Rows::gaussian([count / 2, 10], 2).select((0..count).map(|row| row / 2)).spoiled([9]);
    for (metric, k) in [(Metric::L2, 6), (Metric::InnerProduct, 6), (Metric::Cosine, 1)] {
        for params in [GraphParams::new().metric(metric), by_descent(metric)] {
            let without = Found::from(build(device, &rows, k - 1, &params)?.neighbors);
            let with = Found::from(build(device, &rows, k, &params.include_self(true))?.neighbors);
            for row in 0..count {
                let (ids, distances) = with.row(row);
                assert_eq!((&ids[1..], &distances[1..]), without.row(row));
                if row == 9 {
                    assert_eq!((ids[0], distances[0]), (-1, metric.padding()));
                } else {
                    let own = distance(metric, rows.row(row), rows.row(row));
                    assert!(
                        ids[0] == row as i64 && (f64::from(distances[0]) - own).abs() <= 1e-5 * own + 1e-12
                    );
                }
            }
        }
    }
    Ok(())
}
on_devices!(each_row_can_come_first_in_its_own_list: cpu, simulator, cuda);

fn a_seed_gives_the_same_bytes(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [0, 5000, 200_000]), 40], 3);
    for (metric, start) in [(Metric::L2, Start::Cells), (Metric::L1, Start::Random)] {
        let params = by_descent(metric).start(start).max_rounds(2).target_recall(1.0);
        let graph = |seed| {
            build(device, &rows, 12, &params.clone().seed(seed)).map(|graph| Found::from(graph.neighbors))
        };
        let first = graph(1)?;
        assert!(first == graph(1)? && first != graph(2)?);
    }
    Ok(())
}
on_real_devices!(a_seed_gives_the_same_bytes);

#[test]
fn the_order_of_a_cards_threads_does_not_matter() -> Result<()> {
    let (rows, params) =
        (Rows::gaussian([250, 20], 4), by_descent(Metric::L2).start(Start::Random).max_rounds(1));
    let cards = [warpnear_tests::devices::simulator(), warpnear_tests::devices::simulator_hopper()];
    let [first, second] = cards.map(|card| build(&card.unwrap(), &rows, 8, &params));
    assert!(Found::from(first?.neighbors) == Found::from(second?.neighbors));
    Ok(())
}

fn a_small_budget_only_takes_more_steps(device: &Device) -> Result<()> {
    let (rows, device) = (Rows::clustered([5000, 16], 20, 5), device.clone().with_scratch_budget(200_000));
    crate::assert_recall(&device, &rows, 10, (Metric::L2, by_descent(Metric::L2)), 0.98).map(drop)
}
on_real_devices!(a_small_budget_only_takes_more_steps);

fn positions_are_the_graphs_ids(device: &Device) -> Result<()> {
    let rows = Rows::clustered([2000, 16], 20, 6).spoiled([5]);
    for params in [GraphParams::new(), by_descent(Metric::L2)] {
        let positions = internal::positions(device, &rows, 12, &params, &mut |_| ControlFlow::Continue(()))?;
        let ids = Vec::from_iter(positions.to_vec()?.into_iter().map(|row| i64::from(row as i32)));
        let found = Found { distances: vec![0.0; ids.len()], ids, k: 12 };
        assert_well_formed(&rows, &found);
        assert!(recall(found, build(device, &rows, 12, &params)?.neighbors) > 0.98);
    }
    Ok(())
}
on_real_devices!(positions_are_the_graphs_ids);

fn progress_is_reported_and_can_cancel(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([2000, 24], 7);
    for params in [GraphParams::new(), by_descent(Metric::L2), by_descent(Metric::L2).start(Start::Random)] {
        let mut seen = Vec::<Progress>::new();
        let graph = build_with_progress(device, &rows, 8, &params, |progress| {
            seen.push(progress.clone());
            ControlFlow::Continue(())
        })?;
        let last = seen.last().unwrap();
        assert!(
            seen.is_sorted_by_key(|progress| progress.done)
                && last.done == 1.0
                && last.rounds == graph.rounds
        );
        for allowed in [0, seen.len() / 2, seen.len() - 1] {
            let mut calls = 0;
            let outcome = build_with_progress(device, &rows, 8, &params, |_| {
                calls += 1;
                if calls > allowed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            assert!(matches!(outcome, Err(Error::Cancelled)) && calls == allowed + 1);
        }
    }
    Ok(())
}
on_real_devices!(progress_is_reported_and_can_cancel);

fn bad_requests_are_explained(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([3, 4], 8);
    let attempt = |params: GraphParams<'_>| build(device, &rows, 2, &params);
    let from = |ids| {
        MatrixView::from_slice(ids, [ids.len(), 1]).map(|ids| by_descent(Metric::L2).start(Start::Graph(ids)))
    };
    assert_error(attempt(from(&[1, 0])?), &["2 rows for 3 vectors"]);
    assert_error(attempt(from(&[1, 3, 0])?), &["row 1", "id 3", "3 rows"]);
    assert_error(attempt(from(&[1, 0, -2])?), &["row 2", "id -2"]);
    assert_error(attempt(GraphParams::new().target_recall(99.0)), &["99", "from 0 to 1"]);
    assert_error(attempt(GraphParams::new().target_recall(f64::NAN)), &["NaN"]);
    assert_error(build(device, &rows, usize::MAX, &GraphParams::new()), &["k is"]);
    Ok(())
}
on_devices!(bad_requests_are_explained: cpu, simulator, cuda);

fn running_out_of_memory_is_an_error(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [40, 600, 600]), 10], 9);
    let params = by_descent(Metric::L2).max_rounds(1).target_recall(1.0);
    let nothing_is_held = |_: &()| {
        assert_eq!(device.ledger().used(), 0);
        Ok(())
    };
    let graph = fail_each_allocation(device, &mut (), |_| build(device, &rows, 4, &params), nothing_is_held)?;
    assert_well_formed(&rows, &graph.neighbors.into());
    Ok(())
}
on_devices!(running_out_of_memory_is_an_error: cpu, simulator, cuda);
