//! Saved IVF indexes.

use warpnear_ivf::{IdStorage, Index};
use warpnear_tests::{ELEMENT_TYPES, Metric, on_devices, on_real_devices, sized};

use super::*;

/// Saves `index`, and checks that `device` loads the same index and saves the same bytes.
fn reloaded(index: &Index, device: &Device) -> Result<Index> {
    with_path(|path| {
        index.save(path)?;
        let loaded = Index::load(device, path)?;
        let settings = |index: &Index| {
            let layout = (index.dim(), index.element_type(), index.id_storage(), index.is_residual());
            (layout, index.metric(), index.codec(), index.next_id())
        };
        assert_eq!(settings(&loaded), settings(index));
        assert_eq!(contents(&loaded)?, contents(index)?);
        assert_eq!(loaded.to_bytes()?, std::fs::read(path).unwrap());
        Ok(loaded)
    })
}

fn an_index_saved_on_one_device_loads_on_another(device: &Device) -> Result<()> {
    let (cpu, count) = (Device::cpu(), sized(device, [0, 300, 20_000]));
    for (codec, metric) in CODECS.into_iter().zip([Metric::L2, Metric::InnerProduct].into_iter().cycle()) {
        let (rows, queries) = (rows_for(codec, count, 1), rows_for(codec, 100, 2));
        for (from, to) in [(device, &cpu), (&cpu, device)] {
            let index = Index::build(from, &rows, &params(codec).metric(metric))?;
            assert_same_neighbours(
                &found_in(&reloaded(&index, to)?, &queries)?,
                &found_in(&index, &queries)?,
            );
        }
    }
    Ok(())
}
on_real_devices!(an_index_saved_on_one_device_loads_on_another);

fn a_loaded_index_searches_and_grows_as_the_saved_one(device: &Device) -> Result<()> {
    for (codec, metric) in [("flat", Metric::L1), ("sq6", Metric::Cosine), ("rpq6x4", Metric::Euclidean)] {
        let mut index = small_index(codec, &params(codec).metric(metric))?.to_device(device)?;
        let (mut loaded, more) = (reloaded(&index, device)?, rows_for(codec, 3, 2));
        assert_eq!(loaded.add(&more)?, index.add(&more)?);
        assert_eq!(found_in(&loaded, &more)?, found_in(&index, &more)?);
    }
    Ok(())
}
on_devices!(a_loaded_index_searches_and_grows_as_the_saved_one: cpu, simulator, cuda);

fn every_element_type_and_id_storage_is_kept(device: &Device) -> Result<()> {
    let storages = [IdStorage::Device32, IdStorage::Host, IdStorage::None, IdStorage::Device64];
    for (element, storage) in ELEMENT_TYPES.into_iter().zip(storages.into_iter().cycle()) {
        let rows = Rows::clustered([200, 7], 6, 1).converted(element);
        let index = Index::build(device, &rows, &params("flat").id_storage(storage))?;
        assert_eq!(found_in(&reloaded(&index, device)?, &rows)?, found_in(&index, &rows)?);
    }
    Ok(())
}
on_real_devices!(every_element_type_and_id_storage_is_kept);

#[test]
fn numbering_goes_on_after_skipped_rows_and_an_empty_index_is_fine() -> Result<()> {
    let (cpu, rows) = (Device::cpu(), rows_for("flat", 20, 1).spoiled([18, 19]));
    let mut index = reloaded(&Index::train(&cpu, &rows, &params("sq8"))?, &cpu)?;
    index.add(&rows)?;
    let loaded = reloaded(&index, &cpu)?;
    assert_eq!((loaded.len(), loaded.next_id()), (18, 20));
    Ok(())
}

#[test]
fn bytes_need_no_alignment() -> Result<()> {
    let index = small_index("flat", &params("flat"))?;
    let shifted = [&[0], &index.to_bytes()?[..]].concat();
    assert_eq!(contents(&Index::from_bytes(&Device::cpu(), &shifted[1..])?)?, contents(&index)?);
    Ok(())
}

#[test]
fn probes_stay_with_the_index() -> Result<()> {
    let (cpu, queries) = (Device::cpu(), rows_for("flat", 50, 2));
    let mut index = small_index("flat", &params("flat").lists(40))?;
    let found = |index: &Index| index.search(&queries, 20, &SearchParams::new()).map(Found::from);
    let (by_default, with_one) =
        (found(&index)?, index.search(&queries, 20, &SearchParams::new().probes(1))?);
    assert_eq!(reloaded(&index, &cpu)?.probes(), None);
    index.set_probes(Some(1))?;
    let imported = with_path(|path| {
        warpnear_faiss::export_ivf(&index, path, &warpnear_faiss::ExportParams::new())?;
        warpnear_faiss::import(&cpu, path)
    })?;
    for copy in [reloaded(&index, &cpu)?, index.to_device(&cpu)?, reloaded(&imported.index, &cpu)?] {
        assert_eq!((copy.probes(), found(&copy)?), (Some(1), Found::from(&with_one)));
    }
    assert_ne!(by_default, Found::from(with_one));
    warpnear_tests::assert_error(index.set_probes(Some(0)), &["probes is 0"]);
    Ok(())
}
