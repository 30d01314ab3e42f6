//! A scalar codec's range fits the data: outliers do not stretch it, and it follows rows that outgrow it.

use warpnear_ivf::{Quantizer, QuantizerParams};
use warpnear_tensor::internal::batches;
use warpnear_tests::{assert_error, fail_each_allocation, on_devices, on_real_devices};

use super::*;

on_real_devices!(
    an_index_that_starts_tiny_is_as_good_as_a_fresh_one,
    a_few_outliers_cost_the_other_rows_nothing,
    the_range_follows_rows_that_drift,
    rows_that_no_range_suits_are_refused,
    ordinary_data_keeps_its_whole_range,
    indexes_whose_ranges_grew_apart_still_merge,
    copies_of_a_tiny_index_merge_once_they_were_trained_again,
);
on_devices!(a_range_changes_whole_or_not_at_all: cpu, simulator, cuda);
on_devices!(a_given_range_refuses_rows_that_it_would_lose: cpu, simulator, cuda);

const RANGED: [Codec; 5] = [Codec::Sq8, Codec::Sq6, Codec::Sq4, Codec::Sq8Uniform, Codec::Sq4Uniform];

fn normal(rows: usize, seed: u64) -> Rows {
    Rows::gaussian([rows, 32], seed)
}

fn defaults(codec: Codec) -> IndexParams {
    IndexParams::new().codec(codec)
}

fn recall(index: &Index, rows: &Rows, queries: &Rows) -> Result<f64> {
    Ok(Reference::new(rows, queries, index.metric()).recall(index.search(queries, 10, &every_list())?))
}

#[track_caller]
fn assert_as_good(index: &Index, rows: &Rows, fresh: f64, queries: &Rows) -> Result<()> {
    let recall = recall(index, rows, queries)?;
    assert!(recall >= fresh - 0.05, "{index:?} has a recall of {recall}, and a fresh one {fresh}");
    Ok(())
}

fn add_in_steps(index: &mut Index, rows: &Rows, step: usize) -> Result<()> {
    batches(rows.rows(), step).try_for_each(|batch| index.add(&rows.select(batch)).map(drop))
}

fn with_outliers(mut rows: Rows, every: usize) -> Rows {
    (0..rows.rows()).step_by(every).for_each(|row| rows.row_mut(row)[row / every % 32] = 9_999.0);
    rows
}

fn parameters(index: &Index) -> Result<Vec<f32>> {
    Ok(index.quantizer()?.unwrap().parameters().to_vec())
}

fn an_index_that_starts_tiny_is_as_good_as_a_fresh_one(device: &Device) -> Result<()> {
    let (rows, queries) = (normal(8_000, 1), normal(200, 2));
    for codec in RANGED {
        let fresh = recall(&Index::build(device, &rows, &defaults(codec))?, &rows, &queries)?;
        for (first, step) in [(1, 8_000), (10, 8_000), (100, 8_000), (1, 1), (10, 50)] {
            let mut index = Index::build(device, &rows.select(0..first), &defaults(codec))?;
            add_in_steps(&mut index, &rows.select(first..1_000), step)?;
            index = Index::from_bytes(device, &index.to_bytes()?)?;
            add_in_steps(&mut index, &rows.select(1_000..8_000), step.max(50))?;
            println!("from {first} rows, by {step}");
            assert_as_good(&index, &rows, fresh, &queries)?;
            index.search_and_refine(&rows, &queries, 10, &SearchParams::new())?;
        }
    }
    // Among so few rows an outlier cannot be told, so the range has to narrow later.
    let mut spoiled = normal(8_000, 1);
    spoiled.row_mut(11)[5] = 9_999.0;
    let mut index = Index::build(device, &spoiled.select(0..10), &defaults(Codec::Sq8))?;
    add_in_steps(&mut index, &spoiled.select(10..8_000), 10)?;
    assert_as_good(&index, &spoiled, 0.99, &queries)
}

