//! Where inputs live, scratch memory, failures, repeatability and threads.

use warpnear_simulator::Simulator;
use warpnear_tensor::{MAX_DIM, MAX_ROWS};
use warpnear_tests::{
    Device, ELEMENT_TYPES, ElementType, Error, Layout, MatrixView, Metric, Reference, Result, Rows,
    assert_error, fail_each_allocation, sized,
};

use crate::trial::{FEW, Trial, assert_exact};

for_every_method!(on_every_device:
    strided_and_misaligned_views_work,
    inputs_may_be_on_other_devices,
    a_small_scratch_budget_is_enough,
    bad_shapes_are_errors_that_name_them,
    running_out_of_memory_is_an_error,
    results_repeat_to_the_byte,
    threads_search_side_by_side,
);

fn strided_and_misaligned_views_work(trial: &Trial) -> Result<()> {
    let variants: Vec<_> = (0..sized(trial.device, [8, 20, 20])).map(|turn| (turn % 4, turn % 5)).collect();
    for ((layout, element), metric, queries) in trial.cases(&variants) {
        let (base, queries) = trial.gaussian(if layout == 3 { 27 } else { 32 }, queries);
        let [base, queries] = [base, queries].map(|rows| rows.converted(ELEMENT_TYPES[element]));
        let placed_base = base.laid_out(trial.device, Layout::GAPPED[layout])?;
        let placed_queries = queries.laid_out(trial.device, Layout::GAPPED[(layout + element) % 4])?;
        assert_exact(&base, &queries, metric, &trial.search(&placed_base, &placed_queries, 5, metric)?);
    }
    Ok(())
}

fn inputs_may_be_on_other_devices(trial: &Trial) -> Result<()> {
    let (here, host, other) = (trial.device, &Device::cpu(), &Simulator::ampere().device());
    let places = [(host, host), (host, here), (here, host), (here, other), (other, here)];
    for ((base_place, query_place), metric, queries) in trial.cases(&places) {
        let (base, queries) = trial.gaussian(7, queries);
        // Refinement runs where the base is, and that may be the simulator.
        let base =
            base.select(0..if base_place == other { 40 } else { base.rows() }).converted(ElementType::F16);
        let placed_base = base.laid_out(base_place, Layout::GAPPED[3])?;
        let found = trial.search(&placed_base, &queries.on(query_place)?, 5, metric)?;
        assert_exact(&base, &queries, metric, &found);
    }
    Ok(())
}

fn a_small_scratch_budget_is_enough(trial: &Trial) -> Result<()> {
    for (turn, (budget, queries)) in
        [(0, FEW), (4 << 10, 20), (64 << 10, trial.many()), (1 << 20, trial.many())].into_iter().enumerate()
    {
        let device = &trial.device.clone().with_scratch_budget(budget);
        let rows = if budget < 64 << 10 { sized(device, [40, 300, 300]) } else { trial.rows() };
        let (base, queries) = (Rows::gaussian([rows, 24], 1), Rows::gaussian([queries, 24], 2));
        let (trial, metric) = (Trial { device, ..*trial }, Metric::NUMERIC[turn]);
        trial.check(&base, &queries, 10, metric)?;
        Reference::new(&base, &queries, metric).assert_exact(trial.search(&base, &queries, 10, metric)?);
    }
    Ok(())
}

fn bad_shapes_are_errors_that_name_them(trial: &Trial) -> Result<()> {
    let (base, queries) = (Rows::gaussian([20, 12], 1), Rows::gaussian([2, 12], 2));
    let mismatch =
        assert_error(trial.search(&base, &Rows::gaussian([2, 13], 2), 1, Metric::L2), &["12", "13"]);
    assert!(matches!(mismatch, Error::DimensionMismatch { .. }));
    let wide = Rows::gaussian([2, MAX_DIM + 1], 1);
    assert_error(trial.search(&wide, &wide, 1, Metric::L2), &["dimension", "65537", "65536"]);
    let flat = MatrixView::<f32>::from_slice(&[], [2, 0])?;
    assert_error(trial.search(flat, flat, 1, Metric::L2), &["dimension", "0"]);
    assert_error(trial.search(&base, &queries, usize::MAX, Metric::L2), &["k", &MAX_ROWS.to_string()]);
    trial.check(&base, &queries, 3, Metric::L2).map(drop)
}

fn running_out_of_memory_is_an_error(trial: &Trial) -> Result<()> {
    for count in [FEW, trial.many()] {
        let (base, queries) =
            (Rows::gaussian([sized(trial.device, [140, 300, 5_000]), 4], 1), Rows::gaussian([count, 4], 2));
        let placed = base.on(trial.device)?;
        let used = trial.device.ledger().used();
        let nothing_leaks = |(): &()| {
            assert_eq!(trial.device.ledger().used(), used);
            Ok(())
        };
        let search = |(): &mut ()| trial.search(&placed, &queries, 2, Metric::L2);
        let found = fail_each_allocation(trial.device, &mut (), search, nothing_leaks)?;
        Reference::new(&base, &queries, Metric::L2).assert_exact(found);
    }
    Ok(())
}

/// Values on a coarse grid make many exact ties, which only a fixed rule settles the same way each time.
fn results_repeat_to_the_byte(trial: &Trial) -> Result<()> {
    for (metric, queries) in [
        (Metric::L2, trial.many()),
        (Metric::InnerProduct, trial.many()),
        (Metric::Cosine, FEW),
        (Metric::L1, FEW),
    ] {
        let (base, queries) = trial.gaussian(5, queries);
        let [base, queries] = [base, queries].map(|rows| rows.map(|value| value.round() * 0.3));
        let first = trial.check(&base, &queries, 10, metric)?;
        for _ in 0..sized(trial.device, [1, 2, 10]) {
            assert_eq!(trial.search(&base.on(trial.device)?, &queries.on(trial.device)?, 10, metric)?, first);
        }
    }
    Ok(())
}

fn threads_search_side_by_side(trial: &Trial) -> Result<()> {
    let base = Rows::gaussian([trial.rows(), 16], 1);
    let placed = base.on(trial.device)?;
    let work = |thread: usize| {
        let queries = Rows::gaussian(
            [if thread.is_multiple_of(4) { trial.many() } else { FEW }, 16],
            thread as u64 + 2,
        );
        let metric = Metric::NUMERIC[thread % Metric::NUMERIC.len()];
        let first = trial.search(&placed, &queries, 5, metric)?;
        Reference::new(&base, &queries, metric).assert_exact(&first);
        for _ in 0..sized(trial.device, [0, 2, 20]) {
            assert_eq!(trial.search(&placed, &queries, 5, metric)?, first);
        }
        Ok(())
    };
    warpnear_tests::on_threads(sized(trial.device, [4, 8, 16]), work)
}
