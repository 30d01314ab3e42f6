//! Dimensions, k, and the numbers of rows and queries.

use warpnear_search::internal::gpu::tile_threads;
use warpnear_tensor::MAX_DIM;
use warpnear_tests::{
    Device, ELEMENT_TYPES, ElementType, Metric, Result, Rows, is_simulated, on_devices, sized,
};

use crate::trial::{FEW, Method, Trial};

for_every_method!(on_every_device:
    any_dimension_works,
    the_largest_dimension_works,
    any_k_works,
    k_may_be_thousands,
    too_few_rows_are_padded,
    no_rows_no_queries_and_no_results_are_fine,
    any_number_of_rows_works,
    any_number_of_queries_works,
    a_thousand_long_queries_work,
);

fn any_dimension_works(trial: &Trial) -> Result<()> {
    for (dim, metric, queries) in trial.cases(&[1, 2, 3, 7, 17, 64, 65, 130, 263]) {
        let (base, queries) = trial.gaussian(dim, queries);
        let element = ELEMENT_TYPES[(dim + metric as usize) % ELEMENT_TYPES.len()];
        trial.check(&base.converted(element), &queries.converted(element), 4, metric)?;
    }
    Ok(())
}

fn the_largest_dimension_works(trial: &Trial) -> Result<()> {
    let [rows, many] = sized(trial.device, [[6, 1], [20, 20], [140, 70]]);
    for (dim, element) in [(MAX_DIM, ElementType::F32), (MAX_DIM - 1, ElementType::U8)] {
        // With an offset every term has the same sign, so rounding errors add up.
        let generate =
            |rows, seed| Rows::gaussian([rows, dim], seed).map(|value| value + 1.5).converted(element);
        let (base, queries) = (generate(rows, 1), generate(many, 2));
        for (turn, &metric) in Metric::NUMERIC.iter().enumerate() {
            if !is_simulated(trial.device) {
                trial.check(&base, &queries, 3, metric)?;
            }
            if !is_simulated(trial.device) || turn % 3 == dim % 3 {
                trial.check(&base, &queries.select(0..1), 3, metric)?;
            }
        }
    }
    Ok(())
}

fn any_k_works(trial: &Trial) -> Result<()> {
    let all = [1, 2, 32, 33, 129, 64, 100, 256, 513, 1_024];
    for (k, metric, queries) in trial.cases(sized(trial.device, [&all[..5], &all, &all])) {
        let (base, queries) = trial.gaussian(10, queries);
        trial.check(&base, &queries, k, metric)?;
    }
    Ok(())
}

fn k_may_be_thousands(trial: &Trial) -> Result<()> {
    let base = Rows::gaussian([sized(trial.device, [5_500, 9_000, 40_000]), 4], 1);
    let queries = sized(trial.device, [1, FEW, FEW]);
    trial.check(&base, &Rows::gaussian([queries, 4], 2), 5_000, Metric::L2)?;
    trial.check(&base, &Rows::gaussian([queries, 4], 3), 2_049, Metric::InnerProduct)?;
    if !is_simulated(trial.device) {
        trial.check(&base, &Rows::gaussian([trial.many(), 4], 4), 5_000, Metric::Euclidean)?;
    }
    Ok(())
}

fn too_few_rows_are_padded(trial: &Trial) -> Result<()> {
    for ((rows, k), metric, queries) in trial.cases(&[(5, 8), (1, 2), (7, 7), (30, 300)]) {
        trial.check(&Rows::gaussian([rows, 6], 1), &Rows::gaussian([queries, 6], 2), k, metric)?;
    }
    trial.check(&Rows::gaussian([9, 6], 1), &Rows::gaussian([2, 6], 2), 5_000, Metric::InnerProduct).map(drop)
}

fn no_rows_no_queries_and_no_results_are_fine(trial: &Trial) -> Result<()> {
    for [rows, queries, k] in [[0, FEW, 4], [0, trial.many(), 4], [20, 0, 4], [20, FEW, 0], [0, 0, 0]] {
        for metric in [Metric::L2, Metric::InnerProduct] {
            trial.check(&Rows::gaussian([rows, 5], 1), &Rows::gaussian([queries, 5], 2), k, metric)?;
        }
    }
    Ok(())
}

fn any_number_of_rows_works(trial: &Trial) -> Result<()> {
    let most = sized(trial.device, [1_100, 16_385, 131_073]);
    for (rows, metric, queries) in trial.cases(&[31, 127, 128, 257, most]) {
        // The last rows are the ones to lose, so the queries are close to them.
        let base = Rows::gaussian([rows, 8], 1);
        let queries = base.select((0..rows).rev().cycle().take(queries)).map(|value| value + 0.01);
        trial.check(&base, &queries, 3, metric)?;
    }
    Ok(())
}

/// Whichever batch size changes the path on a card, there is one here on each side of it.
fn any_number_of_queries_works(trial: &Trial) -> Result<()> {
    let all = [1, 129, 4, 9, 2, 17, 64, 5, 8, 16, 32, 33, 63, 127, 128, 256, 257, 1_025];
    for (turn, &queries) in sized(trial.device, [&all[..7], &all, &all]).iter().enumerate() {
        let (base, queries) = trial.gaussian(8, queries);
        trial.check(&base, &queries, 3, Metric::NUMERIC[turn % Metric::NUMERIC.len()])?;
    }
    Ok(())
}

/// A card with enough shared memory takes these in larger blocks.
fn a_thousand_long_queries_work(trial: &Trial) -> Result<()> {
    let rows = sized(trial.device, [if trial.method == Method::Refine { 2 } else { 40 }, 50, 1_000]);
    trial.check(&Rows::gaussian([rows, 330], 1), &Rows::gaussian([1_030, 330], 2), 1, Metric::L2).map(drop)
}

on_devices!(the_widest_blocks_work: simulator_wide, cuda);
/// The last block of queries and the last tile of rows are both partly filled.
fn the_widest_blocks_work(device: &Device) -> Result<()> {
    let (dim, rows) = (330, sized(device, [140, 300, 3_000]));
    let (base, queries) = (Rows::gaussian([rows, dim], 1), Rows::gaussian([1_030, dim], 2));
    let card = device.properties().expect("it runs on cards");
    assert_eq!(tile_threads(device, dim, 1_030) == 256, card.shared_bytes >= 163 << 10);
    for (method, metric) in [(Method::Exact, Metric::Cosine), (Method::IvfFlat, Metric::InnerProduct)] {
        let (found, kernels) =
            device.ledger().time_kernels(|| Trial { device, method }.check(&base, &queries, 2, metric));
        found?;
        assert_eq!(kernels.iter().any(|kernel| kernel.name == "tiles_mma"), !card.is_hopper());
    }
    Ok(())
}
