//! A collection that tokio's tasks share: one keeps adding documents while others search, each for its own tenant.
//!
//! Calls block, so they go to `spawn_blocking`.

use std::ops::Range;
use std::sync::Arc;

use tokio::task::{JoinSet, spawn_blocking};
use warpnear::collection::{Collection, CollectionParams, Condition, Record};
use warpnear::{Device, MatrixView, Metric, Result};

const DIM: usize = 16;
const TENANTS: [&str; 3] = ["ada", "bob", "cyd"];

/// Stands in for a model.
fn embed(number: usize) -> [f32; DIM] {
    std::array::from_fn(|column| ((number * (2 * column + 1)) as f32).sin())
}

async fn blocking<T: Send + 'static>(call: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    spawn_blocking(call).await.expect("a call does not panic")
}

async fn ingest(collection: Arc<Collection>, documents: Range<usize>) -> Result<()> {
    for first in documents.step_by(500) {
        let (collection, batch) = (collection.clone(), first..first + 500);
        let record = |number: usize| Record::new(format!("doc-{number}")).with("tenant", TENANTS[number % 3]);
        let values = Vec::from_iter(batch.clone().flat_map(embed));
        blocking(move || collection.upsert(batch.map(record), MatrixView::from_slice(&values, [500, DIM])?))
            .await?;
    }
    Ok(())
}

async fn answer(collection: Arc<Collection>, tenant: &'static str) -> Result<()> {
    let (query, own) = (embed(7), Condition::equals("tenant", tenant));
    let found =
        blocking(move || collection.search_where(MatrixView::from_slice(&query, [1, DIM])?, 3, &own)).await?;
    println!("{tenant}: {:?}", Vec::from_iter(found.of(0).map(|(key, _)| key.to_string())));
    Ok(())
}

fn main() -> Result<()> {
    let collection =
        Arc::new(Collection::new(&Device::auto(), DIM, &CollectionParams::new().metric(Metric::Cosine))?);
    tokio::runtime::Builder::new_current_thread().build().expect("a runtime starts").block_on(async {
        ingest(collection.clone(), 0..500).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(ingest(collection.clone(), 500..12_000));
        TENANTS.into_iter().for_each(|tenant| _ = tasks.spawn(answer(collection.clone(), tenant)));
        tasks.join_all().await.into_iter().collect::<Result<()>>()?;
        println!("{collection:?}");
        answer(collection, TENANTS[1]).await
    })
}
