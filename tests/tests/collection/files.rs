//! A collection's file.

use std::path::Path;

use warpnear::collection::{Attribute, Collection, CollectionParams, Condition, Record};
use warpnear::{Metric, flat};
use warpnear_tests::damage::{Watched, damaged, largest_allocation};
use warpnear_tests::{Device, Result, Rows, assert_error};

use crate::fact;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

const FIXTURE: &[u8] = include_bytes!("fixtures/v2.collection");

fn records() -> [Record; 3] {
    [
        Record::new("gone"),
        Record::new("naïve\0key").with("tenant", "=a").with("year", 2020).with_payload(b"\x00\xff"),
        Record::new("")
            .with("tags", Attribute::List([true.into(), 0.5.into(), "名".into()].into()))
            .with_payload(b""),
    ]
}

fn rows() -> Rows {
    Rows::from_fn([3, 2], |row, column| (2 * row + column) as f32)
}

#[test]
#[ignore = "fills an empty fixture, which is done once for each version of the format"]
fn write_the_fixture() -> Result<()> {
    if !FIXTURE.is_empty() {
        return Ok(());
    }
    let params = CollectionParams::new().metric(Metric::L1).recall(0.9).memory_limit(1 << 30);
    let collection = Collection::new(&Device::cpu(), 2, &params)?;
    collection.upsert(records(), &rows())?;
    collection.remove(["gone"])?;
    collection.save(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/collection/fixtures/v2.collection"))
}

#[test]
fn a_file_of_version_2_opens() -> Result<()> {
    let collection = Collection::from_bytes(&Device::cpu(), FIXTURE)?;
    let stored = collection.get(records().iter().map(Record::key))?.into_iter().flatten();
    let expected = [1, 2].map(|row| (records()[row].clone(), rows().row(row).to_vec()));
    assert_eq!(Vec::from_iter(stored.map(|row| (row.record, row.vector))), expected);
    let found = collection.search_where(&rows().select([0]), 2, &Condition::equals("tags", "名"))?;
    assert_eq!((found.keys, found.distances), (vec![Some("".into()), None], vec![8.0, f32::INFINITY]));
    assert_eq!((collection.recall(), fact(&collection, "memory_limit")?), (0.9, "1073741824".into()));
    Ok(())
}

#[test]
fn an_index_and_a_collection_are_not_taken_for_each_other() -> Result<()> {
    let (cpu, index) = (&Device::cpu(), flat::Index::new(&Device::cpu(), 2, &flat::IndexParams::new())?);
    assert_error(Collection::from_bytes(cpu, &index.to_bytes()?), &["\"flat\", not \"collection\""]);
    assert_error(warpnear::from_bytes(cpu, FIXTURE), &["load it as a `Collection`"]);
    Ok(())
}

#[test]
fn a_damaged_file_is_an_error_or_whole_even_under_a_right_checksum() {
    let (mut refused, cpu) = (0, &Device::cpu());
    for mut file in damaged(FIXTURE).filter(|file| file != FIXTURE) {
        assert!(Collection::from_bytes(cpu, &file).is_err());
        let Some(end) = file.len().checked_sub(8) else { continue };
        let checksum = u64::from(crc32fast::hash(&file[..end]));
        file[end..].copy_from_slice(&checksum.to_le_bytes());
        let (outcome, largest) = largest_allocation(|| Collection::from_bytes(cpu, &file));
        assert!(largest < 1 << 20);
        match outcome {
            Ok(collection) => {
                let keys = collection.keys(&Condition::always()).unwrap();
                assert!(collection.get(&keys).unwrap().iter().all(Option::is_some));
                assert_eq!(collection.remove(&keys).unwrap(), keys.len());
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 0);
}
