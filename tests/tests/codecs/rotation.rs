//! Random and learned rotations.

use warpnear_quant::Quantizer;
use warpnear_quant::internal::{Batch, Rotator};
use warpnear_tests::{
    Device, ElementType, Layout, Metric, Result, Rows, assert_error, on_devices, on_every_device, sized,
};

use crate::reference::{self, squared_distance};
use crate::{codec, distortion, train};

fn times(matrix: &[f32], rows: &Rows) -> Rows {
    Rows::from_fn([rows.rows(), rows.dim()], |row, column| {
        let terms = matrix[column * rows.dim()..].iter().zip(rows.row(row));
        terms.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>() as f32
    })
}

fn assert_close(found: &[f32], expected: &[f32]) {
    let (error, size) =
        (squared_distance(found, expected), squared_distance(expected, &vec![0.0; found.len()]));
    assert!(error <= 1e-11 * size, "a squared error of {error} in {size}");
}

fn random_rotator(device: &Device, rows: &Rows, seed: u64) -> Result<Rotator> {
    Ok(Rotator::train(device, codec("rpq1"), Batch::new(rows), seed)?.expect("rpq has a rotation"))
}

fn a_rotation_is_a_matrix_product_that_can_be_undone(device: &Device) -> Result<()> {
    for (count, dim, element) in
        [(3, 1, ElementType::F32), (130, 20, ElementType::U8), (9, 67, ElementType::F32)]
    {
        let rows = Rows::gaussian([sized(device, [count, 7 * count, 70 * count]), dim], 1).converted(element);
        let rotator = random_rotator(device, &rows, 0)?;
        let rotated = rotator.apply(&rows.laid_out(device, Layout::GAPPED[dim % 4])?)?;
        assert_close(&rotated.to_vec()?, times(rotator.matrix().expect("rpq has a matrix"), &rows).values());
        assert_close(&rotator.invert(&rotated)?.to_vec()?, rows.values());
        let alone = rotator.to_device(&Device::cpu())?.apply(&rows.select([2]))?.to_vec()?;
        assert_eq!(alone, rotated.view().slice_rows(2..3)?.to_vec()?);
    }
    Ok(())
}

fn a_spoiled_row_stays_spoiled_and_alone(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([8, 5], 2).spoiled([1, 2, 6]);
    let rotated = Rows::from_values(random_rotator(device, &rows, 0)?.apply(&rows)?.to_vec()?, 5);
    assert!((0..8).all(|row| rotated.is_finite(row) == rows.is_finite(row)));
    Ok(())
}

fn rotated_codes_are_those_of_the_rotated_rows(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([60, 7], 3);
    let quantizer = train(device, "rpq3x4", &rows)?;
    let (matrix, plain) =
        (quantizer.rotation_matrix().expect("rpq has a rotation"), reference::of(&quantizer));
    let codes = quantizer.encode(&rows)?;
    plain.assert_codes(&times(matrix, &rows), &codes.to_vec()?);
    let unrotated = Quantizer::from_parameters(device, codec("pq3x4"), 7, quantizer.parameters(), None)?;
    let decoded = Rows::from_values(quantizer.decode(&codes)?.to_vec()?, 7);
    assert_close(times(matrix, &decoded).values(), &unrotated.decode(&codes)?.to_vec()?);
    Ok(())
}

fn learning_beats_a_random_rotation_which_beats_none(device: &Device) -> Result<()> {
    // All the variance is in the first sub-vector's four columns, and the last column is constant.
    let noise = Rows::gaussian([sized(device, [200, 2_000, 20_000]), 8], 4);
    let scales = [1.0, 1.0, 1.0, 1.0, 0.01, 0.01, 0.01, 0.0];
    let rows = Rows::from_fn([noise.rows(), 8], |row, column| 5.0 + scales[column] * noise.row(row)[column]);
    let error = |name| distortion(&train(device, name, &rows.on(device)?)?, &rows);
    let [plain, random, learned] = [error("pq2x4")?, error("rpq2x4")?, error("opq2x4")?];
    assert!(random < plain && learned < 0.9 * random, "{plain}, {random}, {learned}");
    Ok(())
}

fn a_rotation_is_learned_from_identical_rows(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([1, 6], 5).select([0; 40]);
    assert!(distortion(&train(device, "opq2x4", &rows)?, &rows)? < 1e-10);
    Ok(())
}

#[test]
fn rotations_depend_on_the_seed_alone() -> Result<()> {
    let (device, rows) = (Device::cpu(), Rows::gaussian([100, 70], 6));
    assert_ne!(random_rotator(&device, &rows, 1)?.matrix(), random_rotator(&device, &rows, 2)?.matrix());
    let on_threads = |threads| {
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("threads can be started");
        pool.install(|| train(&device, "opq7x4", &rows))
    };
    let (one, three) = (on_threads(1)?, on_threads(3)?);
    assert_eq!((one.rotation_matrix(), one.parameters()), (three.rotation_matrix(), three.parameters()));
    Ok(())
}

#[test]
fn unfit_rotations_are_refused() {
    let with =
        |name, rotation| Quantizer::from_parameters(&Device::cpu(), codec(name), 2, &[0.0; 32], rotation);
    assert_error(with("opq1x4", None), &["opq1x4 has a rotation"]);
    assert_error(with("pq1x4", Some(&[1.0, 0.0, 0.0, 1.0])), &["pq1x4 has no rotation"]);
    assert_error(with("opq1x4", Some(&[1.0, 0.0])), &["takes 4 numbers", "2 were given"]);
    assert_error(with("opq1x4", Some(&[1.0, 0.0, 0.0, 2.0])), &["not orthogonal"]);
    assert_error(codec("opq2").check(8, Metric::L1), &["opq2", "l1"]);
    assert_error(codec("rpq2").check(5_000, Metric::L2), &["5000", "4096"]);
}

on_devices!(learning_beats_a_random_rotation_which_beats_none: cpu, simulator, cuda);
on_every_device!(
    a_rotation_is_a_matrix_product_that_can_be_undone,
    a_spoiled_row_stays_spoiled_and_alone,
    rotated_codes_are_those_of_the_rotated_rows,
    a_rotation_is_learned_from_identical_rows,
);
