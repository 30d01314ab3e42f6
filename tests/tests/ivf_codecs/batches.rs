//! A card screens a batch, and measures every row for a lone query. Both must find the same.

use warpnear_ivf::{Codec, Index, SearchParams};
use warpnear_search::Filter;
use warpnear_tests::{Device, Found, Metric, Result, Rows, on_devices, sized};

use crate::{LISTS, params};

const METRICS: [Metric; 4] = [Metric::L2, Metric::InnerProduct, Metric::Cosine, Metric::Euclidean];

fn built(device: &Device, rows: &Rows, codec: Codec, metric: Metric) -> Result<Index> {
    Index::build(&Device::cpu(), rows, &params(codec).metric(metric).residual(codec != Codec::Flat))?
        .to_device(device)
}

/// Compares some of the batch's results, and returns whether the codes themselves were multiplied.
#[track_caller]
fn assert_as_alone(index: &Index, queries: &Rows, k: usize, params: &SearchParams) -> Result<bool> {
    let (found, kernels) = index.device().ledger().time_kernels(|| index.search(queries, k, params));
    let (found, step) = (Found::from(found?), sized(index.device(), [queries.rows() / 7, 3, 3]));
    for query in (0..queries.rows()).step_by(step).chain([1, 2, queries.rows() - 1]) {
        let alone = Found::from(index.search(&queries.select([query]), k, params)?);
        assert_eq!(found.row(query), alone.row(0), "query {query}, k = {k}, in {index:?}");
    }
    Ok(kernels.iter().any(|kernel| kernel.name.starts_with("screen_")))
}

/// In few dimensions rounding comes nearest to its bound, and in others a step or a plane ends early.
fn codes_of_every_width_are_screened(device: &Device) -> Result<()> {
    let planes = (1..=8).map(|bits| (Codec::rq(bits), [70, 2, 33, 96][bits as usize % 4]));
    let levels = [(Codec::Sq8, 1), (Codec::Sq8, 80), (Codec::Sq8Uniform, 3), (Codec::Sq8, 67)];
    let words = [(1, 8, 4), (5, 4, 20), (9, 8, 72), (2, 4, 64)]
        .map(|(codes, bits, dim)| (Codec::pq(codes, bits), dim));
    for (case, (codec, dim)) in planes.chain(levels).chain(words).enumerate() {
        let rows = Rows::gaussian([sized(device, [400, 2_000, 2_000]), dim], 1);
        for metric in (0..sized(device, [1, 4, 4])).map(|turn| METRICS[(case + case / 4 + turn) % 4]) {
            let (index, k) = (built(device, &rows, codec, metric)?, [1, 3, 40][case % 3]);
            // Queries at a list's centroid or at its rows have the least to round.
            let own = Rows::from_values(index.centroids().to_vec()?, dim).followed_by(&rows.select(0..4));
            let queries = own.followed_by(&Rows::gaussian([60 + case, dim], 2));
            let by_codes =
                assert_as_alone(&index, &queries, k, &SearchParams::new().probes(1 + usize::from(case < 8)))?;
            assert!(by_codes || metric == Metric::Cosine && dim == 1, "{index:?}");
        }
    }
    Ok(())
}

fn screens_hold_at_any_scale_or_offset(device: &Device) -> Result<()> {
    let changes = [(1e5, 0.0), (1e-6, 0.0), (1.0, 1e3), (1e-19, 0.0), (1e17, 0.0), (1e-3, 1e2)];
    for (case, (scale, offset)) in changes.into_iter().enumerate() {
        let [rows, queries] = [(sized(device, [300, 1_000, 1_000]), 1), (64, 2)]
            .map(|(count, seed)| Rows::gaussian([count, 8], seed).map(|value| value * scale + offset));
        let mut queries = queries.spoiled([1]);
        queries.row_mut(2).fill(0.0);
        for (number, codec) in [Codec::Sq8, Codec::pq(2, 4), Codec::rq(5)].into_iter().enumerate() {
            for metric in (0..sized(device, [1, 4, 4])).map(|turn| METRICS[(case + number + turn) % 4]) {
                // An f32 ranks the cosines of a narrow cone only among vectors of one length, and codes have unit length.
                let length = if metric == Metric::Cosine { 8f32.sqrt() * offset.max(scale) } else { 1.0 };
                let (index, queries) =
                    (built(device, &rows, codec, metric)?, queries.map(|value| value / length));
                assert_as_alone(&index, &queries, 5, &SearchParams::new().probes(1))?;
            }
        }
    }
    Ok(())
}

