//! Building, and what comes of it.

use std::ops::ControlFlow;

use warpnear_cagra::internal::Parts;
use warpnear_cagra::{Ids, Index, IndexParams};
use warpnear_tests::{
    Device, ElementType, Error, Found, Layout, MatrixView, Metric, Reference, Result, Rows, assert_error,
    fail_each_allocation, on_real_devices, sized, warnings_of,
};

use crate::{Contents, assert_recall, assert_sound, on_each_back_end, params, surface, width};

fn builds_under_every_metric(device: &Device) -> Result<()> {
    let elements = [ElementType::F32, ElementType::Bf16, ElementType::I8, ElementType::F16, ElementType::U8];
    for (&metric, element) in Metric::NUMERIC.iter().zip(elements) {
        let base = surface([sized(device, [130, 3_001, 20_001]), 19], 1).converted(element);
        let queries = surface([sized(device, [4, 100, 100]), 19], 2).converted(element);
        let index = Index::build(device, &base.on(device)?, &params(device, metric))?;
        assert_eq!(
            (index.len(), index.dim(), index.metric(), index.element_type()),
            (base.rows(), 19, metric, element)
        );
        assert_sound(&index)?;
        assert_recall(&index, [&base, &queries], 10, &width(sized(device, [32, 64, 64])), 0.97)?;
    }
    Ok(())
}

/// Given the same neighbours, a card and the CPU choose the same links, and these are as the definition has them.
fn prunes_by_detours_and_adds_reverse_links(device: &Device) -> Result<()> {
    let (rows, columns, degree) = (sized(device, [120, 500, 2_000]), 40, 10);
    let base = surface([rows, 12], 3);
    let graph = Reference::new(&base, &base, Metric::L2).nearest(columns + 1).ids;
    let near = |row: i64| &graph[row as usize * (columns + 1)..][1..=columns];
    let pruned = Vec::from_iter((0..rows as i64).map(|row| {
        let detours = |rank: usize| {
            near(row)[..rank].iter().filter(|&&via| near(via)[..rank].contains(&near(row)[rank])).count()
        };
        let mut ranks = Vec::from_iter(0..columns);
        ranks.sort_by_cached_key(|&rank| detours(rank));
        Vec::from_iter(ranks[..degree].iter().map(|&rank| near(row)[rank] as u32))
    }));
    let expected = pruned.iter().zip(0..).flat_map(|(own, row)| {
        let reverse =
            (0..degree).flat_map(|rank| pruned.iter().zip(0..).filter(move |(list, _)| list[rank] == row));
        let mut list = Vec::new();
        for link in
            own[..degree / 2].iter().copied().chain(reverse.map(|(_, source)| source)).chain(own.clone())
        {
            if list.len() < degree && !list.contains(&link) {
                list.push(link);
            }
        }
        list
    });
    let (graph, params) =
        (MatrixView::from_slice(&graph, [rows, columns + 1])?, IndexParams::new().degree(degree));
    let build = |device| {
        Index::from_graph(device, &base, graph, Ids::NEXT, &params.clone().intermediate_degree(columns))
    };
    let links = Contents::of(&build(device)?)?.links;
    // A row that could not be reached takes the place of a link.
    let changed = links.iter().zip(expected).filter(|&(&link, expected)| link != expected).count();
    assert!(changed <= rows / 200, "{changed} links differ");
    assert_eq!(links, Contents::of(&build(&Device::cpu())?)?.links);
    Ok(())
}

fn cleans_and_checks_the_callers_graph(device: &Device) -> Result<()> {
    let base = Rows::from_fn([60, 1], |row, _| row as f32).spoiled([7]);
    let mut graph =
        Vec::from_iter((0..60).flat_map(|row| [row, (row + 1).min(59), -1, (row + 1).min(59), row - 1]));
    let build = |graph: &[i64], columns| {
        let graph = MatrixView::from_slice(graph, [graph.len() / columns, columns])?.to_device(device)?;
        Index::from_graph(
            &device.clone().with_scratch_budget(1_000),
            &base,
            &graph,
            Ids::NEXT,
            &params(device, Metric::L1),
        )
    };
    let index = build(&graph, 5)?;
    assert_sound(&index)?;
    assert_recall(&index, [&base, &base.select([0, 6, 8, 33])], 3, &width(8), 1.0)?;
    // With no neighbours at all, every row is an entry.
    assert_recall(&build(&[-1; 60], 1)?, [&base, &base.select([5, 40])], 9, &width(16), 1.0)?;
    assert_error(build(&graph, 6), &["50 × 6", "60 vectors"]);
    graph[52 * 5] = 60;
    assert_error(build(&graph, 5), &["row 52", "neighbour 60"]);
    Ok(())
}

