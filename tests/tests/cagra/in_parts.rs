//! Indexes that are built in parts, which a small scratch budget brings about.

use std::ops::ControlFlow;

use warpnear_cagra::{Ids, Index, IndexParams, Progress};
use warpnear_nndescent::GraphParams;
use warpnear_tests::{
    Device, Error, Found, Metric, Result, Rows, fail_some_allocations, on_real_devices, sized,
};

use crate::{Contents, assert_recall, assert_sound, on_each_back_end, surface, width};

/// The device, with a budget under which these rows are too many for one piece.
fn frugal(device: &Device, rows: &Rows) -> Device {
    device.clone().with_scratch_budget(100 * rows.rows())
}

fn params(metric: Metric) -> IndexParams {
    IndexParams::new().metric(metric).degree(12)
}

fn recall_is_that_of_one_piece_under_every_metric(device: &Device) -> Result<()> {
    let count = sized(device, [1_500, 1_500, 50_000]);
    let lengthen = |rows: Rows| {
        Rows::from_fn([rows.rows(), 16], |row, column| rows.row(row)[column] * (1 + row % 3) as f32)
    };
    for &metric in Metric::ALL.iter() {
        let [base, queries] = [(count, 1), (200, 2)].map(|(count, seed)| match metric {
            Metric::Hamming => surface([count, 256], seed).signs(),
            Metric::InnerProduct => lengthen(surface([count, 16], seed)),
            _ => surface([count, 16], seed).spoiled([count / 2].into_iter().filter(|_| seed == 1)),
        });
        let whole = Index::build(device, &base, &params(metric))?;
        let least = assert_recall(&whole, [&base, &queries], 10, &width(24), 0.8)? - 0.02;
        let index = Index::build(&frugal(device, &base), &base, &params(metric))?;
        assert_ne!(Contents::of(&index)?.links, Contents::of(&whole)?.links);
        assert_sound(&index)?;
        assert_recall(&index, [&base, &queries], 10, &width(24), least)?;
    }
    Ok(())
}

fn a_build_takes_a_quarter_more_than_its_index(device: &Device) -> Result<()> {
    let base = surface([sized(device, [8_000, 8_000, 300_000]), 96], 3);
    let frugal = frugal(device, &base);
    for host_originals in [false, true].into_iter().take(if device.is_cpu() { 1 } else { 2 }) {
        device.ledger().take_peak();
        let params = params(Metric::L2).host_originals(host_originals);
        let index = Index::build(&frugal, &base, &params)?;
        let (peak, size) = (device.ledger().take_peak(), index.memory_bytes());
        assert!(peak <= size + size / 4 + frugal.scratch_budget(), "{peak} bytes for an index of {size}");
        assert_recall(&index, [&base, &surface([20, 96], 4)], 10, &width(64), 0.95)?;
    }
    Ok(())
}

fn copies_and_crowds_are_found(device: &Device) -> Result<()> {
    let count = sized(device, [3_000, 3_000, 60_000]);
    let spread = surface([count, 8], 5);
    for scale in [0.0, 1e-2] {
        let value = |row: usize, column: usize| spread.row(row)[column];
        let shrunk = |row, column| value(1, column) + scale * value(row, column);
        let base =
            Rows::from_fn(
                [count, 8],
                |row, column| if row % 10 == 0 { value(row, column) } else { shrunk(row, column) },
            );
        let mut index =
            Index::build(&frugal(device, &base), &base.select(0..count - 20), &params(Metric::L2))?;
        index.add(&base.select(count - 20..count))?;
        assert_sound(&index)?;
        assert!(index.parts().entries.len() < 4 * count.isqrt());
        assert_recall(&index, [&base, &base.select((0..500).step_by(5))], 10, &width(48), 0.97)?;
    }
    let same = spread.map(|_| 2.0);
    let index = Index::build(&frugal(device, &same), &same, &params(Metric::Cosine))?;
    assert_recall(&index, [&same, &same.select([0])], 100, &width(100), 1.0).and(assert_sound(&index))
}

