//! Files that `fixtures/make.py` wrote once. Every later release must open them.

use warpnear_ivf::Index;
use warpnear_tests::{Metric, Reference, on_real_devices};

use super::*;

macro_rules! fixture {
    ($name:literal) => {
        include_bytes!(concat!("fixtures/", $name))
    };
}

pub const IVF: [&[u8]; 4] = [
    fixture!("v1-ivf-flat.index"),
    fixture!("v1-ivf-sq8.index"),
    fixture!("v1-ivf-opq.index"),
    fixture!("v1-ivf-transformed.index"),
];

pub const CAGRA: &[u8] = fixture!("v1-cagra.index");

const FIRST_ID: i64 = 5_000_000_000;

/// Each with the two neighbours that Faiss finds for rows 3, 20 and 41.
pub const FAISS: [(&[u8], [i64; 6]); 9] = [
    (fixture!("idmap-flat.faiss"), [id(3), id(36), id(20), id(15), id(41), id(18)]),
    (fixture!("pca-hnsw-sq6.faiss"), [3, 25, 20, 15, 41, 18]),
    (fixture!("rotated-pq-refined.faiss"), [3, 1, 20, 38, 41, 39]),
    (fixture!("normalized-sq4.faiss"), [3, 25, 15, 20, 39, 41]),
    (fixture!("rabitq-lists.faiss"), [3, 36, 1, 38, 41, 18]),
    (fixture!("rabitq3.faiss"), [3, 25, 20, 15, 41, 18]),
    (fixture!("hnsw-sq8.faiss"), [id(3), id(25), id(20), id(15), id(41), id(18)]),
    (fixture!("fast-scan-lists.faiss"), [3, 25, 20, 38, 41, 18]),
    (fixture!("fast-scan.faiss"), [3, 25, 20, 15, 41, 18]),
];

const fn id(row: i64) -> i64 {
    FIRST_ID + 3 * row
}

pub fn fixture_rows() -> Rows {
    Rows::from_fn([48, 4], |row, column| (((row * 4 + column + 1).pow(3) % 251) as f64 / 25.0 - 5.0) as f32)
}

fn version_1_ivf_files_hold_their_rows(device: &Device) -> Result<()> {
    let (rows, ids) = (fixture_rows(), Vec::from_iter((0..48).map(id)));
    // The values span 10, and the last of each triple is how far its codec may move one.
    let expected = [("flat", Metric::Cosine, 0.0), ("sq8", Metric::L1, 0.02), ("opq4x4", Metric::L2, 0.7)];
    for (file, (codec, metric, error)) in IVF.into_iter().zip(expected) {
        let index = Index::from_bytes(device, file)?;
        assert_eq!(
            (index.codec(), index.metric(), index.len(), index.next_id()),
            (codec.parse()?, metric, 48, id(47) + 1)
        );
        let decoded = Rows::from_values(index.reconstruct(&ids)?.to_vec()?, 4);
        assert!(decoded.values().iter().zip(rows.values()).all(|(a, b)| (a - b).abs() <= error), "{codec}");
        let found = index.search(&rows, 3, &SearchParams::new().probes(3))?;
        Reference::new(&decoded, &rows, metric).ids(&ids).assert_exact(found);
    }
    let found = Index::from_bytes(device, IVF[3])?.search(
        &rows.select([3, 20, 41]),
        2,
        &SearchParams::new().probes(1),
    )?;
    assert_eq!(found.ids.to_vec()?, FAISS[1].1);
    Ok(())
}

fn a_version_1_cagra_file_holds_its_rows(device: &Device) -> Result<()> {
    let (rows, ids) = (fixture_rows(), Vec::from_iter((0..48).map(id)));
    let index = warpnear_cagra::Index::from_bytes(device, CAGRA)?;
    assert_eq!((index.degree(), index.len(), index.next_id()), (6, 48, id(47) + 1));
    let found = index.search(&rows, 3, &warpnear_cagra::SearchParams::new())?;
    Reference::new(&rows, &rows, Metric::L2).ids(&ids).assert_exact(found);
    Ok(())
}

fn version_2_files_hold_their_rows_and_settings(device: &Device) -> Result<()> {
    let (rows, ids) = (fixture_rows(), Vec::from_iter((0..48).map(id)));
    let index = Index::from_bytes(device, fixture!("v2-ivf-sq8.index"))?;
    assert_eq!((index.len(), index.next_id(), index.probes()), (48, id(47) + 1, None));
    let decoded = index.reconstruct(&ids)?.to_vec()?;
    assert!(decoded.iter().zip(rows.values()).all(|(a, b)| (a - b).abs() <= 0.03));

    let index = Index::from_bytes(device, fixture!("v2-ivf-imported.index"))?;
    assert_eq!((index.len(), index.next_id(), index.probes()), (48, 48, Some(1)));
    assert_eq!(index.search(&rows.select([3, 20, 41]), 2, &SearchParams::new())?.ids.to_vec()?, FAISS[3].1);

    let index = warpnear::flat::Index::from_bytes(device, fixture!("v2-flat.index"))?;
    let found = index.search(&rows, 3, &warpnear::flat::SearchParams::new())?;
    Reference::new(&rows, &rows, Metric::Cosine).ids(&ids).assert_exact(found);

    let index = warpnear_cagra::Index::from_bytes(device, fixture!("v2-cagra.index"))?;
    assert_eq!((index.degree(), index.len(), index.next_id()), (6, 48, id(47) + 1));
    let found = index.search(&rows, 3, &warpnear_cagra::SearchParams::new())?;
    Reference::new(&rows, &rows, Metric::L2).ids(&ids).assert_exact(found);
    Ok(())
}

fn a_version_2_file_holds_its_rabitq_codes(device: &Device) -> Result<()> {
    let (rows, ids) = (fixture_rows(), Vec::from_iter((0..48).map(id)));
    let index = Index::from_bytes(device, fixture!("v2-ivf-rq7.index"))?;
    assert!(index.reconstruct(&ids)?.to_vec()?.iter().zip(rows.values()).all(|(a, b)| (a - b).abs() <= 0.08));
    let found = Found::from(index.search(&rows, 1, &SearchParams::new())?);
    let truth = Reference::new(&rows, &rows, Metric::InnerProduct).nearest(1);
    assert!(found.distances.iter().zip(truth.distances).all(|(a, b)| (a - b).abs() <= 0.3));
    Ok(())
}

fn a_version_2_file_holds_its_originals_tuning_and_growth(device: &Device) -> Result<()> {
    let mut index = Index::from_bytes(device, fixture!("v2-ivf-tuned.index"))?;
    let calibration = warpnear::Index::calibration(&index).expect("it has curves");
    assert!(calibration.is_measured() && calibration.tuned_queries() == Some(300));
    assert!(index.effort_for(10, 0.95)?.is_some_and(|probes| probes <= 4));
    let spiral =
        Rows::from_fn([4_400, 2], |row, column| [f32::sin, f32::cos][column](row as f32) * row as f32);
    let stored = index.reconstruct(&Vec::from_iter(0..1_100i64))?.to_vec()?;
    assert!(stored.iter().zip(spiral.values()).all(|(a, b)| (a - b).abs() < 1e-3));
    index.add(&spiral.select(1_100..4_400))?;
    assert_eq!(index.lists(), 66);
    Ok(())
}
on_real_devices!(
    a_version_2_file_holds_its_rabitq_codes,
    a_version_2_file_holds_its_originals_tuning_and_growth,
    version_1_ivf_files_hold_their_rows,
    a_version_1_cagra_file_holds_its_rows,
    version_2_files_hold_their_rows_and_settings
);
