//! Searching coded rows.

use warpnear_tests::{assert_error, on_devices, on_every_device, on_real_devices};

use super::*;

fn every_codec_is_searched_under_every_metric(device: &Device) -> Result<()> {
    // RaBitQ's distances are not those of its decoded rows, and have tests of their own.
    for (turn, codec) in codecs(device).filter(|codec| !matches!(codec, Codec::Rq { .. })).enumerate() {
        let (rows, queries) =
            (rows_for(codec, row_count(device), 1), rows_for(codec, sized(device, [64, 64, 300]), 2));
        // The simulator takes a different pair of metrics for each codec.
        let (skipped, taken) = sized(device, [(turn % 5, 2), (0, 5), (0, 5)]);
        let metrics = Vec::from_iter(metrics(codec));
        for &metric in metrics.iter().cycle().skip(skipped).take(taken.min(metrics.len())) {
            let index = built(device, &rows, &params(codec).metric(metric))?;
            assert_searches_decoded_rows(&index, &queries, 10)?;
            assert_searches_decoded_rows(&index, &queries.select([3]), 10)?;
        }
    }
    Ok(())
}

fn raw_rows_are_searched_like_residuals(device: &Device) -> Result<()> {
    for codec in [Codec::F16, Codec::Sq4, Codec::pq(6, 4)] {
        for metric in [Metric::L2, Metric::InnerProduct, Metric::Cosine] {
            let params = params(codec).metric(metric).residual(false);
            let index = built(device, &rows_for(codec, row_count(device), 1), &params)?;
            assert!(!index.is_residual());
            assert_searches_decoded_rows(&index, &rows_for(codec, 12, 2), 5)?;
        }
    }
    Ok(())
}

fn a_query_reads_only_its_nearest_lists(device: &Device) -> Result<()> {
    let (rows, queries) = (rows_for(Codec::Sq8, row_count(device), 1), rows_for(Codec::Sq8, 24, 2));
    for (metric, probing) in [
        (Metric::L1, Metric::L2),
        (Metric::InnerProduct, Metric::InnerProduct),
        (Metric::Cosine, Metric::Cosine),
    ] {
        let index = built(device, &rows, &params(Codec::Sq8).metric(metric))?;
        let (lists, centroids) = (contents(&index)?, Rows::from_values(index.centroids().to_vec()?, DIM));
        let probed = Reference::new(&centroids, &queries, probing).nearest(2);
        let members = |query| {
            probed.row(query).0.iter().flat_map(|&list| &lists[list as usize].ids).map(|&id| id as usize)
        };
        let found = index.search(&queries, rows.rows(), &SearchParams::new().probes(2))?;
        Reference::new(&reconstructed(&index, &row_numbers(rows.rows()))?, &queries, metric)
            .assert_exact_among(found, members);
    }
    Ok(())
}

/// Rows of several steps, with codewords of four, two and eight values: each has a decoder of its own.
fn long_rows_are_searched(device: &Device) -> Result<()> {
    let shapes =
        [(Codec::pq(32, 8), 128), (Codec::pq(48, 8), 96), (Codec::pq(17, 8), 136), (Codec::Sq8, 260)];
    for ((codec, dim), metric) in
        shapes.into_iter().zip([Metric::L2, Metric::Cosine, Metric::InnerProduct, Metric::L2])
    {
        let rows = Rows::clustered([sized(device, [260, 600, 5_000]), dim], 6, 1);
        let index = built(device, &rows, &params(codec).metric(metric))?;
        for queries in sized(device, [&[1, 64][..], &[1, 64], &[1, 100, 300]]) {
            assert_searches_decoded_rows(&index, &Rows::clustered([*queries, dim], 6, 2), 5)?;
        }
    }
    Ok(())
}

fn scale_and_offset_lose_no_decoded_row(device: &Device) -> Result<()> {
    for (codec, scale, offset) in
        [(Codec::Sq8, 1e5, 0.0), (Codec::Sq4, 1e-6, 0.0), (Codec::pq(6, 4), 1.0, 1e3)]
    {
        let shifted = |rows, seed| rows_for(codec, rows, seed).map(|value| value * scale + offset);
        let index = built(device, &shifted(row_count(device), 1), &params(codec))?;
        assert_searches_decoded_rows(&index, &shifted(64, 2), 5)?;
    }
    Ok(())
}

fn rows_that_drift_into_one_list_lose_no_neighbour(device: &Device) -> Result<()> {
    let drifted = |[spread, tight]: [usize; 2], seed| {
        let tight = rows_for(Codec::Sq8, tight, seed + 2).map(|value| 1.0 + value / 16.0);
        rows_for(Codec::Sq8, spread, seed).followed_by(&tight)
    };
    let rows = drifted(sized(device, [[300, 2_500], [1_000, 4_000], [10_000, 40_000]]), 1);
    let mut index = Index::train(&Device::cpu(), &drifted([300, 0], 1), &params(Codec::Sq8).lists(16))?
        .to_device(device)?;
    index.add(&rows)?;
    assert!(index.list_lengths().into_iter().any(|length| 4 * length > 3 * rows.rows()));
    assert_searches_decoded_rows(&index, &drifted([32, 32], 2), 5).map(drop)
}