fn tight_groups_get_bridges(device: &Device) -> Result<()> {
    let (count, size) = (sized(device, [4_000, 4_000, 100_000]), 10);
    let (centres, noise) = (Rows::gaussian([count / size, 32], 1), Rows::gaussian([count, 32], 2));
    let base = Rows::from_fn([count, 32], |row, column| {
        centres.row(row / size)[column] + 0.01 * noise.row(row)[column]
    });
    let index = Index::build(&frugal(device, &base), &base, &IndexParams::new().degree(16))?;
    assert_sound(&index)?;
    let found = Found::from(index.search(&centres, 1, &width(64))?);
    let missed = found.ids.iter().enumerate().filter(|&(group, &id)| id as usize / size != group).count();
    assert!(100 * missed <= centres.rows(), "{missed} groups are missed");
    Ok(())
}

fn the_callers_graph_is_linked_in_place(device: &Device) -> Result<()> {
    let (base, queries) = (surface([sized(device, [2_000, 2_000, 50_000]), 8], 8), surface([100, 8], 9));
    let graph = warpnear_nndescent::build(device, &base, 24, &GraphParams::new())?.neighbors.ids;
    let build = |device| Index::from_graph(device, &base, &graph, Ids::NEXT, &params(Metric::L2));
    let (frugal, whole) = (frugal(device, &base), build(device)?);
    let index = build(&frugal)?;
    assert_sound(&index)?;
    // Only the links behind a list's head depend on the order in which rows take their offers.
    let heads = |index: &Index| index.parts().links.slice_columns(0..6)?.to_vec();
    assert!(heads(&index)? == heads(&whole)?);
    let least = assert_recall(&whole, [&base, &queries], 10, &width(16), 0.9)? - 0.01;
    assert_recall(&index, [&base, &queries], 10, &width(16), least).map(drop)
}

fn a_build_reports_and_fails_cleanly(device: &Device) -> Result<()> {
    let (base, params) = (surface([400, 4], 6), IndexParams::new().degree(4));
    let (frugal, mut seen) = (frugal(device, &base), Vec::new());
    let first = Contents::of(&Index::build_with_progress(&frugal, &base, Ids::NEXT, &params, |progress| {
        seen.push(progress.done);
        ControlFlow::Continue(())
    })?)?;
    assert!(seen.len() > 2 && seen.is_sorted() && seen[seen.len() - 1] == 1.0, "{seen:?}");
    let until_half = |progress: &Progress| {
        if progress.done < 0.5 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let outcome = Index::build_with_progress(&frugal, &base, Ids::NEXT, &params, until_half);
    assert!(matches!(outcome, Err(Error::Cancelled)));
    let again = fail_some_allocations(device, || Index::build(&frugal, &base, &params))?;
    assert_eq!(Contents::of(&again)?, first);
    Ok(())
}

on_real_devices!(
    recall_is_that_of_one_piece_under_every_metric,
    a_build_takes_a_quarter_more_than_its_index,
    copies_and_crowds_are_found,
    tight_groups_get_bridges,
    the_callers_graph_is_linked_in_place,
    a_build_reports_and_fails_cleanly,
);

fn rows_on_the_host_are_linked(device: &Device) -> Result<()> {
    let count = sized(device, [140, 1_000, 20_000]);
    let base = surface([count, 4], 7).select((0..count).chain([9; 20]));
    let params = IndexParams::new().degree(sized(device, [4, 8, 8])).host_originals(true);
    let index = Index::build(&frugal(device, &base), &base, &params)?;
    assert_sound(&index)?;
    assert_recall(&index, [&base, &base.select([0, 9, 50, 100, 150])], 5, &width(32), 0.95).map(drop)
}
on_each_back_end!(rows_on_the_host_are_linked);
