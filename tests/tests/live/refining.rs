//! Originals that are kept smaller than their rows, and batches that the host refines while a card goes on.

use warpnear_ivf::Originals;
use warpnear_tests::{distance, on_real_devices};

use super::*;

fn keeping(place: Originals, codec: Codec) -> IndexParams {
    params(4, (Codec::Sq6, IdStorage::Device64)).originals(place).originals_codec(codec)
}

/// The codes choose candidates, or the originals are searched by themselves.
fn both_ways() -> [SearchParams; 2] {
    [every_list().oversample(12.0), every_list()]
}

fn halves_give_the_exact_distances_of_the_rounded_rows(device: &Device) -> Result<()> {
    let count = sized(device, [150, 2_000, 20_000]);
    let (rows, queries) = (Rows::clustered([count, 13], 4, 1).spoiled([7]), Rows::clustered([3, 13], 4, 2));
    let cases = [
        (Originals::Host, Codec::F16, ElementType::F16, Metric::L2),
        (Originals::Device, Codec::Bf16, ElementType::Bf16, Metric::Cosine),
    ];
    for (place, codec, element, metric) in cases {
        // The codec bf16 rounds a tie away from zero, as Faiss does.
        let untied = |value: f32| f32::from_bits(value.to_bits() | u32::from(codec == Codec::Bf16));
        let rounded = rows.map(untied).converted(element);
        let mut index = trained(device, &rows, &keeping(place, codec).metric(metric))?;
        assert_eq!(index.add(&rows.select(0..count - 40))?.skipped, [7]);
        let mut index = Index::from_bytes(device, &index.to_bytes()?)?;
        index.add(&rows.select(count - 40..count - 20).on(device)?)?;
        index.add(&rounded.select(count - 20..count))?;
        assert_eq!(index.originals_codec(), Some(codec));
        assert_eq!(
            reconstructed(&index, &row_numbers(count)[8..])?.values(),
            rounded.select(8..count).values()
        );
        for params in both_ways() {
            Reference::new(&rounded, &queries, metric).assert_exact(index.search(&queries, 4, &params)?);
        }
    }
    let mut index = built(device, &rows.select(0..50), &keeping(Originals::Host, Codec::F16))?;
    let (before, mut large) = (state(&index)?, rows.select(0..3));
    large.row_mut(2)[5] = 70_000.0;
    assert_error(index.add(&large), &["row 2", "70000", "bf16"]);
    assert!(state(&index)? == before);
    Ok(())
}

fn bytes_give_close_estimates(device: &Device) -> Result<()> {
    let count = sized(device, [150, 2_000, 20_000]);
    let near = Rows::clustered([count + 20, 40], 4, 1);
    for metric in
        sized(device, [&[Metric::L2][..], &[Metric::L2, Metric::Cosine, Metric::InnerProduct], &[Metric::L2]])
    {
        // No range was trained, so neither an offset nor later rows that are far out cost anything.
        let mut all = near.map(|value| value + if *metric == Metric::L2 { 1_000.0 } else { 0.0 });
        all.row_mut(count - 1).iter_mut().for_each(|value| *value *= -9.0);
        let (rows, queries) = (all.select(0..count), all.select(count..count + sized(device, [3, 20, 20])));
        let mut index = trained(
            device,
            &rows.select(0..count - 1),
            &keeping(Originals::Host, Codec::rq(8)).metric(*metric),
        )?;
        index.add(&rows)?;
        index.remove(&[0, 1])?;
        index.add_with_ids(&rows.select(0..2), &[0, 1])?;
        let (file, reference) = (index.to_bytes()?, Reference::new(&rows, &queries, *metric));
        assert!(file.len() < count * (30 + 72 + 8) + 9_000);
        let copies = [Index::from_bytes(device, &file)?, index.to_device(device)?];
        for params in both_ways() {
            let found = Found::from(index.search(&queries, 10, &params)?);
            assert!(reference.recall(found.clone()) >= 0.95, "{metric}");
            for (at, (&id, &estimate)) in found.ids.iter().zip(&found.distances).enumerate() {
                let (query, row) = (queries.row(at / 10), rows.row(id as usize));
                let (truth, length) = (distance(*metric, query, row), |row| -> f64 {
                    distance(Metric::InnerProduct, row, row).sqrt()
                });
                // Eight bits move a row by under a hundredth of its distance from the middle of the rows.
                let moved = 0.01 * length(near.row(id as usize));
                let allowed = match metric {
                    Metric::L2 => 2.0 * truth.sqrt() * moved,
                    Metric::Cosine => (2.0 * truth).sqrt() * 0.01,
                    _ => length(query) * length(row) * 0.01,
                };
                assert!((f64::from(estimate) - truth).abs() <= allowed, "{metric}: {estimate}, {truth}");
            }
            for copy in &copies {
                assert!(Found::from(copy.search(&queries, 10, &params)?) == found);
            }
        }
        if *metric == Metric::L2 {
            let (far, decoded) = (rows.row(count - 1), reconstructed(&index, &[count as i64 - 1, 5])?);
            assert!(
                distance(Metric::Euclidean, decoded.row(0), far)
                    < 0.01 * distance(Metric::Euclidean, rows.row(5), far)
            );
            assert!(distance(Metric::Euclidean, decoded.row(1), rows.row(5)) < 0.2);
        }
    }
    Ok(())
}