/// Embeddings have columns that are all but zero, and a few rows that get a far codeword to themselves.
fn only_a_wide_column_keeps_codes_from_the_screen(device: &Device) -> Result<()> {
    let (plain, queries) = (Rows::gaussian([2_000, 32], 1), Rows::gaussian([64, 32], 2));
    let changed = |change: fn(usize, f32) -> f32| {
        Rows::from_fn([plain.rows(), 32], |row, at| match plain.row(row)[at] {
            value if at == 5 => change(row, value),
            value => value,
        })
    };
    let faint = changed(|_, value| value * 1e-32);
    let far = changed(|row, value| if row % 400 == 0 { 8.0 } else { value });
    let wide = changed(|_, value| value * 30.0);
    let is_screened = |rows: &Rows, codec, metric| {
        let (index, queries) = (built(device, rows, codec, metric)?, rows.select(0..3).followed_by(&queries));
        assert_as_alone(&index, &queries, 5, &SearchParams::new().probes(1))
    };
    let (levels, words) = (Codec::Sq8, Codec::pq(8, 8));
    for metric in METRICS {
        assert!(is_screened(&faint, levels, metric)? && is_screened(&faint, words, metric)?, "{metric}");
        assert!(is_screened(&far, words, metric)?, "{metric}");
    }
    assert!(!is_screened(&wide, levels, Metric::L2)? && !is_screened(&wide, words, Metric::L2)?);
    Ok(())
}

/// With this many visits, a query's first one or two lists have entries of fewer rows.
fn near_lists_may_have_finer_groups(device: &Device) -> Result<()> {
    let (count, k) = sized(device, [(600, 5), (6_000, 50), (12_000, 100)]);
    let (rows, queries) = (Rows::gaussian([count, 12], 1), Rows::gaussian([200, 12], 2));
    let filter = Filter::allow((0..count as i64).filter(|id| id % 9 != 0))?;
    let all = SearchParams::new().probes(LISTS);
    for codec in [Codec::Flat, Codec::Sq6, Codec::rq(4)] {
        let index = built(device, &rows, codec, Metric::L2)?;
        assert_as_alone(&index, &queries, k, &all)?;
        assert_as_alone(&index, &queries, 2 * k, &all.clone().filter(&filter))?;
    }
    Ok(())
}

/// Each list has a few visits, and their entries would take several times the budget.
fn a_batch_that_does_not_fit_reads_each_list_once(device: &Device) -> Result<()> {
    let ([count, lists, asked], dim) =
        (sized(device, [[16_000, 16, 66], [600_000, 64, 80], [600_000, 64, 80]]), 8);
    // Each row has a twin, in whatever list, so ties span the bands.
    let (distinct, queries) =
        (Rows::gaussian([count / 2, dim], 1), Rows::gaussian([asked, dim], 2).spoiled([3]));
    let (rows, homes) = (
        distinct.followed_by(&distinct),
        Vec::from_iter((0..count).map(|row| (row * row / 7 % lists) as u32)),
    );
    let (small, probes) =
        (device.clone().with_scratch_budget(sized(device, [260, 2_000, 2_000]) << 10), lists * 3 / 4);
    let filter = Filter::allow((0..count as i64).filter(|id| id % 9 != 0))?;
    for (codec, k) in [(Codec::Flat, 7), (Codec::rq(4), 3)] {
        let params = params(codec).lists(lists).residual(codec != Codec::Flat);
        let mut on_cpu = Index::train(&Device::cpu(), &rows, &params)?;
        on_cpu.add_to_lists(&rows, &homes, warpnear_ivf::Ids::NEXT)?;
        let (index, roomy) = (on_cpu.to_device(&small)?, on_cpu.to_device(device)?);
        let search = SearchParams::new().probes(probes);
        let search = if codec == Codec::Flat { search.filter(&filter) } else { search };
        let (found, kernels) = small.ledger().time_kernels(|| index.search(&queries, k, &search));
        let launches = |name: &str| {
            kernels.iter().find(|kernel| kernel.name == name).map_or(0, |kernel| kernel.launches)
        };
        assert!(
            launches("ivf_lift") > 1 && launches("ivf_spans") == 1 + launches("ivf_lift"),
            "{codec}: {kernels:?}"
        );
        let found = Found::from(found?);
        assert_eq!(found, Found::from(roomy.search(&queries, k, &search)?), "{codec}");

        let radius = found.row(0).1[k - 1];
        let [within, due] = [&index, &roomy].map(|index| index.range_search(&queries, radius, &search));
        let (within, due) = (within?, due?);
        assert!(due.ids.len() >= k);
        assert_eq!((within.ids, within.distances), (due.ids, due.distances), "{codec}");
    }
    Ok(())
}

on_devices!(a_batch_that_does_not_fit_reads_each_list_once: simulator_hopper, cuda);
on_devices!(codes_of_every_width_are_screened: simulator_hopper, cuda);
on_devices!(screens_hold_at_any_scale_or_offset: simulator, cuda);
on_devices!(only_a_wide_column_keeps_codes_from_the_screen: simulator_hopper, cuda);
on_devices!(near_lists_may_have_finer_groups: simulator, simulator_hopper, cuda);
