//! Refining and tuning take only the index's own rows.

use warpnear_index::tune::TuneParams;

use super::*;

on_devices!(other_rows_are_refused: cpu, simulator, cuda);
on_devices!(one_replaced_row_is_noticed: cpu, simulator, cuda);
on_devices!(the_rows_themselves_pass_however_they_are_rounded: cpu, cuda);

const REFUSAL: &[&str] = &["not the index's rows", "row numbers"];

fn refine(index: &Index, originals: &Rows) -> Result<Found> {
    let queries = Rows::gaussian([2, originals.dim()], 9);
    index
        .search_and_refine(&originals.on(index.device())?, &queries, 3, &SearchParams::new())
        .map(Found::from)
}

/// The coarsest codes have little more than their list to tell rows by.
fn kinds() -> impl Iterator<Item = (Codec, IdStorage)> {
    KINDS
        .into_iter()
        .chain([Codec::Sq4, Codec::pq(1, 4), Codec::F16].map(|codec| (codec, IdStorage::Device64)))
}

fn other_rows_are_refused(device: &Device) -> Result<()> {
    let count = sized(device, [100, 2_000, 20_000]);
    let shuffled = Vec::from_iter((0..count).map(|row| (row * 37 + 11) % count));
    for (rows, kind) in
        [Rows::gaussian([count, 24], 1), Rows::clustered([count, 24], 5, 1)].iter().cycle().zip(kinds())
    {
        let mut index = trained(device, rows, &params(4, kind))?;
        index.add_with_ids(
            &rows.select(shuffled.clone()),
            &Vec::from_iter(shuffled.iter().map(|&row| row as i64)),
        )?;
        refine(&index, rows)?;
        // Vectors that passed do not vouch for the next ones.
        assert_error(refine(&index, &rows.select(shuffled.clone())), REFUSAL);
        assert_error(index.tune(&rows.select(shuffled.clone()), rows, &TuneParams::new(0.9)), REFUSAL);
        refine(&index, rows)?;
    }
    Ok(())
}

fn one_replaced_row_is_noticed(device: &Device) -> Result<()> {
    let count = sized(device, [200, 5_000, 50_000]);
    let old = Rows::gaussian([count, 24], 1);
    let new = old.select((0..count).map(|row| if row == 77 { 3 } else { row }));
    for kind in KINDS {
        let mut index = built(device, &old, &params(4, kind))?;
        refine(&index, &old)?;
        index.upsert(&new.select([77]), &[77])?;
        // This moves the row, and a file keeps track of it too.
        index.remove(&Vec::from_iter(100..150))?;
        let index = Index::from_bytes(device, &index.to_bytes()?)?;
        assert_error(refine(&index, &old), &["row 77", "replaced"]);
        refine(&index, &new)?;
    }
    Ok(())
}

fn the_rows_themselves_pass_however_they_are_rounded(device: &Device) -> Result<()> {
    let mut outliers = Rows::gaussian([2_000, 24], 1);
    (0..2_000).step_by(100).for_each(|row| outliers.row_mut(row)[row % 24] = 9_999.0);
    let offset = Rows::gaussian([2_000, 24], 1).map(|value| value + 1_000.0);
    let identical = Rows::from_fn([300, 24], |_, column| column as f32);
    for rows in [Rows::clustered([2_000, 24], 5, 1), outliers, offset, identical] {
        for (kind, metric) in
            kinds().zip([Metric::L2, Metric::Cosine, Metric::InnerProduct].into_iter().cycle())
        {
            let index = built(device, &rows, &params(4, kind).metric(metric))?;
            for element in [ElementType::F32, ElementType::F16, ElementType::Bf16] {
                refine(&index, &rows.converted(element))?;
            }
        }
        refine(&built(device, &rows.converted(ElementType::Bf16), &params(4, KINDS[0]))?, &rows)?;
    }
    Ok(())
}