fn reaches_separate_clusters(device: &Device) -> Result<()> {
    let (clusters, size) = sized(device, [(12, 20), (90, 70), (300, 100)]);
    let (centres, noise) = (Rows::gaussian([clusters, 8], 1), Rows::gaussian([clusters * size, 8], 2));
    let base = Rows::from_fn([clusters * size, 8], |row, column| {
        centres.row(row % clusters)[column] + noise.row(row)[column] / 100.0
    });
    let index = Index::build(device, &base, &params(device, Metric::L2))?;
    assert_sound(&index)?;
    assert_recall(&index, [&base, &centres], 10, &width(16), 0.98).map(drop)
}

/// A stray link makes each cluster reachable, and leads no walk there.
fn finds_clusters_that_one_link_reaches(device: &Device) -> Result<()> {
    let (clusters, size) = sized(device, [(25, 16), (90, 70), (300, 70)]);
    let (rows, centres) = (clusters * size, Rows::gaussian([clusters, 16], 1));
    let noise = Rows::gaussian([rows, 16], 2);
    let base = Rows::from_fn([rows, 16], |row, column| {
        centres.row(row / size)[column] + noise.row(row)[column] / 100.0
    });
    let columns = size / 2;
    let link = |row: usize, rank: usize| match (row % size, rank) {
        (0, 0) => (row + size) % rows,
        _ => row / size * size + (row + rank + 1) % size,
    };
    let graph = Vec::from_iter((0..rows * columns).map(|at| link(at / columns, at % columns) as i64));
    let graph = MatrixView::from_slice(&graph, [rows, columns])?;
    let index = Index::from_graph(device, &base, graph, Ids::NEXT, &params(device, Metric::L2))?;
    assert!(index.parts().entries.len() <= rows.isqrt() + 2 * clusters);
    assert_recall(&index, [&base, &centres], 4, &width(size), 0.95).map(drop)
}

fn identical_rows_are_all_linked(device: &Device) -> Result<()> {
    let copies = sized(device, [150, 2_000, 2_000]);
    let base = surface([50, 8], 1).select((0..50).chain(std::iter::repeat_n(3, copies)));
    let index = Index::build(device, &base, &params(device, Metric::L2))?;
    assert_sound(&index)?;
    assert!(index.parts().entries.len() < 2 * base.rows().isqrt());
    assert_recall(&index, [&base, &base.select([3])], sized(device, [30, 300, 300]), &width(1), 1.0)?;
    assert_recall(&index, [&base, &base.select(0..4)], 1, &width(32), 1.0).map(drop)
}

fn skips_rows_that_are_not_finite(device: &Device) -> Result<()> {
    let base =
        surface([sized(device, [90, 900, 900]), 7], 1).converted(ElementType::F16).spoiled([0, 5, 6, 89]);
    let (ids, queries) =
        (Vec::from_iter((0..base.rows() as i64).map(|row| i64::MAX - 3 * row)), surface([5, 7], 2));
    let (queries, small) = (queries.spoiled([1, 4]), device.clone().with_scratch_budget(600));
    let rows = base.laid_out(device, Layout { before: 1, after: 2 })?;
    let (index, warnings) =
        warnings_of(|| Index::build_with_ids(&small, &rows, &ids, &params(device, Metric::Cosine)));
    assert!(
        warnings.len() == 1 && warnings[0].starts_with(&format!("4 of {} rows", base.rows())),
        "{warnings:?}"
    );
    let index = index?;
    assert_eq!((index.len(), index.next_id()), (base.rows() - 4, i64::MAX));
    Reference::new(&base, &queries, Metric::Cosine).ids(&ids).assert_exact(index.search(
        &queries,
        3,
        &width(40),
    )?);
    assert_eq!(index.reconstruct(&[ids[88], ids[1]])?.to_vec()?, base.select([88, 1]).values());
    assert_error(index.reconstruct(&[ids[5]]), &[&ids[5].to_string()]);
    Ok(())
}

fn few_rows_or_none_will_do(device: &Device) -> Result<()> {
    let queries = surface([2, 3], 2);
    for rows in [0, 1, 2, 5] {
        let base = surface([rows, 3], 1);
        let index = Index::build(device, &base, &IndexParams::new())?;
        assert_sound(&index)?;
        let reference = Reference::new(&base, &queries, Metric::L2);
        reference.assert_exact(index.search(&queries, 7, &width(64))?);
        reference.assert_exact(index.search(&queries, 1, &width(2))?);
    }
    Ok(())
}

