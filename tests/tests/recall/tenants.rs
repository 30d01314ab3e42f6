//! A filter may allow rows that are harder than the others, of which the index's curves are.

use warpnear::ivf::{Codec, Originals};
use warpnear::{Filter, Filters};
use warpnear_tests::{Reference, on_devices, on_real_devices};

use super::*;

/// Asserts the promise among the first rows, with one filter, and with one for each query.
#[track_caller]
fn assert_among(index: &dyn Index, (allowed, queries): (&Rows, &Rows), request: &Request<'_>) -> Result<()> {
    let truth = Reference::new(allowed, queries, index.metric()).nearest(10);
    let filter = || Filter::allow(0..allowed.rows() as i64);
    assert_recalls(index, (queries, &truth), &[1, 10], &request.clone().filter(&filter()?))?;
    let several = (0..40).map(|_| filter()).collect::<Result<Vec<_>>>()?;
    let each = Filters::new(several.iter().cycle().take(queries.rows()))?;
    assert_recalls(index, (queries, &truth), &[10], &request.clone().filters(&each))
}

fn around(centre: &[f32], count: usize, seed: u64) -> Rows {
    let noise = Rows::gaussian([count, centre.len()], seed);
    Rows::from_fn([count, centre.len()], |row, column| centre[column] + 0.03 * noise.row(row)[column])
}

fn rows_that_codes_cannot_tell_apart_get_more_candidates(device: &Device) -> Result<()> {
    let (all, queries) = (curved([8_000, 48], 8, 1), curved([200, 48], 8, 2));
    let cases = [
        (Metric::InnerProduct, all.select(0..4_000).map(|value| value / 20.0), queries),
        (Metric::L2, around(all.row(0), 300, 3), around(all.row(0), 200, 4)),
    ];
    for (metric, allowed, queries) in &cases {
        let rows = allowed.followed_by(&all.select(allowed.rows()..all.rows()));
        for codec in [Codec::Sq4, Codec::rq(1)] {
            let params = ivf::IndexParams::new().metric(*metric).codec(codec);
            let keeping = ivf::Index::build(device, &rows, &params.clone().originals(Originals::Host))?;
            assert_among(&keeping, (allowed, queries), &Request::new())?;
            assert_among(
                &ivf::Index::build(device, &rows, &params)?,
                (allowed, queries),
                &Request::new().refine(&rows),
            )?;
        }
    }
    Ok(())
}

/// Only a card with its originals on the host leaves so few rows to RaBitQ's codes.
fn the_error_bound_alone_keeps_the_promise(device: &Device) -> Result<()> {
    let others = curved([7_700, 48], 8, 1);
    let (allowed, queries) = (around(others.row(0), 300, 3), around(others.row(0), 100, 4));
    let (truth, filter) =
        (Reference::new(&allowed, &queries, Metric::L2).nearest(10), Filter::allow(0..300i64)?);
    for seed in 0..3 {
        let params = ivf::IndexParams::new().codec(Codec::rq(1)).originals(Originals::Host).seed(seed);
        let index = ivf::Index::build(&Device::cpu(), &allowed.followed_by(&others), &params)?;
        // It is measured where that is quick.
        search(&index, &queries, 10, &Request::new())?;
        assert_recalls(
            &index.to_device(device)?,
            (&queries, &truth),
            &[1, 10],
            &Request::new().filter(&filter),
        )?;
    }
    Ok(())
}

fn a_tenant_without_structure_gets_the_recall(device: &Device) -> Result<()> {
    let (allowed, queries) = (Rows::gaussian([5_200, 100], 1), Rows::gaussian([200, 100], 2));
    let rows = allowed.followed_by(&curved([14_800, 100], 10, 3).map(|value| 1.7 * value));
    for index in both_kinds(device, &rows, Metric::InnerProduct)? {
        assert_among(&*index, (&allowed, &queries), &Request::new())?;
    }
    Ok(())
}

on_real_devices!(
    rows_that_codes_cannot_tell_apart_get_more_candidates,
    a_tenant_without_structure_gets_the_recall
);
on_devices!(the_error_bound_alone_keeps_the_promise: simulator, cuda);
