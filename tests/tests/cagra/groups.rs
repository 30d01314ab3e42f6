//! Rows in tight groups, whose nearest neighbours lead nowhere else.

use warpnear_cagra::{Index, IndexParams, SearchParams};
use warpnear_tests::{Device, Metric, Result, Rows, on_real_devices, sized};

use crate::{assert_sound, on_each_back_end, params, width};

/// Rows, and the group of each.
struct Grouped {
    rows: Rows,
    groups: Vec<usize>,
}

impl Grouped {
    fn new(groups: impl IntoIterator<Item = usize>, dim: usize) -> Self {
        let groups = Vec::from_iter(groups);
        let centres = Rows::gaussian([groups.iter().max().map_or(0, |last| last + 1), dim], 1);
        let noise = Rows::gaussian([groups.len(), dim], 2);
        let value =
            |row: usize, column: usize| centres.row(groups[row])[column] + 0.01 * noise.row(row)[column];
        Self { rows: Rows::from_fn([groups.len(), dim], value), groups }
    }

    /// Groups that follow each other.
    fn of_size(count: usize, size: usize, dim: usize) -> Self {
        Self::new((0..count * size).map(|row| row / size), dim)
    }

    /// Asserts that under 0.2% of about `count` stored rows have another group's row as their nearest.
    #[track_caller]
    fn assert_found(&self, index: &Index, count: usize, params: &SearchParams) -> Result<()> {
        assert_sound(index)?;
        let sample = Vec::from_iter((0..index.len()).step_by(index.len().div_ceil(count)));
        let found = index.search(&self.rows.select(sample.iter().copied()), 1, params)?.ids.to_vec()?;
        let missed =
            sample.iter().zip(found).filter(|&(&row, id)| self.groups[row] != self.groups[id as usize]);
        let missed = missed.count();
        assert!(500 * missed < sample.len(), "{index:?}: {missed} of {} rows", sample.len());
        Ok(())
    }
}

fn stored_rows_find_their_own_group(device: &Device) -> Result<()> {
    let data = sized(device, [(110, 5, 24), (2_000, 15, 64), (2_000, 15, 64)]);
    let data = Grouped::of_size(data.0, data.1, data.2);
    let index = Index::build(device, &data.rows, &params(device, Metric::L2))?;
    data.assert_found(
        &index,
        sized(device, [110, 4_000, 30_000]),
        &sized(device, [width(32), SearchParams::new(), SearchParams::new()]),
    )
}
on_each_back_end!(stored_rows_find_their_own_group);

fn groups_of_any_size_are_found_under_any_metric(device: &Device) -> Result<()> {
    let rows = sized(device, [5_000, 5_000, 200_000]);
    let cases = [
        (5, Metric::L2),
        (15, Metric::InnerProduct),
        (25, Metric::L1),
        (40, Metric::Cosine),
        (100, Metric::Euclidean),
    ];
    for (size, metric) in cases {
        let data = Grouped::of_size(rows / size, size, 64);
        let index = Index::build(device, &data.rows, &IndexParams::new().metric(metric))?;
        data.assert_found(&index, sized(device, [2_000, 2_000, 20_000]), &SearchParams::new())?;
    }
    Ok(())
}

/// Half at once, ten groups at a time, and a row of each group at a time.
fn groups_that_are_added_are_found(device: &Device) -> Result<()> {
    let groups = sized(device, [300, 300, 2_000]);
    let (rows, whole) = (15 * groups, Grouped::of_size(groups, 15, 64));
    let dealt = Grouped::new((0..rows).map(|row| row % groups), 64);
    for (data, start, step) in
        [(&whole, rows * 3 / 5, rows), (&whole, rows / 3, 150), (&dealt, groups, groups)]
    {
        let mut index = Index::build(device, &data.rows.select(0..start), &IndexParams::new())?;
        for first in (start..rows).step_by(step) {
            index.add(&data.rows.select(first..rows.min(first + step)))?;
        }
        data.assert_found(&index, sized(device, [2_000, 2_000, rows]), &SearchParams::new())?;
    }
    Ok(())
}

on_real_devices!(groups_of_any_size_are_found_under_any_metric, groups_that_are_added_are_found);
