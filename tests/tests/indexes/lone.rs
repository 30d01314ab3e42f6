//! One query at a time on a CPU.

use warpnear::ivf::{self, Originals};
use warpnear::{Index, Neighbors, Request, flat};
use warpnear_tests::damage::{Watched, largest_allocation};
use warpnear_tests::{Device, ElementType, Metric, Result, Rows};

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// The indexes take turns, so that each meets the buffers that another has left to the thread.
#[test]
fn a_lone_query_allocates_nothing_and_finds_what_a_batch_does() -> Result<()> {
    let (cpu, mut cases) = (Device::cpu(), Vec::<(Box<dyn Index>, Rows)>::new());
    for (metric, dim, element) in [
        (Metric::L2, 70, ElementType::F32),
        (Metric::Cosine, 36, ElementType::F16),
        (Metric::InnerProduct, 48, ElementType::F32),
    ] {
        let all = Rows::clustered([1_504, dim], 30, 1).converted(element);
        let (rows, queries) = (all.select(0..1_500), all.select(1_500..1_504));
        let flat = flat::Index::build(&cpu, &rows, &flat::IndexParams::new().metric(metric))?;
        cases.push((Box::new(flat), queries.select(0..4)));
        for codec in ["flat", "sq8", "pq12x4", "pq6x6", "rq4", "rq8"] {
            let params = ivf::IndexParams::new().metric(metric).codec(codec.parse()?);
            let params = if codec.ends_with('4') { params.originals(Originals::Host) } else { params };
            cases.push((Box::new(ivf::Index::build(&cpu, &rows, &params)?), queries.select(0..4)));
        }
    }
    let (request, mut found) = (Request::new(), Neighbors::zeros(&cpu, 1, 10)?);
    for number in 0..4 {
        let mut allocating = Vec::new();
        for (index, queries) in &cases {
            let batch = index.search(queries.vectors(), 10, &request)?;
            let query = queries.vectors().slice_rows(number..number + 1)?;
            index.search_into(query, &request, found.as_mut()?)?;
            assert_eq!(found.ids.view().host_row(0), batch.ids.view().host_row(number), "{index:?}");
            let (outcome, bytes) = largest_allocation(|| index.search_into(query, &request, found.as_mut()?));
            allocating.extend(outcome.map(|()| (bytes > 0).then_some((bytes, index)))?);
        }
        assert!(allocating.is_empty(), "{allocating:?}");
    }
    Ok(())
}
