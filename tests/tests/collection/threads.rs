//! Searches beside changes.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rayon::prelude::*;
use warpnear::collection::{CollectionParams, Condition, Record};
use warpnear_core::internal::interruptible;
use warpnear_tests::{Device, Error, Result, Rows, on_real_devices, on_threads};

use crate::numbered;

/// A long change stands still while its caller is asked whether to stop. A search at that time would hang if it waited.
#[test]
fn searches_use_the_old_index_during_a_long_change() -> Result<()> {
    let (rows, queries) = (Rows::gaussian([9_000, 16], 1), Rows::gaussian([3, 16], 2));
    let params = CollectionParams::new().most_flat_rows(3_000);
    let collection = Arc::new(numbered(&Device::cpu(), &rows.select(0..3_000), &params)?);
    let upsert =
        |some: Range<usize>| collection.upsert(some.clone().map(|row| row as i64), &rows.select(some));
    let changes: [(&str, &dyn Fn() -> Result<()>); 4] = [
        ("a change of index", &|| upsert(3_000..7_000).map(drop)),
        ("a bulk upsert", &|| upsert(7_000..9_000).map(drop)),
        ("a removal that compacts", &|| collection.remove(0..2_000).map(drop)),
        ("a compaction", &|| collection.compact()),
    ];
    for (name, change) in changes {
        let (before, searches) =
            ((collection.len()?, collection.search(&queries, 5)?), Rc::new(Cell::new(0)));
        let (theirs, queries, counter) = (collection.clone(), queries.select(0..3), searches.clone());
        let search_meanwhile = move || {
            let search = || (theirs.len().unwrap(), theirs.search(&queries, 5).unwrap());
            let now = std::thread::scope(|scope| scope.spawn(search).join().unwrap());
            counter.set(counter.get() + usize::from(now == before));
            false
        };
        interruptible(search_meanwhile, change)?;
        // One comes before the change starts.
        assert!(searches.get() > 1, "during {name}");
    }
    Ok(())
}

#[test]
fn a_cancelled_rebuild_changes_nothing() -> Result<()> {
    let rows = Rows::gaussian([6_000, 16], 1);
    let collection =
        numbered(&Device::cpu(), &rows.select(0..50), &CollectionParams::new().most_flat_rows(100))?;
    let (before, has_started) = (collection.to_bytes()?, Cell::new(false));
    let outcome = interruptible(move || has_started.replace(true), || collection.upsert(0..6_000, &rows));
    assert!(matches!(outcome, Err(Error::Cancelled)) && collection.to_bytes()? == before);
    Ok(())
}

/// A thread that waits within a search can be handed any job of its pool. Here a search is asked whether to stop instead.
#[test]
fn a_rayon_job_changes_a_collection_beneath_a_search_of_its_own_thread() -> Result<()> {
    let (rows, queries) = (Rows::gaussian([700, 8], 1), Rows::gaussian([40, 8], 2));
    let record = |row: usize| Record::new(row as i64).with("is_odd", row % 2 == 1);
    let odd = Condition::equals("is_odd", true);
    let filled = |count| {
        let collection = numbered(&Device::cpu(), &rows.select([]), &CollectionParams::new())?;
        collection.upsert((0..count).map(record), &rows.select(0..count)).map(|_| Arc::new(collection))
    };
    // In the second case the job waits behind another thread's change, which waits for the search.
    for is_second in [false, true] {
        let (collection, more) = (filled(500)?, Arc::new(rows.select(0..700)));
        let before = collection.search_where(&queries, 5, &odd)?;
        let (theirs, has_changed) = (collection.clone(), AtomicBool::new(false));
        let change = move || {
            let upsert =
                |some: Range<usize>| theirs.upsert(some.clone().map(record), &more.select(some)).unwrap();
            if !has_changed.swap(true, Relaxed) {
                std::thread::scope(|scope| {
                    if is_second {
                        scope.spawn(|| upsert(500..600));
                        std::thread::sleep(Duration::from_millis(50));
                    } else {
                        upsert(500..600);
                    }
                    upsert(600..700);
                });
            }
            false
        };
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        let during = pool.install(|| interruptible(change, || collection.search_where(&queries, 5, &odd)))?;
        let after = collection.search_where(&queries, 5, &odd)?;
        assert!(
            during == before && after != before && after == filled(700)?.search_where(&queries, 5, &odd)?
        );
    }
    Ok(())
}

/// Rows move between two tenants, with their vectors and payloads, while searches run. Some of both come from a rayon pool.
fn a_search_sees_all_of_a_change_or_none(device: &Device) -> Result<()> {
    let (rows, is_done) = (Rows::gaussian([600, 8], 1), AtomicBool::new(false));
    let collection = numbered(device, &rows.select([]), &CollectionParams::new().most_flat_rows(200))?;
    let write = |turn: usize| {
        let (some, tenant) = (Vec::from_iter((0..20).map(|row| (turn * 13 + row) % 600)), (turn % 2) as i64);
        let record =
            |&row: &usize| Record::new(row as i64).with("tenant", tenant).with_payload([tenant as u8]);
        collection.upsert(
            some.iter().map(record),
            &rows.select(some.iter().copied()).map(|value| value + 100.0 * tenant as f32),
        )
    };
    let read = |query: usize| {
        let tenant = (query % 2) as i64;
        for (row, _) in
            collection.retrieve(&rows.select([query, 7]), 4, &Condition::equals("tenant", tenant))?.concat()
        {
            assert_eq!(
                (row.record.payload(), row.vector[0] > 50.0),
                (Some(&[tenant as u8][..]), tenant == 1)
            );
        }
        Result::<()>::Ok(())
    };
    on_threads(4, |thread| match thread {
        0 | 1 => {
            let write = |turn: usize| write(2 * turn + thread).map(drop);
            let outcome = if thread == 0 {
                (0..60).try_for_each(write)
            } else {
                (0..60).into_par_iter().try_for_each(write)
            };
            is_done.store(true, Relaxed);
            outcome
        }
        2 => (0..600).cycle().take_while(|_| !is_done.load(Relaxed)).try_for_each(read),
        _ => (0..)
            .take_while(|_| !is_done.load(Relaxed))
            .try_for_each(|_| (0..16).into_par_iter().try_for_each(read)),
    })?;
    assert_eq!(collection.len()?, 600);
    Ok(())
}
on_real_devices!(a_search_sees_all_of_a_change_or_none);
