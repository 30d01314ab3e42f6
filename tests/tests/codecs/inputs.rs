//! What every codec does with its names, its inputs and their faults.

use warpnear_quant::{Codec, Quantizer, Rotation};
use warpnear_tests::{
    Device, ELEMENT_TYPES, Layout, Matrix, MatrixView, Result, Rows, assert_error, fail_each_allocation,
    on_devices, on_every_device, sized,
};

use crate::{codec, reference, train};

#[test]
fn names_parse_and_print() {
    let names =
        "flat f16 bf16 sq8 sq8-uniform sq8-direct sq8-signed sq6 sq4 sq4-uniform pq32 pq7x5 opq16 rpq8x4";
    for name in names.split(' ') {
        assert_eq!(codec(name).to_string(), name);
    }
    assert_eq!(codec("pq32x8"), Codec::pq(32, 8));
    assert_eq!(codec("rpq8x4"), Codec::rotated_pq(8, 4, Rotation::Random));
    for name in ["", "sq5", "pq", "pq8x", "pq-1", "pq8x4x4", "SQ8"] {
        assert_error(name.parse::<Codec>(), &["unknown codec", "sq4-uniform", "pqMxB"]);
    }
    assert_error("pq8x9".parse::<Codec>(), &["is 9", "from 4 to 8"]);
    assert_error("pq0".parse::<Codec>(), &["is 0", "from 1"]);
}

fn every_element_type_and_layout_gives_the_codes_of_its_values(device: &Device) -> Result<()> {
    for (index, element) in ELEMENT_TYPES.into_iter().enumerate() {
        let rows = Rows::gaussian([sized(device, [520, 100, 40_000]), 16], 1).converted(element);
        let floats = rows.map(|value| value);
        for name in ["sq8", "pq2x4"] {
            let expected = train(&Device::cpu(), name, &floats)?;
            let quantizer = expected.to_device(device)?;
            for layout in [Layout::CONTIGUOUS, Layout::GAPPED[index % 4]] {
                let codes = quantizer.encode(&rows.laid_out(device, layout)?)?;
                assert_eq!(codes.to_vec()?, expected.encode(&floats)?.to_vec()?, "{name} of {element}");
            }
        }
        let trained = train(device, "sq8", &rows.laid_out(device, Layout::GAPPED[index % 4])?)?;
        assert_eq!(trained.parameters(), reference::ranges(&rows, 16));
    }
    Ok(())
}

fn training_ignores_a_spoiled_row_and_encoding_names_it(device: &Device) -> Result<()> {
    // The finite values of the spoiled rows would widen the ranges, and take codewords.
    let clean = Rows::gaussian([16, 5], 2);
    let rows = clean.followed_by(&Rows::from_fn([60, 5], |_, _| 1e3)).spoiled(16..76);
    assert_eq!(train(device, "sq6", &rows.on(device)?)?.parameters(), reference::ranges(&clean, 5));
    for name in ["flat", "sq8", "pq2x4", "rpq2x4"] {
        let quantizer = train(device, name, &rows.on(device)?)?;
        assert!(crate::distortion(&quantizer, &clean)? < 1e-3, "{name}");
        assert_error(quantizer.encode(&rows), &["row 16 has NaN in column 4"]);
        assert_error(quantizer.encode(&rows.select([0, 17])), &["row 1 has inf"]);
    }
    assert_error(train(device, "sq8", &rows.select(16..76).on(device)?), &["sq8", "0 finite"]);
    Ok(())
}

fn a_sample_is_filled_from_the_few_finite_rows(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([5_000, 2], 3).spoiled((0..5_000).filter(|row| row % 313 != 0));
    let quantizer = train(&device.clone().with_scratch_budget(0), "pq1x4", &rows.on(device)?)?;
    assert_eq!(crate::distortion(&quantizer, &rows.select((0..5_000).step_by(313)))?, 0.0);
    Ok(())
}

fn a_small_scratch_budget_changes_no_code(device: &Device) -> Result<()> {
    let (rows, tight) = (Rows::gaussian([90, 7], 4), device.clone().with_scratch_budget(1_000));
    for name in ["sq6", "pq4x4", "rpq3x5"] {
        let roomy = train(device, name, &rows)?;
        let (quantizer, codes) = (roomy.to_device(&tight)?, roomy.encode(&rows)?);
        assert_eq!(quantizer.encode(&rows)?.to_vec()?, codes.to_vec()?);
        let on_host = codes.to_device(&Device::cpu())?;
        assert_eq!(quantizer.decode(&on_host)?.to_vec()?, roomy.decode(&codes)?.to_vec()?);
        assert_error(quantizer.encode(&rows.select(0..90).spoiled([80])), &["row 80"]);
    }
    Ok(())
}

fn codes_are_decoded_wherever_they_lie(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([20, 8], 5);
    for name in ["flat", "f16", "sq4", "pq4x4"] {
        let quantizer = train(device, name, &rows)?;
        let (codes, bytes) = (quantizer.encode(&rows)?.to_vec()?, quantizer.code_bytes());
        let gapped = codes.chunks(bytes).flat_map(|code| [&[0xff], code, &[0xff; 2]].concat()).collect();
        let gapped = Matrix::from_vec(device, gapped, [20, bytes + 3])?;
        let decoded = quantizer.decode(gapped.view().slice_columns(1..bytes + 1)?)?;
        reference::of(&quantizer).assert_decoded(&codes, &decoded.to_vec()?);
    }
    Ok(())
}

fn no_rows_are_fine_and_wrong_shapes_are_not(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([20, 6], 6);
    for name in ["bf16", "sq4", "rpq2x4"] {
        let quantizer = train(device, name, &rows)?;
        let decoded = quantizer.decode(&quantizer.encode(&rows.select([]).on(device)?)?)?;
        assert_eq!([decoded.rows(), decoded.columns()], [0, 6]);
        assert_error(quantizer.encode(&Rows::gaussian([2, 5], 0)), &["5 dimensions", "6 are needed"]);
        assert_error(quantizer.decode(MatrixView::from_slice(&[0; 7], [1, 7])?), &["7 bytes", name]);
    }
    let sq8 = |dim, parameters| Quantizer::from_parameters(device, Codec::Sq8, dim, parameters, None);
    assert_error(sq8(2, &[0.0; 3]), &["takes 4 numbers", "3 were given"]);
    assert_error(sq8(1, &[0.0, f32::NAN]), &["finite"]);
    assert_error(sq8(0, &[]), &["dimension is 0"]);
    Ok(())
}

fn running_out_of_memory_is_an_error(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([20, 5], 7);
    for name in ["sq6", "rpq2x4"] {
        let run = |_: &mut ()| crate::distortion(&train(device, name, &rows)?, &rows);
        assert_eq!(fail_each_allocation(device, &mut (), run, |()| Ok(()))?, run(&mut ())?);
    }
    Ok(())
}

on_devices!(every_element_type_and_layout_gives_the_codes_of_its_values: cpu, simulator, cuda);
on_every_device!(
    training_ignores_a_spoiled_row_and_encoding_names_it,
    a_sample_is_filled_from_the_few_finite_rows,
    a_small_scratch_budget_changes_no_code,
    codes_are_decoded_wherever_they_lie,
    no_rows_are_fine_and_wrong_shapes_are_not,
    running_out_of_memory_is_an_error,
);
