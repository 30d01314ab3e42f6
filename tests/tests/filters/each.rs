//! Each way that a batch of filters is answered.

use warpnear::ivf::{Codec, Originals};
use warpnear::{Filter, Filters, Index, Request, cagra, flat, ivf};
use warpnear_tests::{
    Device, ELEMENT_TYPES, ElementType, Found, Metric, Reference, Result, Rows, assert_error,
    fail_each_allocation, on_devices, on_every_device, on_real_devices, recall, sized,
};

use crate::{assert_exact, every_kind, one_in, search};

fn flat_of(device: &Device, rows: &Rows, metric: Metric) -> Result<flat::Index> {
    flat::Index::build(device, rows, &flat::IndexParams::new().metric(metric))
}

/// Tenants whose queries fill no bundle, one, and more than one.
fn narrow(rows: usize) -> Result<(Vec<Filter>, Vec<usize>)> {
    let filters =
        [one_in(5, 0, rows)?, one_in(7, 3, rows)?, Filter::allow([2, 9, 1 << 40])?, Filter::allow(0..0i64)?];
    Ok((filters.into(), [&[0; 19][..], &[1; 9], &[2, 3, 1, 0, 2]].concat()))
}

fn narrow_filters_are_exact_under_every_metric_and_element(device: &Device) -> Result<()> {
    let count = sized(device, [190, 1_500, 9_000]);
    let (filters, choices) = narrow(count)?;
    let each = Vec::from_iter(choices.iter().map(|&choice| &filters[choice]));
    let metrics = Metric::NUMERIC.iter().cycle();
    for ((&metric, &element), dim) in
        metrics.zip(ELEMENT_TYPES.iter().cycle().skip(1)).zip([3, 132, 33, 8, 260])
    {
        for element in [element, ElementType::F32] {
            let base = Rows::gaussian([count, dim], 1).converted(element);
            let queries = Rows::gaussian([each.len(), dim], 2).converted(element);
            let found = search(&flat_of(device, &base, metric)?, &queries, 12, Request::new(), &each)?;
            assert_exact(&Reference::new(&base, &queries, metric), count, &each, &found);
        }
    }
    let (base, queries) =
        (Rows::gaussian([count, 168], 1).signs(), Rows::gaussian([each.len(), 168], 2).signs());
    let found = search(&flat_of(device, &base, Metric::Hamming)?, &queries, 12, Request::new(), &each)?;
    assert_exact(&Reference::new(&base, &queries, Metric::Hamming), count, &each, &found);
    Ok(())
}
on_devices!(narrow_filters_are_exact_under_every_metric_and_element: cpu, simulator, cuda);

fn narrow_filters_are_exact_at_any_scale_and_offset(device: &Device) -> Result<()> {
    let count = sized(device, [70, 1_000, 5_000]);
    let (filters, choices) = narrow(count)?;
    let each = Vec::from_iter(choices.iter().skip(14).map(|&choice| &filters[choice]));
    let changes: [fn(f32) -> f32; 4] = [|x| 1_000.0 + x, |x| 1e-6 * x, |x| 1e-25 * x, |x| 1e25 * x];
    for (turn, change) in changes.into_iter().enumerate() {
        let mut base = Rows::gaussian([count, 20], 1).map(change);
        base.row_mut(10).fill(0.0);
        // Some are stored rows, and one is not finite.
        let queries =
            base.select([0, 5, 10]).followed_by(&Rows::gaussian([each.len() - 3, 20], 2).map(change));
        let queries = queries.spoiled([6]);
        for &metric in if turn < 2 { Metric::NUMERIC } else { &[Metric::Euclidean, Metric::Cosine][..] } {
            let found = search(&flat_of(device, &base, metric)?, &queries, 5, Request::new(), &each)?;
            assert_exact(&Reference::new(&base, &queries, metric), count, &each, &found);
        }
    }
    Ok(())
}
on_devices!(narrow_filters_are_exact_at_any_scale_and_offset: cpu, simulator, cuda);

fn many_queries_have_many_tenants(device: &Device) -> Result<()> {
    let [count, tenants, queries] = sized(device, [[900, 6, 70], [7_000, 100, 600], [8_000, 70, 2_500]]);
    let (base, queries) = (Rows::gaussian([count, 8], 1), Rows::gaussian([queries, 8], 2));
    let filters = (0..tenants).map(|tenant| one_in(tenants, tenant, count)).collect::<Result<Vec<_>>>()?;
    let each = Vec::from_iter(filters.iter().cycle().take(queries.rows()));
    for index in every_kind(device, &base, Metric::L2)?.into_iter().take(3) {
        let found = search(&*index, &queries, 10, Request::new(), &each)?;
        assert_exact(&Reference::new(&base, &queries, Metric::L2), count, &each, &found);
    }
    Ok(())
}
on_devices!(many_queries_have_many_tenants: cpu, simulator, cuda);

