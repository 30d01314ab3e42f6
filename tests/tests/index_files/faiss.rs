//! Faiss files, as far as they can be checked without Faiss.

use warpnear_faiss::{ExportParams, export_ivf, import, import_bytes};
use warpnear_ivf::Index;
use warpnear_tests::{Metric, assert_error, on_devices, on_real_devices};

use super::*;
use crate::fixtures::{FAISS, fixture_rows};

fn an_export_comes_back_as_it_was(device: &Device) -> Result<()> {
    for (codec, metric) in CODECS.into_iter().zip([Metric::InnerProduct, Metric::L2].into_iter().cycle()) {
        let index = small_index(codec, &params(codec).metric(metric))?.to_device(device)?;
        let imported = with_path(|path| {
            export_ivf(&index, path, &ExportParams::new().probes(2))?;
            import(device, path)
        })?;
        assert_eq!(contents(&imported.index)?, contents(&index)?);
        let queries = rows_for(codec, 20, 2);
        let found = imported.index.search(&queries, 5, &imported.search_params())?;
        assert_eq!(Found::from(found), found_in(&index, &queries)?, "{codec}");
    }
    Ok(())
}
on_real_devices!(an_export_comes_back_as_it_was);

fn files_from_faiss_give_its_results(device: &Device) -> Result<()> {
    let queries = fixture_rows().select([3, 20, 41]);
    for (file, ids) in FAISS {
        let imported = import_bytes(device, file)?;
        let (params, saved) = (imported.search_params(), imported.index.to_bytes()?);
        // Our own file keeps the transforms, the originals, and how lists are probed.
        for index in [&imported.index, &Index::from_bytes(device, &saved)?] {
            assert_eq!(index.search(&queries, 2, &SearchParams::new())?.ids.to_vec()?, ids, "{index:?}");
            if let Some(originals) = &imported.originals {
                assert_eq!(index.search_and_refine(originals, &queries, 2, &params)?.ids.to_vec()?, ids);
                assert_eq!(index.reconstruct(&[3])?.to_vec()?, queries.row(0));
            }
        }
    }
    Ok(())
}
on_devices!(files_from_faiss_give_its_results: cpu, simulator, cuda);

#[test]
fn what_faiss_cannot_express_is_refused_by_name() -> Result<()> {
    for (codec, metric, cause) in
        [("pq5x4", Metric::L2, "divides 12"), ("sq8", Metric::L1, "l1"), ("rq4", Metric::L2, "factors")]
    {
        let index = small_index(codec, &params(codec).metric(metric))?;
        with_path(|path| {
            assert_error(export_ivf(&index, path, &ExportParams::new()), &[codec, cause]);
            assert!(!path.exists());
        });
    }
    Ok(())
}

#[test]
fn a_file_is_rewritten_as_it_came() -> Result<()> {
    for (file, _) in [FAISS[0], FAISS[3]] {
        let imported = import_bytes(&Device::cpu(), file)?;
        with_path(|path| {
            export_ivf(&imported.index, path, &imported.export_params()?)?;
            assert_eq!(std::fs::read(path).unwrap(), file);
            Result::Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn endless_nesting_is_refused() {
    let wrapper = &FAISS[0].0[..37];
    assert!(wrapper.starts_with(b"IxM"));
    assert_error(import_bytes(&Device::cpu(), &wrapper.repeat(100_000)), &["nested"]);
}