fn scale_and_offset_cost_no_recall(device: &Device) -> Result<()> {
    for codec in [Codec::Bf16, Codec::Sq8, Codec::Sq4Uniform, Codec::pq(6, 4)] {
        let recall = |scale: f32, offset: f32| -> Result<f64> {
            let shifted = |rows, seed| rows_for(codec, rows, seed).map(|value| value * scale + offset);
            let (rows, queries) = (shifted(row_count(device), 1), shifted(200, 2));
            let found = assert_searches_decoded_rows(&built(device, &rows, &params(codec))?, &queries, 10)?;
            Ok(Reference::new(&rows, &queries, Metric::L2).recall(found))
        };
        let plain = recall(1.0, 0.0)?;
        for (scale, offset) in [(1e5, 0.0), (1e-6, 0.0), (1.0, 1_000.0)] {
            let shifted = recall(scale, offset)?;
            assert!(shifted > plain - 0.05, "{codec} × {scale} + {offset}: recall {shifted}, not {plain}");
        }
    }
    Ok(())
}

fn identical_rows_give_distinct_ids_at_distance_zero(device: &Device) -> Result<()> {
    for codec in codecs(device).filter(|codec| codec.rotation() == Rotation::None) {
        let rows = rows_for(codec, 1, 1).select(vec![0; sized(device, [200, 2_000, 2_000])]);
        let found = Found::from(built(device, &rows, &params(codec))?.search(
            &rows.select([0]),
            30,
            &every_list(),
        )?);
        assert_eq!((found.ids, found.distances), (row_numbers(30), vec![0.0; 30]), "{codec}");
    }
    Ok(())
}

fn too_few_results_and_spoiled_queries_are_padded(device: &Device) -> Result<()> {
    for codec in FAMILIES {
        let (rows, queries) = (rows_for(codec, 40, 1), rows_for(codec, 12, 2).spoiled([0, 5, 11]));
        let mut index = trained(device, &rows, &params(codec).metric(Metric::InnerProduct))?;
        assert_searches_decoded_rows(&index, &queries, 3)?;
        index.add(&rows)?;
        let found = assert_searches_decoded_rows(&index, &queries, 50)?;
        assert_eq!(found.ids.iter().filter(|&&id| id >= 0).count(), 9 * 40);
        assert_eq!(index.search(&queries.select([]), 5, &every_list())?.ids.rows(), 0);
    }
    Ok(())
}

fn refining_ranks_the_candidates_by_their_originals(device: &Device) -> Result<()> {
    let (codec, queries) = (Codec::pq(6, 4), rows_for(Codec::Flat, sized(device, [6, 100, 100]), 2));
    let rows = rows_for(codec, row_count(device), 1);
    for metric in [Metric::L2, Metric::InnerProduct, Metric::Cosine] {
        let (index, search) =
            (built(device, &rows, &params(codec).metric(metric))?, every_list().oversample(3.5));
        let (candidates, reference) =
            (Found::from(index.search(&queries, 21, &search)?), Reference::new(&rows, &queries, metric));
        let on_device = rows.on(device)?;
        for originals in [rows.vectors(), on_device.vectors()] {
            let refined = index.search_and_refine(originals, &queries, 6, &search)?;
            assert_eq!(refined.ids.device(), device);
            reference
                .assert_exact_among(refined, |query| candidates.row(query).0.iter().map(|&id| id as usize));
        }
        reference.assert_exact(index.search_and_refine(&rows, &queries, 6, &every_list().oversample(1e9))?);
    }
    let index = built(device, &rows, &params(codec))?;
    assert_error(
        index.search_and_refine(&rows.select(0..3), &queries, 6, &every_list()),
        &["candidate", "3 rows"],
    );
    assert_error(
        index.search_and_refine(&rows, &queries, 6, &every_list().oversample(0.5)),
        &["0.5", "at least 1"],
    );
    Ok(())
}

fn a_small_scratch_budget_changes_nothing(device: &Device) -> Result<()> {
    for codec in FAMILIES {
        let (rows, queries) = (rows_for(codec, row_count(device), 1), rows_for(codec, 30, 2));
        let params = params(codec).id_storage(warpnear_ivf::IdStorage::Host);
        let mut roomy = trained(device, &rows, &params)?;
        let mut tight = roomy.to_device(&device.clone().with_scratch_budget(2_000))?;
        assert_eq!(tight.add(&rows)?, roomy.add(&rows)?);
        assert_eq!(contents(&tight)?, contents(&roomy)?);
        assert_searches_decoded_rows(&tight, &queries, 10)?;
        let refined = tight.search_and_refine(&rows, &queries, 5, &every_list().oversample(1e9))?;
        Reference::new(&rows, &queries, Metric::L2).assert_exact(refined);
    }
    Ok(())
}

on_every_device!(
    every_codec_is_searched_under_every_metric,
    long_rows_are_searched,
    scale_and_offset_lose_no_decoded_row
);
on_devices!(identical_rows_give_distinct_ids_at_distance_zero: cpu, simulator, cuda);
on_devices!(rows_that_drift_into_one_list_lose_no_neighbour: cpu, simulator, cuda);
on_devices!(raw_rows_are_searched_like_residuals: cpu, simulator, cuda);
on_devices!(a_query_reads_only_its_nearest_lists: cpu, simulator, cuda);
on_devices!(too_few_results_and_spoiled_queries_are_padded: cpu, simulator, cuda);
on_devices!(refining_ranks_the_candidates_by_their_originals: cpu, simulator, cuda);
on_real_devices!(scale_and_offset_cost_no_recall, a_small_scratch_budget_changes_nothing,);
