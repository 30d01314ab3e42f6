//! A filter for each query, in every kind of index; and filters that are combined, or outlive changes.

mod changes;
mod each;
mod sets;

use warpnear::ivf::{Codec, IdStorage, Originals};
use warpnear::{Filter, Filters, Index, Request, cagra, flat, ivf};
use warpnear_tests::{Device, Found, Metric, Reference, Result, Rows};

/// An index of each kind whose distances are exact, with row numbers for ids. The CPU builds them, as the simulator
/// would be slow to.
fn every_kind(device: &Device, rows: &Rows, metric: Metric) -> Result<Vec<Box<dyn Index>>> {
    let (cpu, lists) = (&Device::cpu(), ivf::IndexParams::new().metric(metric).lists(6).iterations(3));
    let coded = |codec, place| ivf::Index::build(cpu, rows, &lists.clone().codec(codec).originals(place));
    let all: [&dyn Index; 6] = [
        &flat::Index::build(cpu, rows, &flat::IndexParams::new().metric(metric))?,
        &cagra::Index::build(cpu, rows, &cagra::IndexParams::new().metric(metric).degree(12))?,
        &ivf::Index::build(cpu, rows, &lists)?,
        &ivf::Index::build(cpu, rows, &lists.clone().id_storage(IdStorage::Host))?,
        &coded(Codec::Sq6, Originals::Host)?,
        &coded(Codec::rq(2), Originals::Device)?,
    ];
    all.iter().map(|index| index.to_device(device)).collect()
}

fn search(
    index: &dyn Index,
    queries: &Rows,
    k: usize,
    request: Request<'_>,
    filters: &[&Filter],
) -> Result<Found> {
    index
        .search(queries.into(), k, &request.filters(&Filters::new(filters.iter().copied())?))
        .map(Found::from)
}

/// Asserts that each query has found the nearest of the rows whose numbers its filter allows.
#[track_caller]
fn assert_exact(reference: &Reference<'_>, rows: usize, filters: &[&Filter], found: &Found) {
    reference.assert_exact_among(found, |query| {
        let filter = filters[query];
        (0..rows).filter(move |&row| filter.allows(row as i64))
    });
}

/// Allows the rows whose numbers leave this remainder.
fn one_in(step: usize, remainder: usize, rows: usize) -> Result<Filter> {
    Filter::allow((remainder as i64..rows as i64).step_by(step))
}