fn any_mix_of_filters_is_exact_at_full_recall(device: &Device) -> Result<()> {
    let count = sized(device, [300, 3_000, 20_000]);
    let base = Rows::clustered([count, 16], 6, 1);
    let mut filters = narrow(count)?.0;
    filters.extend((0..4).map(|turn| one_in(2, turn % 2, count)).collect::<Result<Vec<_>>>()?);
    // Sifting leaves this one's queries short: it names many ids, and few are a row's.
    filters.extend([Filter::allow((3..7).chain(1 << 20..(1 << 20) + count as i64 / 2))?, Filter::all()]);
    filters.extend([Filter::deny(0..count as i64 - 3)?, Filter::deny([5])?]);
    let each = Vec::from_iter(filters.iter().cycle().take(sized(device, [18, 100, 300])));
    let queries = Rows::clustered([each.len(), 16], 6, 2);
    let reference = Reference::new(&base, &queries, Metric::L2);
    // The second budget cuts the queries into batches, and the members into rounds.
    for device in
        [device.clone(), device.clone().with_scratch_budget(sized(device, [6 << 10, 24 << 10, 96 << 10]))]
    {
        for index in every_kind(&device, &base, Metric::L2)? {
            assert_exact(
                &reference,
                count,
                &each,
                &search(&*index, &queries, 6, Request::new().recall(1.0), &each)?,
            );
        }
    }
    Ok(())
}
on_every_device!(any_mix_of_filters_is_exact_at_full_recall);

fn every_width_of_filter_gets_its_recall(device: &Device) -> Result<()> {
    let (count, queries) = (sized(device, [0, 12_000, 100_000]), 240);
    let all = Rows::clustered([count + queries, 24], 30, 1);
    let (base, queries) = (all.select(0..count), all.select(count..count + queries));
    let exact = flat_of(device, &base, Metric::Cosine)?;
    let indexes: [&dyn Index; 2] = [
        &cagra::Index::build(device, &base, &cagra::IndexParams::new().metric(Metric::Cosine))?,
        &ivf::Index::build(device, &base, &ivf::IndexParams::new().metric(Metric::Cosine))?,
    ];
    // Filters at random, and ones that allow only a part of the space.
    let by_place = |column: usize| {
        Filter::allow((0..count).filter(|&row| base.row(row)[column] > 0.0).map(|row| row as i64))
    };
    let kinds: [Vec<Filter>; 4] = [
        (0..100).map(|turn| one_in(100, turn, count)).collect::<Result<_>>()?,
        (0..60).map(|turn| one_in(3, turn % 3, count)).collect::<Result<_>>()?,
        (0..2).map(|turn| one_in(2, turn, count)).collect::<Result<_>>()?,
        (0..24).map(by_place).collect::<Result<_>>()?,
    ];
    for filters in &kinds {
        let each = Vec::from_iter(filters.iter().cycle().take(queries.rows()));
        let truth = search(&exact, &queries, 10, Request::new(), &each)?;
        assert_exact(&Reference::new(&base, &queries, Metric::Cosine), count, &each, &truth);
        for index in indexes {
            let found = search(index, &queries, 10, Request::new().recall(0.95), &each)?;
            assert!((0..each.len()).all(|query| found.row(query).0.iter().all(|&id| each[query].allows(id))));
            let recall = recall(&found, &truth);
            assert!(recall >= 0.93, "{recall} with {} filters in {index:?}", filters.len());
            assert!(found == search(index, &queries, 10, Request::new().recall(0.95), &each)?);
        }
    }
    Ok(())
}
on_real_devices!(every_width_of_filter_gets_its_recall);

