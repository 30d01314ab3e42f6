//! Assigning so many rows to centroids that Hopper does it in one pass.

use warpnear_quant::internal::{Centroids, NO_CLUSTER};
use warpnear_tests::{Device, ELEMENT_TYPES, Layout, Matrix, Metric, Result, Rows, distance, on_devices};

on_devices!(rows_of_any_shape_get_their_nearest_centroid: simulator_hopper, cuda);
on_devices!(clear_cases_are_settled_at_any_scale_and_offset: simulator_hopper, cuda);
on_devices!(rounding_decides_no_near_tie: simulator_hopper, cuda);
on_devices!(odd_rows_and_centroids_cost_only_time: simulator_hopper, cuda);
on_devices!(a_centroid_may_be_barely_long_enough_to_normalise: simulator_hopper, cuda);
on_devices!(rows_in_doubt_stay_within_the_budget: simulator_hopper, cuda);
on_devices!(rows_in_doubt_leave_half_of_the_budget: simulator_hopper, cuda);

const METRICS: [Metric; 2] = [Metric::L2, Metric::Cosine];

fn prepared(device: &Device, centroids: &Rows, metric: Metric) -> Result<Centroids> {
    Centroids::new(
        Matrix::from_slice(device, centroids.values(), [centroids.rows(), centroids.dim()])?,
        metric,
    )
}

/// For the one pass, whose last turn is then not full.
fn enough_rows(device: &Device) -> usize {
    1_536 * device.properties().expect("a card").multiprocessors as usize + 9
}

fn repeated(device: &Device, rows: &Rows) -> Rows {
    rows.select((0..enough_rows(device)).map(|row| row % rows.rows()))
}

/// Checks the copies' centroids against f64, and against those that the rows get alone. Returns whether any row was
/// left in doubt.
#[track_caller]
fn check(device: &Device, centroids: &Rows, rows: &Rows, metric: Metric, layout: Layout) -> Result<bool> {
    let (ready, many) =
        (prepared(device, centroids, metric)?, repeated(device, rows).laid_out(device, layout)?);
    let (found, launched) = device.ledger().time_kernels(|| ready.assign((&many).into()));
    let ran = |name| launched.iter().any(|kernel| kernel.name == name);
    let in_one_pass = device.properties().is_some_and(|card| card.is_hopper()) && rows.dim() <= 384;
    assert_eq!(ran("assign_lay_out"), in_one_pass);

    let (found, alone) = (found?.to_vec()?, ready.assign((&rows.on(device)?).into())?.to_vec()?);
    for (row, &cluster) in found.iter().enumerate() {
        assert_eq!(cluster, alone[row % rows.rows()], "row {row} of {} dimensions, {metric}", rows.dim());
    }
    for (row, &cluster) in alone.iter().enumerate() {
        assert_eq!(cluster != NO_CLUSTER, rows.is_finite(row));
        if cluster != NO_CLUSTER {
            let to = |cluster: usize| distance(metric, rows.row(row), centroids.row(cluster));
            let least = (0..centroids.rows()).map(to).fold(f64::INFINITY, f64::min);
            let tolerance = 2e-6 * if metric == Metric::Cosine { 1.0 } else { least };
            assert!(to(cluster as usize) <= least + tolerance, "row {row}, {metric}");
        }
    }
    Ok(in_one_pass && ran("pack_rows"))
}

/// The cases give each number of products, whole and padded, and stages that are full and partly filled.
fn rows_of_any_shape_get_their_nearest_centroid(device: &Device) -> Result<()> {
    let shapes = [
        [1, 5],
        [700, 3],
        [64, 32],
        [333, 40],
        [513, 96],
        [300, 128],
        [200, 129],
        [65, 256],
        [70, 300],
        [257, 384],
        [9, 385],
    ];
    let layouts = Layout::GAPPED.into_iter().chain([Layout::CONTIGUOUS; 2]).cycle();
    let kinds = ELEMENT_TYPES.into_iter().cycle().zip(layouts).zip(METRICS.into_iter().cycle());
    for ([count, dim], ((element, layout), metric)) in shapes.into_iter().zip(kinds) {
        let [centroids, rows] = [(count, 1), (397, 2)]
            .map(|(count, seed)| Rows::clustered([count, dim], 6, seed).converted(element));
        check(device, &centroids, &rows, metric, layout)?;
    }
    Ok(())
}

/// Each row lies beside a centroid of its own, so every place in a tile leads once.
fn clear_cases_are_settled_at_any_scale_and_offset(device: &Device) -> Result<()> {
    let cases = [(1.0, 0.0, 140), (1e-12, 0.0, 20), (1e12, 0.0, 20), (1.0, 1e5, 20)];
    let by_angle = [(1.0, 0.0, 140), (1e-9, 5.0, 20)];
    for (metric, cases) in METRICS.into_iter().zip([&cases[..], &by_angle]) {
        for &(scale, offset, dim) in cases {
            let [centres, noise] = [1, 2].map(|seed| Rows::gaussian([150, dim], seed));
            let moved = Rows::from_fn([150, dim], |row, at| centres.row(row)[at] + 0.1 * noise.row(row)[at]);
            let [centroids, rows] = [centres, moved].map(|rows| rows.map(|value| (value + offset) * scale));
            assert!(
                !check(device, &centroids, &rows, metric, Layout::CONTIGUOUS)?,
                "{metric}, {scale}, {offset}"
            );
        }
    }
    Ok(())
}

