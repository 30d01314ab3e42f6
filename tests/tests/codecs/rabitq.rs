//! RaBitQ's rotation and codes.

use warpnear_quant::internal::{Coder, Rotator};
use warpnear_quant::{Codec, Quantizer, QuantizerParams};
use warpnear_tests::rabitq::{Code, dot, minus, rotated};
use warpnear_tests::{
    Device, ELEMENT_TYPES, Layout, Metric, Result, Rows, assert_error, on_devices, on_real_devices, sized,
};

use crate::{codec, train};

fn wide(values: &[f32]) -> Vec<f64> {
    values.iter().copied().map(f64::from).collect()
}

#[track_caller]
fn assert_near(found: &[f32], expected: &[f64]) {
    let gap = minus(&wide(found), expected);
    assert!(dot(&gap, &gap) <= 1e-11 * dot(expected, expected), "in {} dimensions", found.len());
}

fn codes_of(quantizer: &Quantizer, rows: &Rows) -> Result<Vec<Code>> {
    let (codes, bits) = (quantizer.encode(rows)?.to_vec()?, quantizer.codec().bits() as usize);
    Ok(codes.chunks(quantizer.code_bytes()).map(|code| Code::read(code, rows.dim(), bits)).collect())
}

#[test]
fn names_sizes_and_refusals() {
    for name in ["rq1", "rq8", "rq3-unrotated"] {
        assert_eq!(codec(name).to_string(), name);
    }
    assert_eq!(codec("rq4"), Codec::rq(4));
    assert_eq!(
        [(1, 1), (1, 96), (4, 384), (7, 784)].map(|(bits, dim)| Codec::rq(bits).code_bytes(dim)),
        [16, 24, 200, 712]
    );
    for name in ["rq0", "rq9"] {
        assert_error(name.parse::<Codec>(), &["bits", "from 1 to 8"]);
    }
    assert_error("rq".parse::<Codec>(), &["unknown codec", "rq1 to rq8"]);
    assert_error(Codec::rq(2).check(8, Metric::L1), &["rq2", "l1"]);
    let with =
        |signs: &[f32], matrix| Quantizer::from_parameters(&Device::cpu(), Codec::rq(2), 1, signs, matrix);
    assert_error(with(&[1.0; 3], None), &["takes 4 numbers"]);
    assert_error(with(&[1.0, -1.0, 0.5, 1.0], None), &["1 or -1", "0.5"]);
    assert_error(with(&[1.0; 4], Some(&[1.0])), &["no rotation matrix"]);
}

fn the_rotation_is_the_same_everywhere_and_can_be_undone(device: &Device) -> Result<()> {
    let dims = [1, 2, 3, 7, 8, 33, 64, 100, 255, 384, 1_025, 8_193];
    for (turn, &dim) in
        dims.iter().chain(sized(device, [&[][..], &[8_192, 65_536], &[8_192, 65_535, 65_536]])).enumerate()
    {
        let count = (sized(device, [1_000, 1_000, 500_000]) / dim).clamp(2, sized(device, [35, 35, 3_000]));
        let rows = Rows::gaussian([count, dim], 1).converted(ELEMENT_TYPES[turn % 5]);
        let coder = Coder::untrained(device, Codec::rq(1), dim, turn as u64)?;
        let rotator = Rotator::before(&coder, None)?.expect("rq has a rotation");
        let turned = rotator.apply(&rows.laid_out(device, Layout::GAPPED[turn % 4])?)?;
        let (values, restored) = (turned.to_vec()?, rotator.invert(&turned)?.to_vec()?);
        assert_eq!(values, rotator.to_device(&Device::cpu())?.apply(&rows)?.to_vec()?);
        for row in 0..count {
            assert_near(&values[row * dim..][..dim], &rotated(coder.parameters(), rows.row(row)));
            assert_near(&restored[row * dim..][..dim], &wide(rows.row(row)));
        }
    }
    Ok(())
}