fn copies_of_a_tiny_index_merge_once_they_were_trained_again(device: &Device) -> Result<()> {
    let (rows, queries) = (normal(3_000, 1), normal(200, 2));
    for cut in [20, 1_500, 2_980] {
        let mut ours = Index::train(device, &rows.select(0..10), &defaults(Codec::Sq8))?;
        let mut theirs = ours.to_device(device)?;
        ours.add(&rows.select(0..cut))?;
        theirs.add(&rows.select(cut..3_000))?;
        ours.merge(&theirs)?;
        assert!(ours.len() == 3_000 && ours.lists() > 30, "{ours:?}");
        assert_as_good(&ours, &rows, 0.99, &queries)?;
    }
    Ok(())
}

fn a_few_outliers_cost_the_other_rows_nothing(device: &Device) -> Result<()> {
    let (clean, queries) = (normal(5_000, 1), normal(200, 2));
    for (codec, residual) in RANGED.into_iter().zip([true, false].into_iter().cycle()) {
        let params = defaults(codec).residual(residual);
        let fresh = recall(&Index::build(device, &clean, &params)?, &clean, &queries)?;
        for every in [250, 50] {
            let rows = with_outliers(normal(5_000, 1), every);
            assert_as_good(&Index::build(device, &rows, &params)?, &rows, fresh, &queries)?;
            let mut index = Index::train(device, &clean, &params)?;
            let before = parameters(&index)?;
            add_in_steps(&mut index, &rows, 100)?;
            assert_eq!(parameters(&index)?, before);
        }
    }
    let quantizer =
        Quantizer::train(device, &with_outliers(normal(5_000, 1), 250), &QuantizerParams::new(Codec::Sq8))?;
    let decoded = quantizer.decode(&quantizer.encode(&queries)?)?.to_vec()?;
    assert!(decoded.iter().zip(queries.values()).all(|(a, b)| (a - b).abs() < 0.02 || b.abs() > 3.0));
    Ok(())
}

