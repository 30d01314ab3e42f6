//! The short codes of links, by which a CPU chooses the rows to measure.

use warpnear::Neighbors;
use warpnear_cagra::{Filter, Index, IndexParams, SearchParams};
use warpnear_tests::damage::{Watched, largest_allocation};
use warpnear_tests::{Device, ElementType, Found, Metric, Reference, Result, Rows, on_devices, warnings_of};

use crate::{assert_sound, checked_recall, width};

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// Just enough for link codes.
const ROWS: usize = 2_100;

/// Rows in a space of 20 dimensions, where narrow walks miss some neighbours. That does not depend on the seed.
fn slab([rows, dim]: [usize; 2], seed: u64) -> Rows {
    let (places, axes) = (Rows::gaussian([rows, 20], seed), Rows::gaussian([dim, 20], 77));
    Rows::from_fn([rows, dim], |row, column| {
        places.row(row).iter().zip(axes.row(column)).map(|(a, b)| a * b / 5.0).sum()
    })
}

/// An index with link codes, and one with the same links that has none.
fn with_and_without(base: &Rows, params: &IndexParams) -> Result<[Index; 2]> {
    let cpu = Device::cpu();
    let without = Index::build(&cpu, base, &params.clone().link_codes(false))?;
    let with = Index::from_parts(without.store().to_device(&cpu)?, without.parts())?;
    assert!(with.has_link_codes() && !without.has_link_codes(), "{with:?}");
    Ok([with, without])
}

#[track_caller]
fn assert_no_loss(
    [with, without]: &[Index; 2],
    (reference, queries): (&Reference<'_>, &Rows),
    k: usize,
    params: &SearchParams,
) -> Result<()> {
    let recall = |index: &Index| -> Result<f64> {
        Ok(checked_recall(reference, index.metric(), index.search(queries, k, params)?))
    };
    let (screened, plain) = (recall(with)?, recall(without)?);
    assert!(screened >= plain - 0.01, "{with:?}, k = {k}, {params:?}: {screened}, but {plain} without");
    Ok(())
}

#[test]
fn a_lone_query_allocates_nothing_and_finds_what_a_batch_does() -> Result<()> {
    let (queries, params) = (slab([20, 200], 2), SearchParams::new().width(32));
    for index in with_and_without(&slab([ROWS, 200], 1), &IndexParams::new())? {
        let (batch, mut found) =
            (index.search(&queries, 10, &params)?.ids.to_vec()?, Neighbors::zeros(index.device(), 1, 10)?);
        for (number, expected) in batch.chunks(10).enumerate() {
            let query = queries.vectors().slice_rows(number..number + 1)?;
            // The first search leaves its buffers to the thread.
            index.search_into(query, &params, found.as_mut()?)?;
            let (outcome, bytes) = largest_allocation(|| index.search_into(query, &params, found.as_mut()?));
            assert_eq!((outcome?, bytes, found.ids.view().host_row(0)), ((), 0, expected), "{index:?}");
        }
    }
    Ok(())
}

/// So the recall curve, which is of walks that measure every neighbour, holds for them too.
#[test]
fn they_cost_no_recall() -> Result<()> {
    let cases = [
        (Metric::L2, ElementType::F32, 200, 32),
        (Metric::Cosine, ElementType::F16, 131, 40),
        (Metric::InnerProduct, ElementType::Bf16, 256, 32),
        (Metric::Euclidean, ElementType::U8, 330, 24),
    ];
    for (metric, element, dim, degree) in cases {
        let [base, queries] =
            [(ROWS, 1), (200, 2)].map(|(rows, seed)| slab([rows, dim], seed).converted(element));
        let indexes = with_and_without(&base, &IndexParams::new().metric(metric).degree(degree))?;
        let reference = Reference::new(&base, &queries, metric);
        for (k, effort) in [(1, 4), (10, 10), (10, 30), (100, 100)] {
            assert_no_loss(&indexes, (&reference, &queries), k, &width(effort))?;
        }
    }
    Ok(())
}

/// Most columns are far from zero and never change, and the others fade, which a poor rotation would not mix.
#[test]
fn they_suit_uneven_columns_near_copies_and_far_queries() -> Result<()> {
    let uneven = |rows: Rows| {
        Rows::from_fn([rows.rows(), 192], |row, column| {
            1_000.0 + if column < 40 { rows.row(row)[column] * 0.95f32.powi(column as i32) } else { 0.0 }
        })
    };
    let (distinct, noise) = (uneven(slab([ROWS, 40], 1)), Rows::gaussian([60, 192], 3));
    let copies = Rows::from_fn([60, 192], |row, column| {
        distinct.row(row % 3)[column] + noise.row(row)[column] / 500.0
    });
    let base = distinct.followed_by(&copies).followed_by(&distinct.select([5; 50]));
    let indexes = with_and_without(&base, &IndexParams::new())?;
    for queries in [uneven(slab([100, 40], 2)), uneven(slab([100, 40], 2).map(|value| 4.0 * value))] {
        assert_no_loss(&indexes, (&Reference::new(&base, &queries, Metric::L2), &queries), 10, &width(16))?;
    }
    let own = copies.followed_by(&distinct.select([5])).spoiled([7]);
    Reference::new(&base, &own, Metric::L2).assert_exact(indexes[0].search(&own, 1, &width(16))?);
    Ok(())
}

#[test]
fn filters_and_removals_cost_no_more_with_them() -> Result<()> {
    let (base, queries) = (slab([2 * ROWS, 128], 1), slab([200, 128], 2));
    let mut indexes = with_and_without(&base, &IndexParams::new())?;
    let all = 0..base.rows() as i64;
    for index in &mut indexes {
        index.remove(&Vec::from_iter(all.clone().step_by(10)))?;
    }
    let left = Vec::from_iter(all.clone().filter(|id| id % 10 != 0 && id % 3 == 0));
    let (allowed, filter) = (base.select(left.iter().map(|&id| id as usize)), Filter::allow(all.step_by(3))?);
    let reference = Reference::new(&allowed, &queries, Metric::L2).ids(&left);
    assert_no_loss(&indexes, (&reference, &queries), 10, &width(10).filter(&filter))
}

/// A loaded index encodes every link afresh, and a narrow walk shows any that the grown one has wrong.
#[test]
fn mended_codes_answer_as_new_ones_do() -> Result<()> {
    let (cpu, rows) = (Device::cpu(), slab([4_300, 128], 1));
    let (queries, mut held) = (slab([150, 128], 2).followed_by(&rows.select(ROWS..ROWS + 150)), ROWS);
    let mut index = Index::build(&cpu, &rows.select(0..held), &IndexParams::new().degree(36))?;
    for more in [1, 1, 2, 30, 30, 30, 700, 1_400, 6] {
        index.add(&rows.select(held..held + more))?;
        held += more;
        let (loaded, few) = (Index::from_bytes(&cpu, &index.to_bytes()?)?, width(2));
        assert!(index.has_link_codes() && loaded.to_bytes()? == index.to_bytes()?, "{index:?}");
        assert!(Found::from(index.search(&queries, 2, &few)?) == loaded.search(&queries, 2, &few)?.into());
    }
    assert_sound(&index)?;
    let found = index.search(&queries, 10, &SearchParams::new().recall(0.95))?;
    assert!(checked_recall(&Reference::new(&rows, &queries, Metric::L2), Metric::L2, found) >= 0.93);
    Ok(())
}

#[test]
fn results_depend_on_neither_batch_nor_thread() -> Result<()> {
    let (base, queries) = (slab([ROWS, 128], 1), slab([60, 128], 2));
    let work = || -> Result<_> {
        let index = Index::build(&Device::cpu(), &base, &IndexParams::new())?;
        let all = Found::from(index.search(&queries, 5, &width(5))?);
        for query in 0..queries.rows() {
            assert_eq!(
                Found::from(index.search(&queries.select([query]), 5, &width(5))?).row(0),
                all.row(query)
            );
        }
        Ok((index.has_link_codes(), all))
    };
    let with = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work);
    let alone = with(1)?;
    assert!(alone.0 && alone == with(5)?);
    Ok(())
}

