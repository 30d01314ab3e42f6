//! What is stored when rows are appended.

use warpnear_tests::{
    ELEMENT_TYPES, HugeRows, assert_error, distance, fail_each_allocation, on_devices, on_large_devices,
    on_real_devices,
};

use super::*;

/// The root of the squared error of `decoded`, as a share of the spread of `rows`.
fn relative_error(rows: &Rows, decoded: &Rows) -> f64 {
    let total = |other: &Rows, shift| {
        let gap = |row| distance(Metric::L2, rows.row(row), other.row((row + shift) % rows.rows()));
        (0..rows.rows()).map(gap).sum::<f64>()
    };
    (total(decoded, 0) / (total(rows, 1) / 2.0)).sqrt()
}

fn rows_come_back_as_closely_as_their_bits_allow(device: &Device) -> Result<()> {
    for codec in codecs(device) {
        let rows = rows_for(codec, row_count(device), 1);
        let index = built(device, &rows, &params(codec))?;
        assert_eq!((index.codec(), index.code_bytes()), (codec, codec.code_bytes(DIM)));
        // A step of a range eight deviations wide has an error of 8 / levels / √12.
        let most = match codec {
            Codec::Flat | Codec::Sq8Direct | Codec::Sq8Signed => 0.0,
            Codec::F16 => 0.5f64.powi(11),
            Codec::Bf16 => 0.5f64.powi(8),
            Codec::Sq8 | Codec::Sq8Uniform => 2.4 / 255.0,
            Codec::Sq6 => 2.4 / 63.0,
            Codec::Sq4 | Codec::Sq4Uniform => 2.4 / 15.0,
            Codec::Rq { .. } => 2.4 / 127.0,
            _ => 0.3,
        };
        let error = relative_error(&rows, &reconstructed(&index, &row_numbers(rows.rows()))?);
        assert!(error <= most, "{codec} has an error of {error}");
    }
    Ok(())
}

fn codes_are_the_quantizers_codes_of_the_residuals(device: &Device) -> Result<()> {
    for codec in codecs(device).filter(|&codec| codec != Codec::Flat && codec.rotation() == Rotation::None) {
        let rows = rows_for(codec, row_count(device), 1);
        let index = built(device, &rows, &params(codec))?;
        let (quantizer, centroids) = (index.quantizer()?.unwrap(), index.centroids().to_vec()?);
        for (list, centroid) in contents(&index)?.iter().zip(centroids.chunks(DIM)) {
            let residuals = Rows::from_fn([list.ids.len(), DIM], |row, column| {
                rows.row(list.ids[row] as usize)[column]
                    - if index.is_residual() { centroid[column] } else { 0.0 }
            });
            assert_eq!(list.codes, quantizer.encode(&residuals)?.to_vec()?, "{codec}");
        }
    }
    Ok(())
}

fn cosine_stores_unit_vectors(device: &Device) -> Result<()> {
    let rows = rows_for(Codec::Sq8, row_count(device), 1);
    let length = |row| distance(Metric::Euclidean, rows.row(row), &[0.0; DIM]) as f32;
    let unit = Rows::from_fn([rows.rows(), DIM], |row, column| rows.row(row)[column] / length(row));
    let uneven = Rows::from_fn([rows.rows(), DIM], |row, column| {
        rows.row(row)[column] * 10f32.powi(row as i32 % 9 - 4)
    });
    let index = built(device, &uneven, &params(Codec::Sq8).metric(Metric::Cosine))?;
    assert!(relative_error(&unit, &reconstructed(&index, &row_numbers(rows.rows()))?) < 0.01);
    Ok(())
}

fn uneven_batches_equal_one_append(device: &Device) -> Result<()> {
    let sizes = Vec::from_iter(
        (0..sized(device, [6, 1_000, 1_000])).map(|batch| batch * batch % 7 + batch % 100 / 99 * 70),
    );
    for codec in codecs(device) {
        let rows = rows_for(codec, sizes.iter().sum(), 1);
        let mut whole = trained(device, &rows_for(codec, row_count(device), 2), &params(codec))?;
        let mut pieces = whole.to_device(device)?;
        whole.add(&rows)?;
        let mut start = 0;
        for size in &sizes {
            pieces.add(rows.vectors().slice_rows(start..start + size)?)?;
            start += size;
        }
        assert_eq!(contents(&pieces)?, contents(&whole)?, "{codec}");
    }
    Ok(())
}

