//! What every kind of index does alike, through the trait; and the flat index.

mod bytes;
mod calls;
mod fit;
mod flat;
mod ids;
mod lone;
mod params;

use warpnear::ivf::IdStorage;
use warpnear::{Ids, Index, Request, cagra, ivf};
use warpnear_tests::{Device, Metric, Result, Rows};

/// An index of each kind.
fn every_kind(device: &Device, rows: &Rows, ids: Ids<'_>, metric: Metric) -> Result<Vec<Box<dyn Index>>> {
    let lists = ivf::IndexParams::new().metric(metric).lists(4);
    Ok(vec![
        Box::new(warpnear::flat::Index::build_with_ids(
            device,
            rows,
            ids,
            &warpnear::flat::IndexParams::new().metric(metric),
        )?),
        Box::new(ivf::Index::build_with_ids(device, rows, ids, &lists)?),
        Box::new(ivf::Index::build_with_ids(device, rows, ids, &lists.id_storage(IdStorage::Host))?),
        Box::new(cagra::Index::build_with_ids(
            device,
            rows,
            ids,
            &cagra::IndexParams::new().metric(metric).degree(12),
        )?),
    ])
}

/// A search that reads every row.
fn thorough(index: &dyn Index) -> Request<'static> {
    match index.kind() {
        "ivf" => Request::new().probes(usize::MAX),
        "cagra" => Request::new().width(usize::MAX),
        _ => Request::new(),
    }
}
