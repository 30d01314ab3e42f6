//! Sizes that the simulator cannot afford.

use warpnear_tests::{ElementType, Metric, Result, Rows, sized};

use crate::trial::{FEW, Method, Trial};

for_every_method!(on_real_devices:
    seventy_thousand_queries_work,
    dimensions_of_real_embeddings_work,
    a_long_base_is_searched_whole,
);

fn seventy_thousand_queries_work(trial: &Trial) -> Result<()> {
    let base = Rows::gaussian([sized(trial.device, [0, 40, 1_100]), 4], 1);
    for metric in [Metric::L2, Metric::L1] {
        trial.check(&base, &Rows::gaussian([70_000, 4], 2), 2, metric)?;
    }
    Ok(())
}

fn dimensions_of_real_embeddings_work(trial: &Trial) -> Result<()> {
    let rows = sized(trial.device, [0, 300, 5_000]);
    for (dim, element) in [(128, ElementType::U8), (768, ElementType::F32), (1_537, ElementType::F16)] {
        let generate = |rows, seed| Rows::clustered([rows, dim], 20, seed).converted(element);
        let base = generate(rows, 1);
        for (metric, queries) in trial.metrics_and_batches() {
            trial.check(&base, &generate(queries, 2), 10, metric)?;
        }
    }
    Ok(())
}

fn a_long_base_is_searched_whole(trial: &Trial) -> Result<()> {
    let base = Rows::clustered([sized(trial.device, [0, 70_001, 1_000_003]), 8], 100, 1);
    let many = if trial.method == Method::Refine { 10 } else { 130 };
    for (metric, queries, k) in
        [(Metric::L2, many, 10), (Metric::Cosine, FEW, 100), (Metric::InnerProduct, many, 100)]
    {
        trial.check(&base, &Rows::clustered([queries, 8], 100, 2), k, metric)?;
    }
    Ok(())
}