fn every_element_type_gives_the_codes_of_its_values(device: &Device) -> Result<()> {
    for codec in FAMILIES {
        for element in ELEMENT_TYPES {
            let narrow = rows_for(codec, 60, 1).converted(element);
            let wide = narrow.converted(ElementType::F32);
            let mut from_wide = trained(device, &wide, &params(codec))?;
            let mut from_narrow = from_wide.to_device(device)?;
            from_wide.add(&wide)?;
            from_narrow.add(&narrow.on(device)?)?;
            assert_eq!(contents(&from_narrow)?, contents(&from_wide)?, "{codec}, {element}");
        }
    }
    Ok(())
}

fn spoiled_rows_are_ignored_by_training_and_skipped(device: &Device) -> Result<()> {
    for codec in codecs(device).filter(|codec| !is_simulated(device) || FAMILIES.contains(codec)) {
        let rows = rows_for(codec, row_count(device), 1).spoiled([0, 41, 77]);
        let mut index = Index::train(device, &rows, &params(codec))?;
        let report = index.add(&rows)?;
        assert_eq!((report.added, report.skipped), (rows.rows() - 3, vec![0, 41, 77]), "{codec}");
        let kept = Vec::from_iter((0..rows.rows()).filter(|&row| rows.is_finite(row)));
        let decoded = reconstructed(&index, &Vec::from_iter(kept.iter().map(|&row| row as i64)))?;
        assert!(relative_error(&rows.select(kept), &decoded) < 0.3, "{codec}");
        assert_error(index.reconstruct(&[41]), &["41"]);
    }
    Ok(())
}

fn training_is_repeatable(device: &Device) -> Result<()> {
    for codec in codecs(device) {
        let rows = rows_for(codec, row_count(device), 1);
        let build = |seed| contents(&Index::build(device, &rows, &params(codec).seed(seed))?);
        assert_eq!(build(1)?, build(1)?, "{codec}");
        assert_ne!(build(1)?, build(2)?, "{codec}");
    }
    Ok(())
}

fn a_constant_column_is_kept_and_later_values_are_clamped(device: &Device) -> Result<()> {
    for codec in [Codec::Sq8, Codec::Sq6, Codec::Sq4] {
        let rows = Rows::from_fn([50, 3], |row, column| if column == 0 { 7.5 } else { row as f32 });
        let mut index = trained(device, &rows, &params(codec).residual(false))?;
        index.add(&Rows::from_values(vec![9.0, 1e6, -1e6], 3))?;
        let decoded = index.reconstruct(&[0])?.to_vec()?;
        let clamped = (49.0..51.0).contains(&decoded[1]) && (0.0..2.0).contains(&decoded[2]);
        assert!(decoded[0] == 7.5 && clamped, "{codec}: {decoded:?}");
    }
    Ok(())
}

fn a_value_that_cannot_be_held_undoes_the_earlier_batches(device: &Device) -> Result<()> {
    for (codec, value) in [(Codec::F16, 1e6), (Codec::Sq8Direct, 256.0), (Codec::Sq8Signed, -129.0)] {
        let mut rows = rows_for(codec, 100, 1);
        let params = params(codec).id_storage(warpnear_ivf::IdStorage::Host);
        let mut index = built(&device.clone().with_scratch_budget(4_000), &rows, &params)?;
        let before = contents(&index)?;
        rows.row_mut(93)[4] = value;
        assert_error(index.add(&rows), &["row 93", "column 4", &codec.to_string()]);
        assert_eq!((contents(&index)?, index.len(), index.next_id()), (before, 100, 100));
    }
    Ok(())
}