/// Rows between two centroids, nearer to one by about what halves can tell, and by far less.
fn rounding_decides_no_near_tie(device: &Device) -> Result<()> {
    for (metric, dim) in [(Metric::L2, 2), (Metric::L2, 24), (Metric::Cosine, 24), (Metric::L2, 130)] {
        let mut centroids = Rows::gaussian([130, dim], 1);
        for row in 0..centroids.rows() {
            let norm = centroids.row(row).iter().map(|value| value * value).sum::<f32>().sqrt();
            centroids.row_mut(row).iter_mut().for_each(|value| *value /= norm);
        }
        let rows = Rows::from_fn([1_499, dim], |row, at| {
            let nudge = [2e-5, -1e-4, 4e-4, -2e-3, 1e-2][row % 5];
            let [a, b] = [row % 130, (row + 1 + row / 23) % 130].map(|centroid| centroids.row(centroid)[at]);
            (0.5 + nudge) * a + (0.5 - nudge) * b
        });
        check(device, &centroids, &rows, metric, Layout::CONTIGUOUS)?;
    }
    Ok(())
}

fn odd_rows_and_centroids_cost_only_time(device: &Device) -> Result<()> {
    let scaled = |mut rows: Rows, scales: &[f32]| {
        for (index, scale) in scales.iter().enumerate() {
            rows.row_mut(7 * index + 1).iter_mut().for_each(|value| *value *= scale);
        }
        rows
    };
    let (plain, scales) = (Rows::gaussian([200, 12], 1), [0.0, 1e-4, 60.0, 150.0, 400.0, 900.0, 1e6]);
    let far = scaled(plain.select(0..200), &scales);
    let rows = scaled(Rows::gaussian([200, 12], 2), &scales).spoiled([0, 2, 199]);
    let rows = rows.followed_by(&far.map(|value| 0.51 * value)).followed_by(&far.map(|value| 0.49 * value));
    let twins = plain.select((0..200).map(|row| row % 67));
    for centroids in [far, twins, scaled(plain, &[1e18])] {
        for metric in METRICS {
            check(device, &centroids, &rows, metric, Layout::CONTIGUOUS)?;
        }
    }
    Ok(())
}

/// The seed gives one whose squares reach 1e-30, the least that is trusted, when summed in one order and not in another.
fn a_centroid_may_be_barely_long_enough_to_normalise(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([9, 64], 9);
    let mut centroids = rows.select(0..9);
    let norm = rows.row(0).iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
    centroids.row_mut(0).iter_mut().for_each(|value| *value = (f64::from(*value) * 1e-15 / norm) as f32);
    // Another centroid is nearly as near.
    centroids.row_mut(1).iter_mut().zip(rows.row(0)).for_each(|(value, first)| *value = first + 0.3 * *value);
    check(device, &centroids, &rows, Metric::Cosine, Layout::CONTIGUOUS).map(drop)
}

/// Some centroids have a twin, and their rows are in doubt: over half, or all.
fn rows_in_doubt_stay_within_the_budget(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([5, 60], 1);
    let many = repeated(device, &rows).on(device)?;
    let budget = 100 * enough_rows(device);
    let device = &device.clone().with_scratch_budget(budget);
    for twins in [3, 5] {
        let centroids = rows.followed_by(&rows.select(0..twins));
        check(device, &centroids, &rows, Metric::L2, Layout::CONTIGUOUS)?;
        let (ready, before) = (prepared(device, &centroids, Metric::L2)?, device.ledger().used());
        device.ledger().take_peak();
        ready.assign((&many).into())?;
        assert!(device.ledger().take_peak() - before <= budget);
    }
    Ok(())
}

/// An append needs the other half. Among many centroids, the bounds of rows in doubt take more than their copies.
fn rows_in_doubt_leave_half_of_the_budget(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([4, 60], 1);
    let centroids = rows.followed_by(&rows.select(0..2)).followed_by(&Rows::gaussian([2_000, 60], 2));
    let (budget, results) = (400 * enough_rows(device), 12 * enough_rows(device));
    let device = &device.clone().with_scratch_budget(budget);
    let (ready, many) = (prepared(device, &centroids, Metric::L2)?, repeated(device, &rows).on(device)?);
    let before = device.ledger().used();
    device.ledger().take_peak();
    ready.assign((&many).into())?;
    let peak = device.ledger().take_peak() - before;
    assert!(peak <= budget / 2 + results, "{peak} bytes of {budget}");
    Ok(())
}
