//! Bad input, a lack of memory, element types and metrics.

use warpnear::collection::{Attribute, Collection, CollectionParams, Condition, Key, Record};
use warpnear_tests::{
    Device, ElementType, Found, Metric, Reference, Result, Rows, assert_error, fail_each_allocation,
    on_devices, on_real_devices,
};

use crate::{fact, numbered};

#[test]
fn bad_input_is_an_error_that_changes_nothing() -> Result<()> {
    let (cpu, rows, params) = (&Device::cpu(), Rows::gaussian([2, 4], 1), CollectionParams::new());
    assert_error(Collection::new(cpu, 0, &params), &["dimension is 0"]);
    assert_error(Collection::new(cpu, 4, &params.clone().recall(1.5)), &["recall is 1.5"]);
    assert_error(
        Collection::new(cpu, 4, &params)?.upsert([Key::from(1), Key::from("a")], &rows),
        &["\"a\"", "integer"],
    );

    let collection = numbered(cpu, &rows, &params.memory_limit(500_000))?;
    let before = collection.to_bytes()?;
    assert_error(collection.upsert([0, 5], &Rows::gaussian([2, 3], 1)), &["3 dimensions", "4 are needed"]);
    assert_error(collection.upsert([5], &rows), &["1 keys for 2 rows"]);
    assert_error(collection.upsert(["a", "b"], &rows), &["\"a\" is of type text"]);
    assert_error(collection.remove([Key::from(0), Key::from("0")]), &["\"0\" is of type text"]);
    assert_error(collection.get(["0"]), &["\"0\" is of type text"]);
    for (value, kind) in [(Attribute::from([1.0, f64::NAN]), "NaN"), (Attribute::from([[1]]), "a list")] {
        let records = [Record::new(0), Record::new(7).with("x", value)];
        assert_error(collection.upsert(records, &rows), &["\"x\" of row 1", kind]);
    }
    assert_error(
        collection.upsert(0..50_000, &Rows::gaussian([50_000, 4], 2)),
        &["50000 rows need", "it is 500000"],
    );
    assert_error(collection.search(&Rows::gaussian([1, 5], 1), 1), &["5 dimensions"]);
    assert_error(collection.search(&rows, usize::MAX), &["k is"]);
    assert_error(collection.search_where(&rows, 1, &[Condition::always()]), &["1 conditions for 2 queries"]);
    assert_error(collection.search_where(&rows, 1, &Condition::equals("x", f64::NAN)), &["NaN"]);
    assert!(collection.to_bytes()? == before);
    Ok(())
}

fn nothing_is_no_error(device: &Device) -> Result<()> {
    let (rows, always) = (Rows::gaussian([2, 4], 1), &Condition::always());
    let collection = Collection::new(device, 4, &CollectionParams::new().metric(Metric::InnerProduct))?;
    for _ in 0..2 {
        let found = collection.search_where(&rows, 2, &[always.clone(), Condition::has("x")])?;
        assert_eq!((found.keys, found.distances), (vec![None; 4], vec![f32::NEG_INFINITY; 4]));
        assert_eq!(collection.retrieve(&rows, 3, always)?, [vec![], vec![]]);
        assert_eq!((collection.get([-1])?, collection.remove([-1])?), (vec![None], 0));
        assert_eq!(collection.upsert(0..0, &rows.select([]))?.added, 0);
        assert_eq!(collection.upsert(["a"], &rows.select([0]).spoiled([0]))?.skipped, [0]);
        assert!(Collection::from_bytes(device, &collection.to_bytes()?)?.is_empty()?);
        collection.upsert([-1, i64::MIN], &rows)?;
        assert!(
            collection.search(&rows.select([]), 3)?.keys.is_empty()
                && collection.search(&rows, 0)?.keys.is_empty()
        );
        assert_eq!(collection.remove([-1, i64::MIN, -1])?, 2);
    }
    Ok(())
}
on_devices!(nothing_is_no_error: cpu, simulator, cuda);

fn a_lack_of_memory_changes_nothing(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([60, 4], 1);
    let mut collection = numbered(device, &rows.select(0..20), &CollectionParams::new().most_flat_rows(30))?;
    let state = |collection: &Collection| {
        let found = collection.search_where(&rows.select(0..2), 60, &Condition::equals("tenant", 1))?;
        Result::<_>::Ok((collection.get(0..60)?, found))
    };
    // In place, with a change of index, and in that index.
    for some in [19..22, 20..50, 49..51] {
        let before = state(&collection)?;
        let records = || some.clone().map(|row| Record::new(row as i64).with("tenant", 1));
        let upsert = |collection: &mut Collection| collection.upsert(records(), &rows.select(some.clone()));
        fail_each_allocation(device, &mut collection, upsert, |collection| {
            state(collection).map(|now| assert_eq!(now, before))
        })?;
        assert_eq!(collection.len()?, some.end);
    }
    assert_eq!(fact(&collection, "index")?, "cagra");
    Ok(())
}
on_real_devices!(a_lack_of_memory_changes_nothing);

fn assert_exact(collection: &Collection, base: &Rows, queries: &Rows) -> Result<()> {
    let found = collection.search_where(queries, 5, &Condition::equals("tenant", 2))?;
    let ids = found.keys.iter().map(|key| key.as_ref().and_then(Key::as_integer).unwrap()).collect();
    let found = Found { ids, distances: found.distances, k: 5 };
    Reference::new(base, queries, collection.metric())
        .assert_exact_among(found, |_| (2..base.rows()).step_by(3));
    Ok(())
}

fn rows_keep_their_type_until_another_comes(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([150, 12], 1), Rows::gaussian([3, 12], 2));
    for (&metric, element) in
        Metric::NUMERIC.iter().zip([ElementType::F16, ElementType::U8].into_iter().cycle())
    {
        let narrow = rows.converted(element);
        let collection =
            numbered(device, &narrow, &CollectionParams::new().metric(metric).most_flat_rows(100))?;
        assert_eq!(fact(&collection, "element")?, element.to_string());
        assert_exact(&collection, &narrow, &queries)?;
        collection.upsert([150], &rows.select([0]))?;
        assert_eq!(fact(&collection, "element")?, "f32");
        let vectors = collection.get([3, 150])?.into_iter().map(|row| row.unwrap().vector);
        assert_eq!(Vec::from_iter(vectors), [narrow.row(3), rows.row(0)]);
    }
    let (bits, params) =
        (Rows::gaussian([150, 64], 3).signs(), CollectionParams::new().metric(Metric::Hamming));
    let collection = numbered(device, &bits, &params.most_flat_rows(100))?;
    assert_error(collection.upsert([0], &Rows::gaussian([1, 8], 1)), &["hamming"]);
    assert_exact(&collection, &bits, &bits.select(0..3))
}
on_real_devices!(rows_keep_their_type_until_another_comes);
