//! Collections: keys, attributes, the choice of an index, threads and files.

mod calls;
mod conditions;
mod files;
mod growth;
mod model;
mod threads;

use warpnear::collection::{Collection, CollectionParams, Condition, Key, Record};
use warpnear_tests::{Device, Result, Rows};

/// One of its facts, as text.
fn fact(collection: &Collection, name: &str) -> Result<String> {
    Ok(collection
        .facts()?
        .iter()
        .find(|(own, _)| *own == name)
        .map_or_else(String::new, |(_, fact)| fact.to_string()))
}

/// Rows under their numbers, each with the tenant `number % 3`.
fn numbered(device: &Device, rows: &Rows, params: &CollectionParams) -> Result<Collection> {
    let collection = Collection::new(device, rows.dim(), params)?;
    collection.upsert((0..rows.rows() as i64).map(|row| Record::new(row).with("tenant", row % 3)), rows)?;
    Ok(collection)
}

fn sorted_keys(collection: &Collection, condition: &Condition) -> Result<Vec<Key>> {
    let mut keys = collection.keys(condition)?;
    keys.sort_unstable();
    Ok(keys)
}
