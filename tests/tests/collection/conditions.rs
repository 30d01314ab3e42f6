//! What conditions mean.

use warpnear::collection::{Attribute, Collection, CollectionParams, Condition, Key, Record};
use warpnear_tests::{Device, Result, Rows, assert_error};

use crate::sorted_keys;

const BIG: i64 = (1 << 53) + 1;

#[test]
fn values_compare_by_type_and_exactly() -> Result<()> {
    let values: [Attribute; 12] = [
        1.into(),
        1.0.into(),
        true.into(),
        "1".into(),
        BIG.into(),
        ((BIG - 1) as f64).into(),
        (-0.5).into(),
        f64::INFINITY.into(),
        Attribute::List([1.into(), "é".into(), 1.into()].into()),
        Vec::<i32>::new().into(),
        i64::MAX.into(),
        (-0.0).into(),
    ];
    let records = || {
        (0..)
            .zip(&values)
            .map(|(key, value): (i64, _)| Record::new(key).with("x", value.clone()))
            .chain([12.into()])
    };
    let cases: [(Condition, &[i64]); 15] = [
        (Condition::equals("x", 1), &[0, 1, 8]),
        (Condition::equals("x", true), &[2]),
        (Condition::equals("x", 0), &[11]),
        (Condition::equals("x", BIG), &[4]),
        (Condition::one_of("x", ["1", "é", "e"]), &[3, 8]),
        (Condition::greater("x", (BIG - 1) as f64), &[4, 7, 10]),
        (Condition::at_least("x", i64::MAX as f64), &[7]),
        (Condition::less("x", 1), &[6, 11]),
        (Condition::at_most("x", -0.5), &[6]),
        (Condition::greater("x", "z"), &[8]),
        (Condition::at_least("x", false), &[2]),
        (!Condition::has("x"), &[12]),
        (!Condition::greater("x", 0), &[2, 3, 6, 9, 11, 12]),
        (Condition::equals("y", 1).or(Condition::any([])), &[]),
        (!Condition::always(), &[]),
    ];
    let (collection, rows) =
        (Collection::new(&Device::cpu(), 2, &CollectionParams::new())?, Rows::gaussian([13, 2], 1));
    // A kept filter tests the changed rows one by one, and `keys` reads the postings.
    cases.iter().try_for_each(|(condition, _)| collection.search_where(&rows, 1, condition).map(drop))?;
    collection.upsert(records(), &rows)?;
    for (condition, expected) in &cases {
        let mut found = Vec::from_iter(
            collection.search_where(&rows.select([0]), 13, condition)?.keys.into_iter().flatten(),
        );
        found.sort_unstable();
        let expected = Vec::from_iter(expected.iter().map(Key::from));
        assert_eq!(
            [found, sorted_keys(&collection, condition)?],
            [expected.clone(), expected],
            "{condition:?}"
        );
    }
    assert_eq!(collection.remove(0..12)?, 12);
    assert!(!collection.has_attribute("x")?);
    Ok(())
}

#[test]
fn a_condition_past_a_limit_is_refused_at_once() {
    let leaf = |number: usize| Condition::equals("x", number as i64);
    let nested = |depth| (0..depth).fold(leaf(0), |inner, level| inner.and(leaf(level)).or(leaf(level)));
    assert!(nested(Condition::MOST_DEPTH).check().is_ok());
    assert_error(nested(Condition::MOST_DEPTH + 1).check(), &["more than 32 deep"]);
    assert_error(nested(100_000).check(), &["more than 32 deep"]);
    assert!((0..100).map(leaf).reduce(Condition::or).unwrap().check().is_ok());
    assert_error((0..64).fold(leaf(0), |half, _| half.clone().and(half)).check(), &["65536 parts"]);
    assert_error((!Condition::less("x", f64::NAN)).or(leaf(1)).check(), &["\"x\" with NaN"]);
    assert_error(Condition::equals("x", [1, 2]).check(), &["with a list"]);
}

#[test]
fn many_distinct_conditions_are_forgotten_and_stay_right() -> Result<()> {
    let (collection, rows) =
        (Collection::new(&Device::cpu(), 1, &CollectionParams::new())?, Rows::gaussian([50, 1], 1));
    let text = |number: usize| format!("{number:0>4000}");
    collection.upsert((0..50).map(|row| Record::new(row as i64).with("x", text(row * 199))), &rows)?;
    let conditions = Vec::from_iter((0..10_000).map(|number| Condition::equals("x", text(number))));
    for gone in [0, 1] {
        let found = collection.search_where(&Rows::gaussian([10_000, 1], 2), 1, &conditions)?;
        let row_of = |number: i64| {
            (number % 199 == 0 && (gone..50).contains(&(number / 199))).then(|| Key::from(number / 199))
        };
        assert_eq!(found.keys, Vec::from_iter((0..10_000).map(row_of)));
        collection.remove([0])?;
    }
    Ok(())
}