fn codes_have_their_layout_and_factors(device: &Device) -> Result<()> {
    for bits in 1..=8 {
        for (dim, scale) in [(1, 1.0), (31, 1e5), (64, 1e-6), (97, 1.0)] {
            let mut rows = Rows::gaussian([sized(device, [5, 70, 2_000]), dim], 1).map(|value| value * scale);
            rows.row_mut(2).fill(0.0);
            let quantizer = Quantizer::train(device, &rows, &QuantizerParams::new(Codec::rq(bits)).seed(3))?;
            let decoded = quantizer.decode(&quantizer.encode(&rows)?)?.to_vec()?;
            for (row, Code { point, scale, correction }) in
                codes_of(&quantizer, &rows)?.into_iter().enumerate()
            {
                let turned = rotated(quantizer.parameters(), rows.row(row));
                let (squares, scaled) =
                    (dot(&turned, &turned), Vec::from_iter(point.iter().map(|y| scale * y)));
                assert!((dot(&scaled, &turned) - squares).abs() <= 1e-5 * squares);
                assert!((squares - dot(&scaled, &scaled) - correction).abs() <= 1e-5 * squares);
                let gap = minus(&rotated(quantizer.parameters(), &decoded[row * dim..][..dim]), &scaled);
                assert!(dot(&gap, &gap) <= 1e-10 * squares, "rq{bits} in {dim} dimensions");
                assert!(point.iter().zip(&turned).all(|(y, value)| y * value >= -1e-5 * squares.sqrt()));
            }
        }
    }
    Ok(())
}

/// Even for rows that have all their length in one or two columns.
fn products_are_unbiased_and_as_accurate_as_published(device: &Device) -> Result<()> {
    const DEVIATIONS: [f64; 8] = [0.756, 0.373, 0.201, 0.112, 0.062, 0.034, 0.018, 0.010];
    let (count, dim) = (1_500, 200);
    let rows = Rows::from_fn([count, dim], |row, column| {
        f32::from(column == row % dim) * 3.0 + f32::from(column == (7 * row + row / dim + 1) % dim) * 4.0
    });
    let noise = Rows::gaussian([count, dim], 2);
    for (bits, published) in (1..).zip(DEVIATIONS) {
        let quantizer = Quantizer::train(device, &rows, &QuantizerParams::new(Codec::rq(bits)))?;
        let decoded = Rows::from_values(quantizer.decode(&quantizer.encode(&rows)?)?.to_vec()?, dim);
        let errors = Vec::from_iter((0..count).map(|row| {
            // Each query leans towards its row, where a code that shrank it would show.
            let (own, error) = (wide(rows.row(row)), minus(&wide(decoded.row(row)), &wide(rows.row(row))));
            dot(&error, &minus(&own, &wide(noise.row(row)))) / dot(&own, &own).sqrt()
        }));
        let (mean, deviation) =
            (errors.iter().sum::<f64>() / count as f64, (dot(&errors, &errors) / count as f64).sqrt());
        assert!(deviation < 1.06 * published, "rq{bits}: {deviation}");
        assert!(mean.abs() < 4.0 * deviation / (count as f64).sqrt(), "rq{bits}: {mean}");
    }
    Ok(())
}

fn a_seed_decides_the_codes_and_a_spoiled_row_is_named(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([9, 40], 1);
    let seeded =
        |seed| Quantizer::train(device, &rows.select([]), &QuantizerParams::new(Codec::rq(3)).seed(seed));
    let (first, copy) = (seeded(1)?, seeded(1)?.to_device(&Device::cpu())?.to_device(device)?);
    assert_eq!(first.encode(&rows)?.to_vec()?, copy.encode(&rows.on(device)?)?.to_vec()?);
    assert_ne!(first.encode(&rows)?.to_vec()?, seeded(2)?.encode(&rows)?.to_vec()?);
    assert_error(train(device, "rq3", &rows)?.encode(&rows.select(0..9).spoiled([4])), &["row 4 has NaN"]);
    Ok(())
}

fn rows_of_any_finite_scale_come_back(device: &Device) -> Result<()> {
    for scale in [1e-30, 1e30] {
        let rows = Rows::gaussian([3, 50], 1).map(|value| value * scale);
        let quantizer = train(device, "rq8", &rows)?;
        let gap = minus(&wide(crate::round_trip(&quantizer, &rows)?.values()), &wide(rows.values()));
        assert!(dot(&gap, &gap) < 2e-4 * dot(&wide(rows.values()), &wide(rows.values())));
        assert!(codes_of(&quantizer, &rows)?.iter().all(|code| code.correction.is_finite()));
    }
    Ok(())
}

on_devices!(the_rotation_is_the_same_everywhere_and_can_be_undone: cpu, simulator, cuda);
on_devices!(codes_have_their_layout_and_factors: cpu, simulator, cuda);
on_devices!(a_seed_decides_the_codes_and_a_spoiled_row_is_named: cpu, simulator, cuda);
on_devices!(rows_of_any_finite_scale_come_back: cpu, simulator, cuda);
on_real_devices!(products_are_unbiased_and_as_accurate_as_published);
