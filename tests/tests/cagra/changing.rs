//! Adding, removing, upserting and compacting.

use warpnear_cagra::{Index, IndexParams};
use warpnear_tests::{
    Device, ElementType, Found, Metric, Reference, Result, Rows, fail_each_allocation, is_simulated,
    on_real_devices, sized, warnings_of,
};

use crate::{
    Contents, assert_recall, assert_sound, checked_recall, index_of, on_each_back_end, params, surface, width,
};

fn added_rows_are_found(device: &Device) -> Result<()> {
    let rows = sized(device, [300, 2_400, 24_000]);
    for metric in sized(device, [&[Metric::Cosine], Metric::NUMERIC, Metric::NUMERIC]) {
        let (base, queries) = (surface([rows, 14], 1), surface([sized(device, [5, 60, 60]), 14], 2));
        let mut index = Index::build(&Device::cpu(), &base.select([]), &params(device, *metric))?;
        let ends = [0, 2, rows * 3 / 4, rows * 3 / 4 + 1, rows];
        for (step, ends) in ends.windows(2).enumerate() {
            if step == if is_simulated(device) { 2 } else { 0 } {
                index = index.to_device(device)?;
            }
            assert_eq!(index.add(&base.select(ends[0]..ends[1]))?.added, ends[1] - ends[0]);
            assert_sound(&index)?;
        }
        assert_recall(&index, [&base, &queries], 10, &width(sized(device, [32, 64, 64])), 0.97)?;
    }
    Ok(())
}

/// New rows far from the old: a cluster, a lone row, and many copies of one.
fn added_rows_may_be_unlike_the_others(device: &Device) -> Result<()> {
    let (old, new) = sized(device, [(260, 40), (2_100, 300), (20_000, 3_000)]);
    let mut base = surface([old, 12], 1);
    let mut index = Index::build(&Device::cpu(), &base, &params(device, Metric::L2))?.to_device(device)?;
    let cluster = surface([new, 12], 2).map(|value| value + 9.0);
    for more in [cluster, surface([1, 12], 3).map(|value| value - 300.0), base.select(vec![7; new])] {
        index.add(&more)?;
        assert_sound(&index)?;
        base = base.followed_by(&more);
        assert_recall(&index, [&base, &more.select(0..more.rows().min(3))], 4, &width(24), 1.0)?;
    }
    Ok(())
}

fn copies_that_trickle_in_need_no_entries(device: &Device) -> Result<()> {
    let mut base = surface([200, 6], 1);
    let (mut index, copies) =
        (Index::build(device, &base, &IndexParams::new().degree(4))?, base.select([7; 3]));
    for _ in 0..16 {
        index.add(&copies)?;
        assert_sound(&index)?;
        base = base.followed_by(&copies);
    }
    assert!(
        index.parts().entries.iter().filter(|&&row| row >= 200).count() <= 6,
        "{:?}",
        index.parts().entries
    );
    assert_recall(&index, [&base, &copies], 49, &width(49), 1.0).map(drop)
}

fn reports_what_changed(device: &Device) -> Result<()> {
    let base = surface([100, 6], 1);
    let mut index = index_of(device, &base, Metric::L2)?;
    let more = surface([5, 6], 2).converted(ElementType::F16).spoiled([1, 4]);
    let report = index.add(&more)?;
    assert_eq!((report.added, report.skipped, index.len(), index.next_id()), (3, vec![1, 4], 103, 105));
    assert_eq!(index.reconstruct(&[103, 100])?.to_vec()?, more.select([3, 0]).values());

    index.add_with_ids(&base.select([0, 1]), &[50, 50])?;
    assert_eq!(index.remove(&[50, 101, -1, 9, 9, 1 << 40])?, 4);
    assert_eq!((index.remove(&[50])?, index.len(), index.removed()), (0, 101, 4));

    let report = index.upsert(&more, &[7, 8, 7, 500, 7])?;
    assert_eq!((report.added, report.replaced, report.skipped), (3, 2, vec![1, 4]));
    assert_eq!(index.reconstruct(&[7, 500, 8])?.to_vec()?, [more.row(2), more.row(3), base.row(8)].concat());

    assert_eq!(index.remove(&Vec::from_iter(0..600))?, 102);
    assert_eq!(index.search(&base.select([0]), 2, &width(8))?.ids.to_vec()?, [-1, -1]);
    index.compact()?;
    assert_eq!((index.len(), index.removed(), index.next_id()), (0, 0, 501));
    index.add(&base.select([0]))?;
    assert_eq!(index.search(&base.select([0]), 2, &width(8))?.ids.to_vec()?, [501, -1]);
    Ok(())
}

