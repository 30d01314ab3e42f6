//! Metrics, element types and awkward values.

use warpnear_tests::{ELEMENT_TYPES, ElementType, Metric, Result, Rows, sized};

use crate::trial::{FEW, Trial};

for_every_method!(on_every_device:
    every_element_type_agrees_with_f64,
    queries_may_be_of_another_type,
    bytes_at_their_limits_do_not_overflow,
    scale_and_offset_lose_no_neighbours,
    squares_outside_the_range_of_f32_lose_no_neighbours,
    uneven_data_loses_no_neighbours,
    queries_may_be_far_shorter_or_longer_than_rows,
    a_vector_is_at_distance_zero_from_itself,
    a_zero_vector_is_at_cosine_one_from_everything,
    identical_rows_are_found_once_each,
    rows_and_queries_that_are_not_finite_are_left_out,
    no_finite_query_or_row_gives_only_padding,
);

fn every_element_type_agrees_with_f64(trial: &Trial) -> Result<()> {
    let mut cases = trial.cases(&ELEMENT_TYPES);
    cases.retain(|&(.., queries)| queries != FEW);
    cases.extend(
        ELEMENT_TYPES
            .iter()
            .flat_map(|&element| Metric::NUMERIC.iter().map(move |&metric| (element, metric, FEW))),
    );
    for (element, metric, queries) in cases {
        let (base, queries) = trial.gaussian(48, queries);
        trial.check(&base.converted(element), &queries.converted(element), 10, metric)?;
    }
    Ok(())
}

fn queries_may_be_of_another_type(trial: &Trial) -> Result<()> {
    use ElementType::{Bf16, F16, F32, I8, U8};
    for ((rows_are, queries_are), metric, queries) in
        trial.cases(&[(U8, F32), (F32, I8), (F16, Bf16), (I8, U8), (Bf16, F32)])
    {
        let (base, queries) = trial.gaussian(20, queries);
        trial.check(&base.converted(rows_are), &queries.converted(queries_are), 5, metric)?;
    }
    Ok(())
}

fn bytes_at_their_limits_do_not_overflow(trial: &Trial) -> Result<()> {
    for (element, metric, queries) in trial.cases(&[ElementType::U8, ElementType::I8]) {
        let (base, queries) = trial.gaussian(64, queries);
        let saturated = |rows: Rows| rows.map(|value| value * 100.0).converted(element);
        trial.check(&saturated(base), &saturated(queries), 5, metric)?;
    }
    Ok(())
}

fn scale_and_offset_lose_no_neighbours(trial: &Trial) -> Result<()> {
    let changes = [(1e5, 0.0), (1e-6, 0.0), (1.0, 1e3), (1.0, 1e5), (1e15, 0.0), (1e-15, 0.0), (1e-6, -1e-3)];
    for ((scale, offset), metric, queries) in trial.cases(&changes) {
        let (base, queries) = trial.gaussian(24, queries);
        let change = |value| value * scale + offset;
        trial.check(&base.map(change), &queries.map(change), 10, metric)?;
    }
    Ok(())
}

/// Under `l2` and `ip` the distances themselves would be outside that range.
fn squares_outside_the_range_of_f32_lose_no_neighbours(trial: &Trial) -> Result<()> {
    for (scale, metric, queries) in trial.cases(&[1e25, 1e-25]) {
        if !matches!(metric, Metric::L2 | Metric::InnerProduct) {
            let (base, queries) = trial.gaussian(8, queries);
            trial.check(&base.map(|value| value * scale), &queries.map(|value| value * scale), 3, metric)?;
        }
    }
    Ok(())
}

