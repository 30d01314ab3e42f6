//! A collection that grows a few rows at a time, for tenants of very unequal size.

use rand::Rng;
use warpnear::collection::{Collection, CollectionParams, Condition, Record};
use warpnear_tests::{Device, Metric, Reference, Result, Rows, on_devices, on_large_devices, random};

use crate::fact;

const TENANTS: usize = 100;
const BATCH: usize = 32;
const K: usize = 10;

/// The `n`th tenant has about 1 / n^1.5 of the rows. Odd ones keep to their own part of the space.
fn grows_and_serves_every_tenant(device: &Device, count: usize) -> Result<()> {
    let (mut random, dim) = (random(1), 24);
    let weights = Vec::from_iter((1..=TENANTS).map(|rank| (rank as f64).powf(-1.5)));
    let choice = rand::distr::weighted::WeightedIndex::new(weights).unwrap();
    let tenants = Vec::from_iter((0..count).map(|_| random.sample(&choice)));
    let (mut rows, homes) = (Rows::clustered([count + 1_000, dim], 50, 2), Rows::gaussian([TENANTS, dim], 3));
    for (row, &tenant) in tenants.iter().enumerate().filter(|(_, tenant)| *tenant % 2 == 1) {
        rows.row_mut(row).iter_mut().zip(homes.row(tenant)).for_each(|(value, home)| *value += 3.0 * home);
    }
    let collection = Collection::new(device, dim, &CollectionParams::new())?;
    let conditions = Vec::from_iter((0..TENANTS as i64).map(|tenant| Condition::equals("tenant", tenant)));
    let queries = rows.select(count..count + 1_000);
    for (turn, start) in (0..count).step_by(BATCH).enumerate() {
        let batch = start..count.min(start + BATCH);
        let records = batch.clone().map(|row| Record::new(row as i64).with("tenant", tenants[row] as i64));
        collection.upsert(records, &rows.select(batch.clone()))?;
        // Filters are kept from one batch to the next.
        let tenant = tenants[start];
        let found =
            collection.search_where(&rows.select([start, count + turn % 1_000]), K, &conditions[tenant])?;
        assert!(found.keys.iter().flatten().all(|key| tenants[key.as_integer().unwrap() as usize] == tenant));
    }
    assert_eq!(fact(&collection, "index")?, "cagra");

    let mut recalls = Vec::new();
    for (tenant, condition) in conditions.iter().enumerate() {
        let ids = Vec::from_iter((0..count as i64).filter(|&row| tenants[row as usize] == tenant));
        let own = rows.select(ids.iter().map(|&row| row as usize));
        // Half of the queries lie among the tenant's rows, and half elsewhere.
        let mut queries = queries.select(0..if ids.len() > 1_000 { 400 } else { 20 });
        for query in (0..queries.rows()).step_by(2).filter(|_| tenant % 2 == 1) {
            queries
                .row_mut(query)
                .iter_mut()
                .zip(homes.row(tenant))
                .for_each(|(value, home)| *value += 3.0 * home);
        }
        let truth = Reference::new(&own, &queries, Metric::L2).ids(&ids).nearest(K);
        let found = collection.search_where(&queries, K, condition)?;
        let mut hits = 0;
        for query in 0..queries.rows() {
            let found = Vec::from_iter(found.of(query).map(|(key, _)| key.as_integer().unwrap()));
            assert!(found.len() == K.min(ids.len()) && found.iter().all(|id| ids.binary_search(id).is_ok()));
            hits += found.iter().filter(|id| truth.row(query).0.contains(id)).count();
        }
        recalls.push((
            ids.len(),
            if ids.is_empty() { 1.0 } else { hits as f64 / (queries.rows() * K.min(ids.len())) as f64 },
        ));
    }
    println!("rows and recall of each tenant: {recalls:.3?}");
    assert!(recalls.iter().all(|&(_, recall)| recall >= 0.93));
    Ok(())
}

fn every_tenant_gets_the_recall(device: &Device) -> Result<()> {
    grows_and_serves_every_tenant(device, 14_000)
}
on_devices!(every_tenant_gets_the_recall: cpu);

fn every_tenant_of_200_000_rows_gets_the_recall(device: &Device) -> Result<()> {
    grows_and_serves_every_tenant(device, 200_000)
}
on_large_devices!(every_tenant_of_200_000_rows_gets_the_recall);
