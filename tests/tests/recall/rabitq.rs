//! The promise under RaBitQ, whose scores are not those of its decoded rows.

use warpnear::Request;
use warpnear::ivf::{Codec, Index, IndexParams, Originals};
use warpnear_tests::{Device, Metric, Reference, Result, Rows, on_real_devices, sized};

use crate::{assert_recalls, curved, search};

/// Queries, and rows of lengths that differ fourfold.
fn uneven(count: usize) -> [Rows; 2] {
    [(300, 2), (count, 1)].map(|(count, seed)| {
        let rows = curved([count, 48], 12, seed);
        Rows::from_fn([count, 48], |row, column| rows.row(row)[column] * (1.0 + (row % 7) as f32 / 2.0))
    })
}

fn codes_alone_keep_the_promise_for_their_estimates(device: &Device) -> Result<()> {
    let [queries, rows] = uneven(sized(device, [0, 12_000, 100_000]));
    for (bits, metric) in [(1, Metric::InnerProduct), (1, Metric::L2), (3, Metric::Cosine)] {
        let index = Index::build(device, &rows, &IndexParams::new().codec(Codec::rq(bits)).metric(metric))?;
        let truth = search(&index, &queries, 1_000, &Request::new().recall(1.0))?;
        assert_recalls(&index, (&queries, &truth), &[1, 10, 400, 1_000], &Request::new())?;
    }
    Ok(())
}

fn originals_keep_the_promise_for_the_true_neighbours(device: &Device) -> Result<()> {
    let [queries, rows] = uneven(sized(device, [0, 12_000, 100_000]));
    for (bits, metric) in [(1, Metric::L2), (2, Metric::InnerProduct), (5, Metric::Cosine)] {
        // Long lists and originals on the host leave the choice of candidates to the codes.
        let params = IndexParams::new().codec(Codec::rq(bits)).metric(metric).originals(Originals::Host);
        let index = Index::build(device, &rows, &params.lists(10))?;
        let truth = Reference::new(&rows, &queries, metric).nearest(30);
        assert_recalls(&index, (&queries, &truth), &[1, 10, 30], &Request::new())?;
    }
    Ok(())
}

on_real_devices!(
    codes_alone_keep_the_promise_for_their_estimates,
    originals_keep_the_promise_for_the_true_neighbours
);
