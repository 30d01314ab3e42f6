//! Taking an index apart, and putting one together.

use warpnear_ivf::{IdStorage, Ids};
use warpnear_tests::{MatrixView, assert_error, distance, on_devices};

use super::*;

fn an_index_is_rebuilt_from_its_parts(device: &Device) -> Result<()> {
    for codec in codecs(device).filter(|codec| !is_simulated(device) || FAMILIES.contains(codec)) {
        let (rows, queries) = (rows_for(codec, row_count(device), 1), rows_for(codec, 5, 2));
        let mut index = built(device, &rows, &params(codec))?;
        let mut rebuilt = match index.quantizer()? {
            Some(quantizer) => {
                Index::from_trained(device, index.centroids(), &quantizer, &IndexParams::new())?
            }
            None => Index::from_centroids(device, index.centroids(), &IndexParams::new())?,
        };
        for (list, ListContents { codes, ids, .. }) in (0..).zip(contents(&index)?) {
            // One byte in, as codes may lie in a file.
            let shifted = [&[0], codes.as_slice()].concat();
            let codes = MatrixView::from_slice(&shifted[1..], [ids.len(), index.code_bytes()])?;
            rebuilt.add_encoded(codes, &vec![list; ids.len()], &ids)?;
        }
        assert_eq!(index.add(&queries)?, rebuilt.add(&queries)?);
        assert_eq!(contents(&rebuilt)?, contents(&index)?, "{codec}");
        let search =
            |index: &Index| index.search(&queries, 10, &SearchParams::new().probes(2)).map(Found::from);
        assert_eq!(search(&rebuilt)?, search(&index)?, "{codec}");
    }
    Ok(())
}

fn an_index_moves_to_the_host_and_back(device: &Device) -> Result<()> {
    let storages = [IdStorage::Device64, IdStorage::Device32, IdStorage::Host, IdStorage::None];
    for (codec, storage) in FAMILIES.into_iter().zip(storages) {
        let rows = rows_for(codec, row_count(device), 1).spoiled([9]);
        let index = built(device, &rows, &params(codec).id_storage(storage).metric(Metric::Cosine))?;
        let on_host = index.to_device(&Device::cpu().with_scratch_budget(500))?;
        for copy in [&on_host, &on_host.to_device(device)?] {
            assert_eq!(contents(copy)?, contents(&index)?, "{codec}");
            assert_eq!(
                (copy.len(), copy.next_id(), copy.id_storage()),
                (index.len(), index.next_id(), storage)
            );
            assert_searches_decoded_rows(copy, &rows_for(codec, 3, 2), 10)?;
        }
    }
    Ok(())
}

fn rows_go_to_the_lists_that_the_caller_chooses(device: &Device) -> Result<()> {
    for codec in [Codec::Flat, Codec::F16] {
        let rows = rows_for(codec, 8, 1).spoiled([2]);
        let mut index = Index::from_centroids(device, &rows_for(codec, LISTS, 2), &params(codec))?;
        let report = index.add_to_lists(&rows, &[3, 0, 0, 3, u32::MAX, 1, 3, 0], Ids::NEXT)?;
        assert_eq!(report.skipped, [2, 4]);
        let ids = Vec::from_iter(contents(&index)?.into_iter().map(|list| list.ids));
        assert_eq!(ids, [vec![1, 7], vec![5], vec![], vec![0, 3, 6]]);
        let found = index.search(&rows.select([6, 1]), 1, &every_list())?;
        assert_eq!(found.ids.to_vec()?, [6, 1]);
        assert!(found.distances.to_vec()?.iter().all(|&distance| distance < 1e-4));
        assert_error(
            index.add_to_lists(&rows.select([0, 1]), &[0, 4], Ids::NEXT),
            &["row 1", "is 4", "4 lists"],
        );
    }
    Ok(())
}

fn parts_that_do_not_fit_are_refused(device: &Device) -> Result<()> {
    let centroids = rows_for(Codec::F16, LISTS, 1);
    assert_error(Index::from_centroids(device, &centroids, &params(Codec::Sq8)), &["sq8", "training"]);
    let mut index = Index::from_centroids(device, &centroids, &params(Codec::F16))?;
    let quantizer = index.quantizer()?.unwrap();
    assert_error(
        Index::from_trained(device, &Rows::gaussian([LISTS, 5], 1), &quantizer, &IndexParams::new()),
        &["5", "13"],
    );
    assert_error(
        index.add_encoded(MatrixView::from_slice(&[0; 25], [1, 25])?, &[0], Ids::NEXT),
        &["25", "26"],
    );
    assert_error(index.read_list(LISTS), &["list", "4"]);
    // These bytes are NaNs in f16.
    assert_eq!(
        index.add_encoded(MatrixView::from_slice(&[0xFF; 26], [1, 26])?, &[0], Ids::NEXT)?.skipped,
        [0]
    );
    Ok(())
}

fn codewords_are_stretched_by_a_quarter_of_what_they_lose(device: &Device) -> Result<()> {
    // The last two columns have so few values that their codebook loses nothing.
    let noise = Rows::gaussian([sized(device, [200, 600, 600]), 8], 1);
    let rows = Rows::from_fn(
        [noise.rows(), 8],
        |row, at| if at < 6 { noise.row(row)[at] } else { (row % 3) as f32 },
    );
    let params = IndexParams::new().lists(1).iterations(1).codec(Codec::pq(4, 4));
    let trained = |metric| Index::build(device, &rows, &params.clone().metric(metric));
    let (plain, stretched) = (trained(Metric::L1)?, trained(Metric::L2)?);
    let (decoded, centroid) =
        (reconstructed(&plain, &row_numbers(rows.rows()))?, plain.centroids().to_vec()?);
    let [plain, stretched] = [plain.quantizer()?, stretched.quantizer()?].map(Option::unwrap);
    for (part, codebooks) in plain.parameters().chunks(32).zip(stretched.parameters().chunks(32)).enumerate()
    {
        let gap = |a: &[f32], b: &[f32]| distance(Metric::L2, &a[2 * part..][..2], &b[2 * part..][..2]);
        let lost: f64 = (0..rows.rows()).map(|row| gap(rows.row(row), decoded.row(row))).sum();
        let energy: f64 = (0..rows.rows()).map(|row| gap(rows.row(row), &centroid)).sum();
        let gain = (1.0 + 0.25 * lost / energy) as f32;
        assert!(if part < 3 { gain > 1.01 } else { codebooks.0 == codebooks.1 });
        let expected = Vec::from_iter(codebooks.0.iter().map(|value| value * gain));
        approx::assert_relative_eq!(codebooks.1, expected.as_slice(), max_relative = 1e-4);
    }
    Ok(())
}

on_devices!(codewords_are_stretched_by_a_quarter_of_what_they_lose: cpu, simulator, cuda);
on_devices!(an_index_is_rebuilt_from_its_parts: cpu, simulator, cuda);
on_devices!(an_index_moves_to_the_host_and_back: cpu, simulator, cuda);
on_devices!(rows_go_to_the_lists_that_the_caller_chooses: cpu, simulator, cuda);
on_devices!(parts_that_do_not_fit_are_refused: cpu, simulator, cuda);
