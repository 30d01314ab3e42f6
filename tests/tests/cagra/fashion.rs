//! Default parameters on real data.

use warpnear_cagra::{Index, IndexParams};
use warpnear_io::VectorFile;
use warpnear_search::exact;
use warpnear_tests::{Device, Metric, Result, on_devices, recall};

use crate::width;

const FOLDER: &str = "/usr/share/datasets/fashion-mnist";

fn defaults_suit_fashion_mnist(device: &Device) -> Result<()> {
    let open = |name: &str| VectorFile::open(format!("{FOLDER}/{name}-images-idx3-ubyte.gz"));
    let (base, queries) = (open("train")?, open("t10k")?);
    let (base, queries) = (base.vectors(), queries.vectors().slice_rows(0..2_000)?);
    for (metric, least) in
        [(Metric::L2, 0.99), (Metric::Cosine, 0.99), (Metric::L1, 0.99), (Metric::InnerProduct, 0.95)]
    {
        let truth = exact::search(device, base, queries, 10, &exact::SearchParams::new().metric(metric))?;
        let params = IndexParams::new().metric(metric);
        let recall_at =
            |index: &Index, wide| index.search(queries, 10, &width(wide)).map(|found| recall(found, &truth));
        let whole = Index::build(device, base, &params)?;
        let mut grown = Index::build(device, base.slice_rows(0..40_000)?, &params)?;
        grown.add(base.slice_rows(40_000..60_000)?)?;
        for wide in [16, 32, 128] {
            let (fresh, later) = (recall_at(&whole, wide)?, recall_at(&grown, wide)?);
            println!("{metric}, width {wide}: {fresh:.4}, and {later:.4} when grown by half");
            assert!((wide < 128 || fresh >= least) && later >= fresh - 0.02);
        }
    }
    Ok(())
}
on_devices!(
    defaults_suit_fashion_mnist:
    #[ignore = "needs Debian's dataset-fashion-mnist, and minutes"] cpu,
    #[ignore = "needs Debian's dataset-fashion-mnist"] cuda
);
