//! A collection's file.

use serde_json::{Value, json};
use warpnear::collection::{Collection, CollectionParams, Record};
use warpnear::{Device, MatrixView};

use crate::Folder;

#[test]
fn info_describes_a_collection_and_other_commands_refuse_it() -> warpnear::Result<()> {
    let (folder, name) = (Folder::new(), "a\u{1b}[2J");
    let collection = Collection::new(&Device::cpu(), 2, &CollectionParams::new().recall(0.9))?;
    let record = Record::new("key").with("year", 2020).with(name, true).with_payload("text");
    collection.upsert([record], MatrixView::from_slice(&[1.0f32, 2.0], [1, 2])?)?;
    collection.save(folder.path("docs"))?;

    let facts: Value = serde_json::from_str(&folder.run("info docs --json", 0, &[])).unwrap();
    let shown = ["kind", "rows", "dim", "recall", "keys", "attributes", "payload_bytes", "index"]
        .map(|key| &facts[key]);
    assert_eq!(json!(shown), json!(["collection", 1, 2, 0.9, "text", [name, "year"], 4, "flat"]));
    assert!(folder.run("info docs", 0, &[]).contains("attributes     a\\u{1b}[2J, year\n"));
    folder.run("add docs queries.csv", 1, &["holds a collection"]);
    folder.run("build queries.csv -o docs", 1, &["this is not an index, and would be lost"]);
    Ok(())
}

#[test]
fn bench_gives_each_query_a_tenant() {
    let printed = Folder::new().with_set().run("bench . ivf-tenants collection-tenants --efforts 20", 0, &[]);
    let lines = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let recalls =
        Vec::from_iter(lines.filter(|line| line["filters"] == 20).map(|line| line["recall"].clone()));
    assert_eq!(recalls, [1.0, 1.0]);
}