fn codes_are_searched_and_refined_as_with_one_filter(device: &Device) -> Result<()> {
    let (base, queries) = (Rows::gaussian([240, 16], 1), Rows::gaussian([6, 16], 2));
    let filters = [one_in(6, 0, 240)?, one_in(6, 1, 240)?];
    let each = Vec::from_iter(filters.iter().cycle().take(6));
    for codec in ["sq8", "rpq4x4", "rq3"].map(|name| name.parse::<Codec>()) {
        let params = ivf::IndexParams::new().lists(3).iterations(2).codec(codec?);
        let index = ivf::Index::build(&Device::cpu(), &base, &params)?.to_device(device)?;
        for request in [Request::new().probes(3), Request::new().probes(3).refine(&base)] {
            let found = search(&index, &queries, 4, request.clone(), &each)?;
            for (turn, filter) in filters.iter().enumerate() {
                let alone = Found::from(Index::search(
                    &index,
                    (&queries).into(),
                    4,
                    &request.clone().filter(filter),
                )?);
                assert!(
                    (turn..6).step_by(2).all(|query| found.row(query).0 == alone.row(query).0),
                    "{index:?}"
                );
            }
        }
    }
    Ok(())
}
on_devices!(codes_are_searched_and_refined_as_with_one_filter: cpu, simulator, cuda);

fn narrow_filters_are_ranked_by_originals_of_every_codec(device: &Device) -> Result<()> {
    let (base, queries) = (Rows::gaussian([240, 16], 1), Rows::gaussian([6, 16], 2));
    let filters = [one_in(6, 0, 240)?, one_in(6, 1, 240)?];
    let each = Vec::from_iter(filters.iter().cycle().take(6));
    let truth = search(&flat_of(device, &base, Metric::L2)?, &queries, 4, Request::new(), &each)?;
    for kept in [Codec::Flat, Codec::F16, Codec::rq(8)] {
        let params = ivf::IndexParams::new().lists(3).iterations(2).codec("pq2x4".parse::<Codec>()?);
        let params = params.originals(Originals::Host).originals_codec(kept);
        let index = ivf::Index::build(&Device::cpu(), &base, &params)?.to_device(device)?;
        let recall = recall(&search(&index, &queries, 4, Request::new().recall(1.0), &each)?, &truth);
        assert!(recall >= 0.95, "{recall} with originals of {kept}");
    }
    Ok(())
}
on_devices!(narrow_filters_are_ranked_by_originals_of_every_codec: cpu, simulator, cuda);

fn a_large_k_and_a_radius_take_a_filter_for_each(device: &Device) -> Result<()> {
    let count = sized(device, [200, 12_000, 12_000]);
    let (base, queries) = (Rows::gaussian([count, 6], 1), Rows::gaussian([3, 6], 2));
    let filters = [one_in(4, 0, count)?, one_in(9, 1, count)?];
    let (each, index) = ([&filters[0], &filters[1], &filters[0]], flat_of(device, &base, Metric::L2)?);
    let found = search(&index, &queries, count / 4 + 7, Request::new(), &each)?;
    assert_exact(&Reference::new(&base, &queries, Metric::L2), count, &each, &found);

    let within =
        index.range_search(&queries, 6.0, &flat::SearchParams::new().filters(&Filters::new(each)?))?;
    for query in 0..3 {
        let (ids, distances) = found.row(query);
        assert_eq!(within.of(query).0, &ids[..distances.partition_point(|&distance| distance <= 6.0)]);
    }
    assert!(!within.ids.is_empty());
    Ok(())
}
on_devices!(a_large_k_and_a_radius_take_a_filter_for_each: cpu, simulator, cuda);

fn bad_requests_and_a_lack_of_memory_are_errors(device: &Device) -> Result<()> {
    let (base, queries) = (Rows::gaussian([100, 8], 1), Rows::gaussian([2, 8], 2));
    let filters = [one_in(9, 0, 100)?, one_in(9, 1, 100)?];
    let each = [&filters[0], &filters[1]];
    for index in every_kind(device, &base, Metric::L2)? {
        assert_error(search(&*index, &queries, 3, Request::new(), &each[..1]), &["1 filters for 2 queries"]);
        assert_error(search(&*index, &queries, 3, Request::new().filter(each[0]), &each), &["both a filter"]);
        if index.kind() == "ivf" {
            assert_error(search(&*index, &queries, 3, Request::new().probes(0), &each), &["probes is 0"]);
        }
        assert!(search(&*index, &queries.select([]), 3, Request::new(), &[])?.ids.is_empty());
        let attempt = |(): &mut ()| search(&*index, &queries, 3, Request::new(), &each);
        let found = fail_each_allocation(device, &mut (), attempt, |()| Ok(()))?;
        assert_exact(&Reference::new(&base, &queries, Metric::L2), 100, &each, &found);
    }
    Ok(())
}
on_devices!(bad_requests_and_a_lack_of_memory_are_errors: cpu, simulator, cuda);
