//! What a search for a recall accepts.

use warpnear::{Request, flat, ivf};
use warpnear_tests::{
    Device, Metric, Reference, Result, Rows, assert_error, on_every_device, on_real_devices,
};

use crate::{both_kinds, curved, search};

fn a_small_index_is_exact_and_a_bad_recall_an_error(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([150, 6], 1), Rows::gaussian([4, 6], 2));
    let [lists, graph] = both_kinds(device, &rows, Metric::L2)?;
    let exact = flat::Index::build(device, &rows, &flat::IndexParams::new())?;
    for index in [&*lists, &*graph, &exact] {
        Reference::new(&rows, &queries, Metric::L2).assert_exact(search(
            index,
            &queries,
            7,
            &Request::new().recall(0.5),
        )?);
        for recall in [0.0, -1.0, 95.0, f64::NAN] {
            assert_error(
                search(index, &queries, 7, &Request::new().recall(recall)),
                &["recall", "such as 0.95"],
            );
            assert_error(index.effort_for(7, recall), &["such as 0.95"]);
        }
    }
    assert_error(
        search(&*lists, &queries, 7, &Request::new().recall(0.9).probes(2)),
        &["both a recall and probes"],
    );
    assert_error(
        search(&*graph, &queries, 7, &Request::new().recall(0.9).width(20)),
        &["both a recall and width"],
    );
    Ok(())
}

fn a_recall_of_one_is_exact_and_overrides_the_probes_of_the_index(device: &Device) -> Result<()> {
    let (rows, queries) = (curved([4_000, 16], 10, 1), curved([200, 16], 10, 2));
    let [mut lists, graph] = both_kinds(device, &rows, Metric::L2)?;
    lists.downcast_mut::<ivf::Index>().expect("it is one").set_probes(Some(1))?;
    assert_eq!(
        search(&*lists, &queries, 10, &Request::new())?,
        search(&*lists, &queries, 10, &Request::new().probes(1))?
    );
    for index in [lists, graph] {
        Reference::new(&rows, &queries, Metric::L2).assert_exact(search(
            &*index,
            &queries,
            10,
            &Request::new().recall(1.0),
        )?);
    }
    Ok(())
}

fn identical_rows_and_unusable_queries_do_no_harm(device: &Device) -> Result<()> {
    let rows = curved([1_000, 8], 4, 1).select((0..4_000).map(|row| if row < 1_000 { row } else { 0 }));
    let queries = rows.select(0..3).spoiled([2]);
    for index in both_kinds(device, &rows, Metric::L2)? {
        let found = search(&*index, &queries, 50, &Request::new().recall(0.99))?;
        assert!(found.row(0).1.iter().all(|&distance| distance == 0.0) && found.row(1).0[0] == 1);
        assert!(found.row(2).0.iter().all(|&id| id == -1));
    }
    Ok(())
}

on_every_device!(a_small_index_is_exact_and_a_bad_recall_an_error);
on_real_devices!(
    a_recall_of_one_is_exact_and_overrides_the_probes_of_the_index,
    identical_rows_and_unusable_queries_do_no_harm
);