/// In noise, all rows are about as far from a query.
#[test]
fn a_trial_turns_them_down_where_they_rule_too_few_out() -> Result<()> {
    let rows = Rows::gaussian([ROWS + 50, 96], 1);
    let mut index = Index::build(&Device::cpu(), &rows.select(0..ROWS), &IndexParams::new())?;
    assert!(index.parts().grid.is_some() && !index.has_link_codes());
    index.add(&rows.select(ROWS..rows.rows()))?;
    assert!(
        !index.has_link_codes() && !Index::from_bytes(&Device::cpu(), &index.to_bytes()?)?.has_link_codes()
    );
    Ok(())
}

fn a_file_keeps_the_choice_and_only_a_cpu_has_them(device: &Device) -> Result<()> {
    let [mut with, without] = with_and_without(&slab([ROWS, 128], 1), &IndexParams::new())?;
    with.add(&slab([1, 128], 2))?;
    for index in [with, without] {
        let (file, on_card) = (index.to_bytes()?, index.to_device(device)?);
        assert!(!on_card.has_link_codes() && Index::from_bytes(device, &file)?.to_bytes()? == file);
        for back in [on_card.to_device(&Device::cpu())?, Index::from_bytes(&Device::cpu(), &file)?] {
            assert_eq!(back.has_link_codes(), index.has_link_codes());
        }
    }
    Ok(())
}

on_devices!(a_file_keeps_the_choice_and_only_a_cpu_has_them: simulator, cuda);

#[test]
fn without_the_memory_for_them_an_index_loads_with_a_warning() -> Result<()> {
    let (cpu, base) = (Device::cpu(), slab([ROWS, 128], 1));
    let (file, mut warned) = (Index::build(&cpu, &base, &IndexParams::new())?.to_bytes()?, 0);
    for successes in 0.. {
        cpu.ledger().fail_allocation_after(Some(successes));
        let (outcome, warnings) = warnings_of(|| Index::from_bytes(&cpu, &file));
        cpu.ledger().fail_allocation_after(None);
        let Ok(index) = outcome else { continue };
        assert_eq!(index.search(&base.select([7]), 1, &width(16))?.ids.to_vec()?, [7]);
        assert_eq!(index.has_link_codes(), warnings.is_empty());
        if warnings.is_empty() {
            break;
        }
        warned += 1;
    }
    assert!(warned > 0);
    Ok(())
}
