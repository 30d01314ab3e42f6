//! Combining filters.

use std::collections::BTreeSet;

use rand::Rng;
use warpnear::{Filter, Filters, Result, flat};
use warpnear_tests::random;

#[test]
fn combined_filters_allow_what_logic_says() -> Result<()> {
    let mut random = random(1);
    let mut sets = vec![BTreeSet::new(), BTreeSet::from([i64::MIN, 0, i64::MAX])];
    for spread in [1, 1, 1 << 40, 1 << 40] {
        sets.push((0..40).map(|_| spread * random.random_range(-30..30) - 2).collect());
    }
    let asked = BTreeSet::from_iter(sets.iter().flatten().copied().chain([12_345]).filter(|&id| id != -1));
    let mut filters = vec![(Filter::all(), asked.clone())];
    for set in &sets {
        filters.extend([(Filter::allow(set)?, &asked & set), (Filter::deny(set)?, &asked - set)]);
    }
    let allowed = |filter: Filter| BTreeSet::from_iter(asked.iter().copied().filter(|&id| filter.allows(id)));
    for (a, of_a) in &filters {
        assert_eq!(allowed(a.not()?), &asked - of_a);
        for (b, of_b) in &filters {
            assert_eq!((allowed(a.and(b)?), allowed(a.or(b)?)), (of_a & of_b, of_a | of_b));
        }
    }
    Ok(())
}

#[test]
fn filters_for_each_query_are_serialised_and_checked() -> Result<()> {
    let (one, other) = (Filter::allow([3])?, Filter::deny([4])?);
    let json =
        serde_json::to_string(&flat::SearchParams::new().filters(&Filters::new([&one, &other, &one])?))
            .unwrap();
    assert!(json.contains(r#"{"distinct":[{"allow":[3]},{"deny":[4]}],"choices":[0,1,0]}"#), "{json}");
    assert_eq!(
        serde_json::to_string(&serde_json::from_str::<flat::SearchParams>(&json).unwrap()).unwrap(),
        json
    );
    let error = serde_json::from_str::<flat::SearchParams>(&json.replace("[0,1,0]", "[0,2]")).unwrap_err();
    assert!(error.to_string().contains("the filter 2, but there are 2"), "{error}");
    Ok(())
}
