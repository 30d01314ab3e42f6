//! Default parameters on real data.

use warpnear_io::VectorFile;
use warpnear_nndescent::{GraphParams, build};
use warpnear_search::exact;
use warpnear_tests::{Device, ElementType, Found, Metric, Result, Rows, on_devices};

use crate::checked_recall;

const IMAGES: &str = "/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz";

const K: usize = 32;

/// The f64 reference affords so few rows that their recall is off by 0.002, so exact search judges more.
fn recall_of_many(device: &Device, rows: &Rows, metric: Metric, found: &Found) -> Result<f64> {
    let (sample, params) = (rows.select(0..4_000), exact::SearchParams::new().metric(metric));
    let truth = Found::from(exact::search(device, rows, &sample, K + 1, &params)?);
    let hits = (0..sample.rows()).map(|row| {
        let others = truth.row(row).0.iter().filter(|&&id| id != row as i64).take(K);
        others.filter(|id| found.row(row).0.contains(id)).count()
    });
    Ok(hits.sum::<usize>() as f64 / (K * sample.rows()) as f64)
}

fn defaults_suit_fashion_mnist(device: &Device) -> Result<()> {
    let file = VectorFile::open(IMAGES)?;
    // In the units that `converted` turns back into the same bytes.
    let pixels = file.vectors().bytes().to_vec()?.into_iter().map(|pixel| (f32::from(pixel) - 128.0) / 32.0);
    let rows = Rows::from_values(pixels.collect(), file.vectors().dim()).converted(ElementType::U8);
    for (metric, least) in
        [(Metric::L2, 0.99), (Metric::L1, 0.99), (Metric::Cosine, 0.98), (Metric::InnerProduct, 0.98)]
    {
        let graph = build(device, &rows, K, &GraphParams::new().metric(metric))?;
        checked_recall(&rows, metric, &graph);
        let recall = recall_of_many(device, &rows, metric, &graph.neighbors.into())?;
        println!("{metric}: {recall:.4}");
        assert!(recall >= least, "under {metric} the recall is {recall}, where {least} is due");
    }
    Ok(())
}
on_devices!(
    defaults_suit_fashion_mnist:
    #[ignore = "needs Debian's dataset-fashion-mnist"] cpu,
    #[ignore = "needs Debian's dataset-fashion-mnist"] cuda
);
