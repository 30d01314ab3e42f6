//! A lone query on a CPU needs no memory beyond what its thread has kept from the last.

use warpnear::cagra::{Index, IndexParams, SearchParams};
use warpnear::{Device, Neighbors};
use warpnear_tests::Rows;
use warpnear_tests::damage::{Watched, largest_allocation};

#[global_allocator]
static ALLOCATOR: Watched = Watched;

#[test]
fn a_lone_query_allocates_nothing() {
    let (device, rows, queries) = (Device::cpu(), Rows::gaussian([6000, 64], 1), Rows::gaussian([20, 64], 2));
    let index = Index::build(&device, &rows, &IndexParams::new().link_codes(true)).unwrap();
    let (params, mut found) = (SearchParams::new().width(32), Neighbors::zeros(&device, 1, 10).unwrap());
    let mut search_each = || {
        for query in 0..20 {
            let query = queries.vectors().slice_rows(query..query + 1).unwrap();
            index.search_into(query, &params, found.as_mut().unwrap()).unwrap();
        }
    };
    search_each();
    assert_eq!(largest_allocation(search_each).1, 0);
}