fn the_range_follows_rows_that_drift(device: &Device) -> Result<()> {
    let old = normal(4_000, 1);
    let wider = |rows, seed| normal(rows, seed).map(|value| 3.0 * value);
    let shifted = |rows, seed| normal(rows, seed).map(|value| value + 6.0);
    let far_wider = |rows, seed| normal(rows, seed).map(|value| 100.0 * value);
    type Drift<'a> = &'a dyn Fn(usize, u64) -> Rows;
    // Beside the last kind of rows, a fresh index cannot tell the old ones apart either.
    let drifts: [(Drift<'_>, usize, bool); 4] =
        [(&wider, 4_000, true), (&wider, 20, true), (&shifted, 100, true), (&far_wider, 4_000, false)];
    for (drift, step, keeps_old) in drifts {
        let (new, mut index) = (drift(4_000, 2), Index::build(device, &old, &defaults(Codec::Sq8))?);
        add_in_steps(&mut index, &new, step)?;
        let rows = old.followed_by(&new);
        let fresh = Index::build(device, &rows, &defaults(Codec::Sq8))?;
        for queries in [drift(100, 3)].into_iter().chain(keeps_old.then(|| normal(100, 4))) {
            assert_as_good(&index, &rows, recall(&fresh, &rows, &queries)?, &queries)?;
        }
    }
    Ok(())
}

fn rows_that_no_range_suits_are_refused(device: &Device) -> Result<()> {
    let mut index = Index::build(device, &normal(4_000, 1), &defaults(Codec::Sq8))?;
    let before = (contents(&index)?, parameters(&index)?, index.next_id());
    for rows in [normal(4_000, 2).map(|value| value + 1e4), normal(300, 2).map(|value| value * 1e4)] {
        assert_error(index.add(&rows), &["far outside the range", "sq8", "bf16"]);
        assert_eq!((contents(&index)?, parameters(&index)?, index.next_id()), before);
    }
    // One by one they are outliers at first, but not for long.
    let far = normal(1_000, 2).map(|value| value + 1e4);
    assert_error(add_in_steps(&mut index, &far, 1), &["far outside the range"]);
    assert!(index.len() < 4_200 && parameters(&index)? == before.1);
    Ok(())
}

/// The rare values of sparse columns are no outliers, and nor are the long rows that searches under `ip` find.
fn ordinary_data_keeps_its_whole_range(device: &Device) -> Result<()> {
    let sparse = Rows::from_fn(
        [3_000, 200],
        |row, column| if (row * 7) % 200 == column { 1.0 + row as f32 } else { 0.0 },
    );
    let (rows, lengths) = (normal(3_000, 1), Rows::gaussian([3_000, 1], 2));
    let uneven =
        Rows::from_fn([3_000, 32], |row, column| rows.row(row)[column] * (1.5 * lengths.row(row)[0]).exp());
    for (rows, metric) in [(sparse, Metric::L2), (rows, Metric::L2), (uneven, Metric::InnerProduct)] {
        let index = Index::build(device, &rows, &params(Codec::Sq8).residual(false).metric(metric))?;
        let (range, dim) = (parameters(&index)?, rows.dim());
        for column in 0..dim {
            let values = || (0..rows.rows()).map(|row| rows.row(row)[column]);
            let (least, most) = (values().fold(f32::MAX, f32::min), values().fold(f32::MIN, f32::max));
            assert_eq!([range[column], range[dim + column]], [least, most - least]);
        }
    }
    Ok(())
}

fn indexes_whose_ranges_grew_apart_still_merge(device: &Device) -> Result<()> {
    let (rows, queries) =
        (normal(2_000, 1).followed_by(&normal(2_000, 2).map(|value| 2.0 * value)), normal(200, 3));
    let empty = Index::train(device, &rows.select(0..10), &defaults(Codec::Sq8))?;
    let (mut first, mut second) = (empty.to_device(device)?, empty.to_device(&Device::cpu())?);
    first.add(&rows.select(0..2_000))?;
    second.add(&rows.select(2_000..4_000))?;
    assert_ne!(parameters(&first)?, parameters(&second)?);
    first.merge(&second)?;
    let fresh = recall(&Index::build(device, &rows, &defaults(Codec::Sq8))?, &rows, &queries)?;
    assert_as_good(&first, &rows, fresh, &queries)
}

fn a_range_changes_whole_or_not_at_all(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([70, DIM], 1);
    let mut index = built(device, &rows.select(0..10), &params(Codec::Sq6).lists(2))?;
    let before = index.to_bytes()?;
    let upsert = |index: &mut Index| index.upsert(&rows.select(5..70), &row_numbers(70)[5..]);
    let is_unchanged = |index: &Index| index.to_bytes().map(|bytes| assert!(bytes == before));
    assert_eq!(fail_each_allocation(device, &mut index, upsert, is_unchanged)?.replaced, 5);
    let stored = reconstructed(&index, &row_numbers(70))?;
    assert!(stored.values().iter().zip(rows.values()).all(|(a, b)| (a - b).abs() < 0.12));
    assert_searches_decoded_rows(&index, &rows.select(0..4), 5).map(drop)
}

fn a_given_range_refuses_rows_that_it_would_lose(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([200, DIM], 1);
    let narrow = Quantizer::train(&Device::cpu(), &rows.select(0..10), &QuantizerParams::new(Codec::Sq8))?;
    let index = Index::from_trained(device, &rows.select([0]), &narrow, &IndexParams::new().residual(false))?;
    let mut index = Index::from_bytes(device, &index.to_bytes()?)?;
    index.add(&rows.select(0..11))?;
    let before = index.to_bytes()?;
    assert_error(index.add(&rows), &["far outside the range", "from the caller or a Faiss file"]);
    assert!(index.to_bytes()? == before);
    Ok(())
}