type Change<'a> = &'a dyn Fn(&mut Index) -> Result<()>;

fn a_failed_change_leaves_the_index_as_it_was(device: &Device) -> Result<()> {
    let (base, more, query) = (surface([30, 8], 1), surface([3, 8], 2).spoiled([1]), surface([1, 8], 3));
    let mut index = Index::build(device, &base, &IndexParams::new().degree(4))?;
    let changes: [Change<'_>; 4] = [
        &|index| index.add(&more).map(drop),
        &|index| index.upsert(&more.map(|value| value * 0.9), &[3, 4, 77]).map(drop),
        &|index| index.remove(&[5, 21]).map(drop),
        &|index| index.compact(),
    ];
    let state = |index: &Index| {
        Ok::<_, warpnear_cagra::Error>((
            Contents::of(index)?,
            Found::from(index.search(&query, 2, &width(3))?),
        ))
    };
    for change in changes {
        let (before, mut undisturbed) = (state(&index)?, index.to_device(device)?);
        fail_each_allocation(device, &mut index, change, |index| {
            state(index).map(|now| assert_eq!(now, before))
        })?;
        change(&mut undisturbed)?;
        assert_eq!(state(&index)?, state(&undisturbed)?);
    }
    let mut copy = || fail_each_allocation(device, &mut index, |index| index.to_device(device), |_| Ok(()));
    assert_eq!(state(&copy()?)?, state(&index)?);
    Ok(())
}

/// Whichever allocation fails, the change is made in full or not at all.
fn a_change_needs_no_memory_for_a_compaction(device: &Device) -> Result<()> {
    let (base, more, ids) = (surface([14, 8], 1), surface([3, 8], 2), Vec::from_iter(0..14));
    let before = Index::build(device, &base, &IndexParams::new().degree(4))?;
    let (after, queries) = (more.followed_by(&base.select(3..14)), more.select(0..2));
    let mut postponed = 0;
    for successes in 0.. {
        let mut index = before.to_device(device)?;
        device.ledger().fail_allocation_after(Some(successes));
        let (outcome, warnings) = warnings_of(|| index.upsert(&more, &ids[..3]));
        device.ledger().fail_allocation_after(None);
        if outcome.is_err() {
            assert_eq!(Contents::of(&index)?, Contents::of(&before)?);
            continue;
        }
        assert_eq!(index.reconstruct(&ids)?.to_vec()?, after.values());
        assert_eq!(index.search(&queries, 1, &width(8))?.ids.to_vec()?, [0, 1]);
        assert_eq!((index.len(), index.removed()), (14, 3 * warnings.len()));
        if warnings.is_empty() {
            break;
        }
        // The next try waits for as many removals again.
        index.remove(&[9])?;
        assert_eq!(index.removed(), 4);
        postponed += 1;
    }
    assert!(postponed > 0);
    Ok(())
}

