//! Faiss files, as far as they can be checked without Faiss.

use warpnear_cagra as cagra;
use warpnear_faiss::{ExportParams, export_cagra, export_ivf, import, import_bytes};
use warpnear_ivf::Index;
use warpnear_tests::{Metric, Reference, assert_error, on_devices, on_real_devices};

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

fn as_graph(device: &Device, file: &[u8]) -> Result<cagra::Index> {
    warpnear::from_bytes(device, file)?.downcast_ref::<cagra::Index>().expect("a graph").to_device(device)
}

fn exported(index: &cagra::Index, params: &ExportParams) -> Result<Vec<u8>> {
    with_path(|path| export_cagra(index, path, params).map(|()| std::fs::read(path).unwrap()))
}

fn an_exported_graph_comes_back_with_its_links_and_its_width(device: &Device) -> Result<()> {
    let (rows, ids) = (Rows::clustered([2_000, 9], 6, 1), Vec::from_iter(700..2_700i64));
    for metric in [Metric::L2, Metric::InnerProduct, Metric::Cosine, Metric::L1] {
        let params = cagra::IndexParams::new().metric(metric).degree(11);
        let index = cagra::Index::build_with_ids(device, &rows, &ids, &params)?;
        let loaded = as_graph(device, &exported(&index, &ExportParams::new().width(90))?)?;
        assert_eq!((loaded.metric(), loaded.ids()?), (metric, ids.clone()));
        assert_eq!(loaded.parts().links.to_vec()?, index.parts().links.to_vec()?);
        assert!(index.parts().entries.iter().all(|entry| loaded.parts().entries.contains(entry)));
        let saved = cagra::Index::from_bytes(device, &loaded.to_bytes()?)?;
        assert_eq!(as_graph(device, &exported(&saved, &ExportParams::new())?)?.parts().least_width, Some(90));
    }
    Ok(())
}
on_real_devices!(an_exported_graph_comes_back_with_its_links_and_its_width);

fn a_graph_from_faiss_is_walked_and_grows(device: &Device) -> Result<()> {
    let (rows, narrow) = (fixture_rows(), cagra::SearchParams::new().width(16));
    let mut index = as_graph(device, FAISS[6].0)?;
    assert_eq!(index.search(&rows.select([3, 20, 41]), 2, &narrow)?.ids.to_vec()?, FAISS[6].1);
    let more = Rows::gaussian([6, 4], 1);
    index.add_with_ids(&more, &[0, 1, 2, 3, 4, 5])?;
    assert_eq!(index.search(&more, 1, &narrow)?.ids.to_vec()?, [0, 1, 2, 3, 4, 5]);
    Ok(())
}
on_devices!(a_graph_from_faiss_is_walked_and_grows: cpu, simulator, cuda);

#[test]
fn a_graph_with_lost_and_spoiled_rows_is_mended() -> Result<()> {
    let (cpu, rows) = (Device::cpu(), Rows::gaussian([600, 4], 1));
    let index = cagra::Index::build(&cpu, &rows, &cagra::IndexParams::new().degree(8))?;
    let mut file = exported(&index, &ExportParams::new())?;
    let links_end = file.windows(4).position(|tag| tag == b"IxF2").unwrap() - 5 * 4;
    let link_count = 600 * 8 + index.parts().entries.len() * (index.parts().entries.len() - 1);
    // Nothing leads to the last 30 rows any more: those links lead to row 0, often twice in a list.
    for link in file[links_end - 4 * link_count..links_end].as_chunks_mut().0 {
        *link = if i32::from_le_bytes(*link) >= 570 { [0; 4] } else { *link };
    }
    let row_5 = file.len() - 595 * 16;
    file[row_5..][..4].copy_from_slice(&f32::NAN.to_le_bytes());
    let loaded = cagra::Index::from_bytes(&cpu, &as_graph(&cpu, &file)?.to_bytes()?)?;
    let (queries, rows) = (rows.select(570..600), rows.spoiled([5]));
    let found = loaded.search(&queries, 3, &cagra::SearchParams::new().width(590))?;
    assert_eq!(loaded.len(), 599);
    Reference::new(&rows, &queries, Metric::L2).assert_exact(found);
    Ok(())
}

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
