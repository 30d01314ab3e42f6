//! Parameters as serde sees them.

use serde_json::{from_value, json, to_value};
use warpnear::{Filter, MatrixView, cagra, ivf, nndescent};
use warpnear_tests::{Device, Metric, Rows};

#[test]
fn parameters_have_the_names_that_users_know() {
    let written = json!({"metric": "ip", "codec": "pq2x4", "lists": 3, "id_storage": "device32"});
    let params: ivf::IndexParams = from_value(written).unwrap();
    let params = from_value(to_value(params).unwrap()).unwrap();
    let index = ivf::Index::build(&Device::cpu(), &Rows::gaussian([99, 4], 1), &params).unwrap();
    assert_eq!(
        (index.metric(), index.codec(), index.lists()),
        (Metric::InnerProduct, ivf::Codec::pq(2, 4), 3)
    );
    assert_eq!(index.id_storage(), ivf::IdStorage::Device32);
}

#[test]
fn nothing_is_dropped_in_silence() {
    let params = cagra::SearchParams::new().width(9).filter(&Filter::deny([4]).unwrap());
    let written = to_value(params).unwrap();
    assert_eq!((&written["width"], &written["filter"]), (&json!(9), &json!({"deny": [4]})));
    let filter: Filter = from_value(written["filter"].clone()).unwrap();
    assert!(!filter.allows(4) && filter.allows(5));

    let error = from_value::<ivf::SearchParams>(json!({"nprobe": 9})).unwrap_err().to_string();
    assert!(error.contains("nprobe") && error.contains("probes"), "{error}");
    assert!(
        from_value::<cagra::IndexParams>(json!({"metric": "manhattan"}))
            .unwrap_err()
            .to_string()
            .contains("l1")
    );
    let start = nndescent::Start::Graph(MatrixView::from_slice(&[0], [1, 1]).unwrap());
    assert!(to_value(nndescent::GraphParams::new().start(start)).is_err());
}