fn running_out_of_memory_leaves_the_index_as_it_was(device: &Device) -> Result<()> {
    for codec in FAMILIES {
        let rows = rows_for(codec, sized(device, [40, 2_000, 2_000]), 1);
        let mut index = built(&device.clone().with_scratch_budget(40_000), &rows, &params(codec))?;
        let (before, mut untroubled) = (contents(&index)?, index.to_device(device)?);
        fail_each_allocation(
            device,
            &mut index,
            |index| index.add(&rows),
            |index| {
                assert_eq!((&contents(index)?, index.len()), (&before, rows.rows()));
                Ok(())
            },
        )?;
        untroubled.add(&rows)?;
        assert_eq!(contents(&index)?, contents(&untroubled)?);
    }
    Ok(())
}

fn parameters_that_conflict_are_refused(device: &Device) -> Result<()> {
    let rows = rows_for(Codec::Sq8Direct, 100, 1);
    let train = |params: IndexParams| Index::train(device, &rows, &params);
    assert_error(train(params(Codec::pq(4, 8))), &["256", "100"]);
    assert_error(train(params(Codec::pq(14, 4))), &["14", "13"]);
    assert_error(train(params(Codec::Flat).residual(true)), &["flat", "residual"]);
    assert_error(train(params(Codec::Sq8Direct).metric(Metric::Cosine)), &["sq8-direct", "cosine"]);
    assert_error(
        train(params(Codec::rotated_pq(6, 4, Rotation::Random)).metric(Metric::L1)),
        &["rpq6x4", "l1"],
    );
    Ok(())
}

fn small_appends_waste_little_memory(device: &Device) -> Result<()> {
    let (count, batch) = sized(device, [(4_000, 400), (40_000, 333), (400_000, 3_333)]);
    let (rows, page_rows) = (Rows::clustered([count, 32], 6, 1), if device.is_cpu() { 256 } else { 128 });
    for codec in [Codec::Flat, Codec::Sq8, Codec::pq(16, 4)] {
        let mut index = trained(device, &rows.select(0..1_000), &params(codec))?;
        let (empty, row_bytes) = (index.memory_bytes(), index.code_bytes() + size_of::<i64>());
        for first in (0..count).step_by(batch) {
            index.add(&rows.select(first..count.min(first + batch)))?;
            let (held, most) =
                (index.memory_bytes() - empty, (index.len() * 115 / 100 + LISTS * page_rows) * row_bytes);
            assert!(held <= most, "{codec}: {} rows take {held} bytes, and may take {most}", index.len());
        }
    }
    Ok(())
}

fn the_largest_dimension_works(device: &Device) -> Result<()> {
    let (rows, queries) = (Rows::gaussian([40, 65_536], 1), Rows::gaussian([3, 65_536], 2));
    for codec in [Codec::Sq6, Codec::pq(8_192, 4)] {
        assert_searches_decoded_rows(&built(device, &rows, &params(codec))?, &queries, 5)?;
    }
    Ok(())
}

fn codes_may_take_over_four_gigabytes(device: &Device) -> Result<()> {
    let index = Index::build(device, &HugeRows::on(device)?.matrix, &params(Codec::Sq8Direct))?;
    for rows in [2, 100].map(HugeRows::landmarks) {
        HugeRows::assert_found(&rows, index.search(&HugeRows::select(&rows), 3, &every_list())?);
    }
    Ok(())
}

on_large_devices!(codes_may_take_over_four_gigabytes);
on_devices!(small_appends_waste_little_memory: cpu, simulator, cuda);
on_devices!(rows_come_back_as_closely_as_their_bits_allow: cpu, simulator, cuda);
on_devices!(codes_are_the_quantizers_codes_of_the_residuals: cpu, simulator, cuda);
on_devices!(cosine_stores_unit_vectors: cpu, simulator, cuda);
on_devices!(uneven_batches_equal_one_append: cpu, simulator, cuda);
on_devices!(every_element_type_gives_the_codes_of_its_values: cpu, simulator, cuda);
on_devices!(spoiled_rows_are_ignored_by_training_and_skipped: cpu, simulator, cuda);
on_devices!(a_constant_column_is_kept_and_later_values_are_clamped: cpu, simulator, cuda);
on_devices!(a_value_that_cannot_be_held_undoes_the_earlier_batches: cpu, simulator, cuda);
on_devices!(running_out_of_memory_leaves_the_index_as_it_was: cpu, simulator, cuda);
on_real_devices!(the_largest_dimension_works, training_is_repeatable, parameters_that_conflict_are_refused);