fn bad_arguments_are_errors(device: &Device) -> Result<()> {
    let (base, defaults) = (surface([20, 4], 1), IndexParams::new());
    assert_error(Index::build(device, &base, &defaults.clone().degree(1)), &["the degree is 1", "2 to 512"]);
    assert_error(
        Index::build(device, &base, &defaults.clone().intermediate_degree(31)),
        &["is 31", "32 to 1024"],
    );
    assert_error(
        Index::build(device, MatrixView::<f32>::from_slice(&[], [3, 0])?, &defaults),
        &["dimension is 0"],
    );
    assert_error(Index::build_with_ids(device, &base, &[1, 2], &defaults), &["2 ids for 20 rows"]);
    assert_error(Index::build_with_ids(device, &base, &[-1; 20], &defaults), &["row 0 is -1"]);
    let stopped = Index::build_with_progress(device, &base, Ids::NEXT, &defaults, |_| ControlFlow::Break(()));
    assert!(matches!(stopped, Err(Error::Cancelled)));

    let mut index = Index::build(device, &base.converted(ElementType::U8), &params(device, Metric::L2))?;
    assert_error(index.search(&surface([1, 5], 2), 1, &width(8)), &["5 dimensions", "4 are needed"]);
    assert_error(index.search(&base, 1, &width(0)), &["the width is 0"]);
    assert_error(index.add(&surface([1, 5], 2)), &["5 dimensions"]);
    assert_error(index.add(&base), &["stores u8", "f32"]);
    assert_eq!((index.len(), index.next_id()), (20, 20));
    Ok(())
}

fn parts_are_checked_and_give_the_same_index(device: &Device) -> Result<()> {
    let (base, queries) = (surface([300, 21], 1).converted(ElementType::F16), surface([3, 21], 2));
    let mut index = crate::index_of(device, &base, Metric::L1)?;
    index.remove(&[4, 9])?;
    let (parts, contents) = (index.parts(), Contents::of(&index)?);
    let copy = crate::with_parts(device, &index, parts)?;
    assert_eq!(Contents::of(&copy)?, contents);
    assert!(
        Found::from(copy.search(&queries, 5, &width(8))?) == index.search(&queries, 5, &width(8))?.into()
    );

    for wrong in [300, 7, contents.links[7 * 32 + 1], u32::MAX] {
        let mut links = contents.links.clone();
        links[7 * 32] = wrong;
        let links = MatrixView::from_slice(&links, [300, 32])?;
        assert_error(crate::with_parts(device, &index, Parts { links, ..parts }), &["links of row 7"]);
    }
    assert_error(crate::with_parts(device, &index, Parts { entries: &[], ..parts }), &["cannot be reached"]);
    assert_error(crate::with_parts(device, &index, Parts { entries: &[1, 300], ..parts }), &["entries"]);
    assert_error(
        crate::with_parts(device, &index, Parts { grid: Some((&[0.0; 21], 0.0)), ..parts }),
        &["grid"],
    );
    Ok(())
}

fn a_build_repeats_and_survives_failed_allocations(device: &Device) -> Result<()> {
    let (base, params) =
        (surface([sized(device, [20, 200, 200]), 8], 1), params(device, Metric::Cosine).degree(4));
    let first = Contents::of(&Index::build(device, &base, &params)?)?;
    let build = |_: &mut ()| Index::build(device, &base, &params);
    assert_eq!(Contents::of(&fail_each_allocation(device, &mut (), build, |()| Ok(()))?)?, first);
    Ok(())
}

on_each_back_end!(
    builds_under_every_metric,
    prunes_by_detours_and_adds_reverse_links,
    cleans_and_checks_the_callers_graph,
    reaches_separate_clusters,
    finds_clusters_that_one_link_reaches,
    identical_rows_are_all_linked,
    skips_rows_that_are_not_finite,
    few_rows_or_none_will_do,
    bad_arguments_are_errors,
    parts_are_checked_and_give_the_same_index,
    a_build_repeats_and_survives_failed_allocations,
);

/// With enough rows for NN-Descent to find the neighbours.
fn a_large_build_repeats_and_is_served_by_the_cpu(device: &Device) -> Result<()> {
    let (base, queries) = (surface([sized(device, [9_001, 9_001, 100_003]), 24], 1), surface([100, 24], 2));
    let build = || Index::build(device, &base, &IndexParams::new().degree(16).seed(5));
    let index = build()?;
    assert!(Contents::of(&index)? == Contents::of(&build()?)?);
    assert_sound(&index)?;
    assert_recall(&index, [&base, &queries], 10, &width(64), 0.99)?;
    assert_recall(&index.to_device(&Device::cpu())?, [&base, &queries], 10, &width(64), 0.99).map(drop)
}

fn a_dozen_copies_of_each_row_do_not_trap_walks(device: &Device) -> Result<()> {
    let distinct = sized(device, [1_000, 1_000, 3_000]);
    let base = surface([distinct, 16], 1).select((0..12 * distinct).map(|row| row % distinct));
    let index = Index::build(device, &base, &IndexParams::new())?;
    assert_sound(&index)?;
    assert_recall(&index, [&base, &surface([100, 16], 2)], 10, &width(64), 0.98).map(drop)
}

on_real_devices!(
    a_large_build_repeats_and_is_served_by_the_cpu,
    a_dozen_copies_of_each_row_do_not_trap_walks
);