/// No one centre or scale suits all of these rows.
fn uneven_data_loses_no_neighbours(trial: &Trial) -> Result<()> {
    type Change = fn(usize, usize, f32) -> f32;
    let changes: [Change; 5] = [
        |row, _, value| value + if row % 2 == 0 { 1e4 } else { -1e4 },
        |row, _, value| value * 10f32.powi(row as i32 % 13 - 6),
        |row, _, value| if row == 2 { value * 1e12 } else { value },
        |_, column, value| if column == 5 { value.signum() * 1e4 } else { value },
        // Each row is nearer to the origin than all before it.
        |row, _, value| value * 0.01 + 100.0 / (1.0 + row as f32),
    ];
    for (change, metric, queries) in trial.cases(&changes) {
        let changed = |rows: Rows| {
            Rows::from_fn([rows.rows(), rows.dim()], |row, column| change(row, column, rows.row(row)[column]))
        };
        let (base, queries) = trial.gaussian(16, queries);
        trial.check(&changed(base), &changed(queries), 10, metric)?;
    }
    Ok(())
}

fn queries_may_be_far_shorter_or_longer_than_rows(trial: &Trial) -> Result<()> {
    let (base, queries) = trial.gaussian(16, trial.many());
    for (offset, scale) in [(300.0, 1e-5), (0.0, 1e7)] {
        let (base, queries) = (base.map(|value| value + offset), queries.map(|value| value * scale));
        trial.check(&base, &queries, 10, Metric::InnerProduct)?;
    }
    Ok(())
}

fn a_vector_is_at_distance_zero_from_itself(trial: &Trial) -> Result<()> {
    let base = Rows::gaussian([trial.rows(), 33], 3).map(|value| value + 1000.0);
    for (metric, queries) in trial.metrics_and_batches() {
        let found = trial.check(&base, &base.select(100..100 + queries), 1, metric)?;
        if matches!(metric, Metric::L2 | Metric::Euclidean | Metric::L1) {
            assert_eq!(found.ids, Vec::from_iter(100..100 + queries as i64));
            assert_eq!(found.distances, vec![0.0; queries]);
        }
    }
    Ok(())
}

fn a_zero_vector_is_at_cosine_one_from_everything(trial: &Trial) -> Result<()> {
    for queries in [FEW, trial.many()] {
        let (base, queries) = trial.gaussian(12, queries);
        // All other rows point away from the queries, so the zero row is the nearest.
        let (mut base, mut queries) = (base.map(|value| -0.1 - value.abs()), queries.map(f32::abs));
        base.row_mut(200).fill(0.0);
        queries.row_mut(0).fill(0.0);
        let found = trial.check(&base, &queries, 4, Metric::Cosine)?;
        assert_eq!(found.row(0).1, [1.0; 4]);
        assert_eq!((found.row(1).0[0], found.row(1).1[0]), (200, 1.0));
    }
    Ok(())
}

fn identical_rows_are_found_once_each(trial: &Trial) -> Result<()> {
    let base = Rows::gaussian([1, 8], 4).select(vec![0; 2_000]);
    for queries in [FEW, trial.many()] {
        // Every row ties, which the simulator can afford only for a part of them.
        let rows = if queries == FEW { 2_000 } else { sized(trial.device, [400, 2_000, 2_000]) };
        let found = trial.check(&base.select(0..rows), &base.select(0..queries), 20, Metric::L2)?;
        assert_eq!(found.distances, vec![0.0; queries * 20]);
    }
    Ok(())
}

fn rows_and_queries_that_are_not_finite_are_left_out(trial: &Trial) -> Result<()> {
    for (element, metric, queries) in trial.cases(&[ElementType::F32, ElementType::F16, ElementType::Bf16]) {
        let (base, queries) = trial.gaussian(19, queries);
        let base = base.converted(element).spoiled((0..trial.rows()).step_by(3));
        let spoiled = (0..queries.rows()).step_by(2);
        let found = trial.check(&base, &queries.converted(element).spoiled(spoiled), 10, metric)?;
        assert_eq!(found.row(0), (&[-1; 10][..], &[metric.padding(); 10][..]));
    }
    Ok(())
}

fn no_finite_query_or_row_gives_only_padding(trial: &Trial) -> Result<()> {
    for count in [FEW, trial.many()] {
        let (base, queries) = trial.gaussian(4, count);
        trial.check(&base, &queries.map(|_| f32::NAN), 2, Metric::L2)?;
        let found = trial.check(&base.spoiled(0..trial.rows()), &queries, 2, Metric::InnerProduct)?;
        assert_eq!(found.ids, vec![-1; 2 * count]);
    }
    Ok(())
}