/// By upserts of all rows, of many and of few, and by removals. A walk is widened by the share of hidden rows.
fn removed_rows_do_not_pile_up(device: &Device) -> Result<()> {
    let (rows, passes) = sized(device, [(48, 1), (600, 3), (24_000, 20)]);
    let (ids, queries) = (Vec::from_iter(0..rows as i64), surface([sized(device, [3, 60, 60]), 16], 99));
    let mut base = surface([rows, 16], 0);
    let mut index = Index::build(device, &base, &params(device, Metric::L2))?;
    let (fresh_bytes, mut compactions) = (index.memory_bytes(), 0);
    let assert_lean = |index: &Index| {
        let (bytes, removed) = (index.memory_bytes(), index.removed());
        assert!(2 * bytes * rows <= 3 * fresh_bytes * index.len(), "{bytes} bytes in {index:?}");
        assert!(6 * removed <= index.len(), "{removed} removed rows in {index:?}");
    };
    for (step, passes) in
        [(rows, passes), (rows / 4, passes), (rows / sized(device, [12, 50, 100]), passes.min(3))]
    {
        for _ in 0..passes {
            base = surface([rows, 16], index.next_id() as u64);
            compactions = 0;
            for part in (0..rows).step_by(step).map(|first| first..first + step) {
                assert_eq!(index.upsert(&base.select(part.clone()), &ids[part])?.replaced, step);
                assert_lean(&index);
                compactions += usize::from(index.removed() == 0);
            }
        }
        assert!(compactions <= 6, "{compactions} builds for one pass");
        assert_recall(&index, [&base, &queries], 10, &width(32), 0.98)?;
    }
    for part in ids[rows / 4..].rchunks(rows / 24) {
        assert_eq!(index.remove(part)?, part.len());
        assert_lean(&index);
    }
    assert_recall(&index, [&base.select(0..rows / 4), &queries], 10, &width(32), 0.98).map(drop)
}

on_each_back_end!(
    added_rows_are_found,
    added_rows_may_be_unlike_the_others,
    copies_that_trickle_in_need_no_entries,
    reports_what_changed,
    a_failed_change_leaves_the_index_as_it_was,
    a_change_needs_no_memory_for_a_compaction,
    removed_rows_do_not_pile_up,
);

/// On hard data and at a small width, so that there is recall to lose.
fn a_grown_index_is_nearly_as_good_as_a_fresh_one(device: &Device) -> Result<()> {
    let rows = sized(device, [6_000, 6_000, 30_000]);
    let (base, queries, params) =
        (Rows::gaussian([rows, 20], 1), Rows::gaussian([400, 20], 2), IndexParams::new());
    let fresh =
        assert_recall(&Index::build(device, &base, &params)?, [&base, &queries], 10, &width(24), 0.8)?;
    // By half at once, by half in small steps, and twentyfold.
    for (start, step, loss) in
        [(rows * 2 / 3, rows, 0.02), (rows * 2 / 3, rows / 150, 0.02), (rows / 20, rows / 100, 0.04)]
    {
        let mut index = Index::build(device, &base.select(0..start), &params)?;
        for first in (start..rows).step_by(step) {
            index.add(&base.select(first..rows.min(first + step)))?;
        }
        assert_sound(&index)?;
        assert_recall(&index, [&base, &queries], 10, &width(24), fresh - loss)?;
    }
    Ok(())
}

fn compacting_frees_the_room(device: &Device) -> Result<()> {
    let rows = sized(device, [2_000, 2_000, 20_000]);
    let (base, queries) = (surface([rows, 16], 0), surface([60, 16], 9));
    let mut index = Index::build(device, &base, &IndexParams::new())?;
    let fresh_bytes = index.memory_bytes();
    index.upsert(&base.select(0..rows / 8), &Vec::from_iter(0..rows as i64 / 8))?;
    assert_eq!((index.len(), index.removed()), (rows, rows / 8));
    index.compact()?;
    assert!(index.removed() == 0 && index.memory_bytes() <= fresh_bytes * 101 / 100);
    let found = index.search(&queries, 10, &width(32))?;
    assert!(checked_recall(&Reference::new(&base, &queries, Metric::L2), Metric::L2, found) >= 0.98);
    Ok(())
}

on_real_devices!(a_grown_index_is_nearly_as_good_as_a_fresh_one, compacting_frees_the_room,);