fn smaller_originals_keep_the_recall_as_an_index_grows(device: &Device) -> Result<()> {
    let all = Rows::clustered([6_200, 32], 30, 1);
    let (rows, queries) = (all.select(0..6_000), all.select(6_000..6_200));
    for (codec, first) in [(Codec::F16, 0), (Codec::rq(8), 100)] {
        let params = IndexParams::new().codec(Codec::Sq4).originals(Originals::Host).originals_codec(codec);
        let mut index = Index::build(device, &rows.select(0..first), &params)?;
        [first..400, 400..2_000, 2_000..6_000]
            .into_iter()
            .try_for_each(|part| index.add(&rows.select(part)).map(drop))?;
        assert!(index.lists() > 10 && index.originals_codec() == Some(codec));
        let found = index.search(&queries, 10, &SearchParams::new().recall(0.98))?;
        assert!(Reference::new(&rows, &queries, Metric::L2).recall(found) >= 0.96, "{codec}");
    }
    Ok(())
}

#[test]
fn other_codecs_for_originals_are_refused() {
    let train = |params: IndexParams| Index::train(&Device::cpu(), &Rows::gaussian([50, 8], 1), &params);
    assert_error(train(keeping(Originals::Host, Codec::Sq8)), &["sq8", "f16, bf16 or rq8"]);
    assert_error(train(keeping(Originals::Device, Codec::rq(8))), &["rq8", "only the host"]);
    assert_error(train(keeping(Originals::Host, Codec::rq(8)).metric(Metric::L1)), &["rq8", "metric"]);
    assert_error(train(IndexParams::new().originals_codec(Codec::F16)), &["set `originals`"]);
}

fn many_batches_give_the_results_of_one(device: &Device) -> Result<()> {
    let (count, queries, budget) =
        sized(device, [(300, 14, 8 << 10), (3_000, 500, 64 << 10), (50_000, 20_000, 8 << 20)]);
    let (rows, queries) =
        (Rows::clustered([count, 16], 4, 1), Rows::clustered([queries, 16], 4, 2).spoiled([3]));
    let (tight, coded) =
        (device.clone().with_scratch_budget(budget), params(4, (Codec::rq(2), IdStorage::Device64)));
    let kept = built(&Device::cpu(), &rows, &coded.clone().originals(Originals::Host))?;
    let (lent, mut bare) =
        (SearchParams::new().probes(2).oversample(5.0), built(&Device::cpu(), &rows, &coded)?);
    let results = |device: &Device| {
        // Without a number of candidates, the error bound has some queries searched again.
        let own = kept.to_device(device)?.search(&queries, 3, &SearchParams::new().probes(2))?;
        let with_lent = bare.to_device(device)?.search_and_refine(&rows, &queries.on(device)?, 3, &lent)?;
        Result::<_>::Ok([own, with_lent].map(Found::from))
    };
    let found = results(&tight)?;
    assert!(found == results(device)?);
    found
        .into_iter()
        .for_each(|found| Reference::new(&rows, &queries, Metric::L2).assert_true_distances(found));

    let last = queries.rows() - 1;
    let asked = rows.select([0].repeat(last)).followed_by(&rows.select(0..1).map(|value| value + 500.0));
    bare.add_with_ids(&asked.select([last]), &[1 << 40])?;
    let stray = bare.to_device(&tight)?.search_and_refine(&rows, &asked, 3, &lent);
    assert_error(stray, &[&format!("candidate {} of query {last}", 1i64 << 40)]);
    Ok(())
}

on_devices!(halves_give_the_exact_distances_of_the_rounded_rows: cpu, simulator, cuda);
on_devices!(bytes_give_close_estimates: cpu, simulator, cuda);
on_devices!(many_batches_give_the_results_of_one: cpu, simulator, cuda);
on_real_devices!(smaller_originals_keep_the_recall_as_an_index_grows);
