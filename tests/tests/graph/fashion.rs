//! Default parameters on real data.

use warpnear_io::VectorFile;
use warpnear_nndescent::GraphParams;
use warpnear_tests::{Device, ElementType, Metric, Result, Rows, on_devices};

use crate::assert_recall;

const IMAGES: &str = "/usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz";

fn defaults_suit_fashion_mnist(device: &Device) -> Result<()> {
    let file = VectorFile::open(IMAGES)?;
    // In the units that `converted` turns back into the same bytes.
    let pixels = file.vectors().bytes().to_vec()?.into_iter().map(|pixel| (f32::from(pixel) - 128.0) / 32.0);
    let rows = Rows::from_values(pixels.collect(), file.vectors().dim()).converted(ElementType::U8);
    for (metric, least) in
        [(Metric::L2, 0.99), (Metric::L1, 0.99), (Metric::Cosine, 0.98), (Metric::InnerProduct, 0.98)]
    {
        assert_recall(device, &rows, 32, (metric, GraphParams::new().metric(metric)), least)?;
    }
    Ok(())
}
on_devices!(
    defaults_suit_fashion_mnist:
    #[ignore = "needs Debian's dataset-fashion-mnist"] cpu,
    #[ignore = "needs Debian's dataset-fashion-mnist"] cuda
);
