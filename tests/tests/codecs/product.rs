//! Product quantization.

use std::collections::HashSet;

use warpnear_quant::{Codec, Quantizer, QuantizerParams};
use warpnear_tests::{Device, Result, Rows, assert_error, on_devices, on_every_device, sized};

use crate::reference::{self, assert_agrees};
use crate::{codec, distortion, round_trip, train};

/// Sub-vectors of each width that has a kernel, of widths between and beyond those, and uneven ones; codes that
/// end within a byte, a word and a block's span.
const SHAPES: [(&str, usize); 13] = [
    ("pq1", 1),
    ("pq9x4", 18),
    ("pq10x4", 20),
    ("pq2", 8),
    ("pq3x5", 24),
    ("pq2x6", 32),
    ("pq35x5", 35),
    ("pq17x6", 40),
    ("pq5x7", 13),
    ("pq3x4", 20),
    ("pq3x4", 37),
    ("pq2x4", 48),
    ("pq1x5", 70),
];

fn with_codebooks(device: &Device, name: &str, dim: usize, change: impl Fn(f32) -> f32) -> Result<Quantizer> {
    let Codec::Pq { bits, .. } = codec(name) else { unreachable!() };
    let codebooks = Rows::gaussian([1 << bits, dim], 9).map(change);
    Quantizer::from_parameters(device, codec(name), dim, codebooks.values(), None)
}

/// Enough rows for the kernels that keep rows in registers.
fn many(device: &Device) -> usize {
    sized(device, [530, 300, 40_000])
}

/// Checks both a few rows and many, which a card encodes in different ways, to the same bytes.
fn assert_agrees_in_any_batch(quantizer: &Quantizer, rows: &Rows) -> Result<()> {
    let few = rows.select(0..21);
    assert_agrees(quantizer, &few)?;
    let codes = quantizer.encode(rows)?.to_vec()?;
    assert_eq!(codes, quantizer.to_device(&Device::cpu())?.encode(rows)?.to_vec()?, "{quantizer:?}");
    assert!(codes.starts_with(&quantizer.encode(&few)?.to_vec()?));
    let checked = rows.rows().min(600);
    reference::of(quantizer)
        .assert_codes(&rows.select(0..checked), &codes[..checked * quantizer.code_bytes()]);
    Ok(())
}

fn each_sub_vector_takes_its_nearest_codeword(device: &Device) -> Result<()> {
    for (name, dim) in SHAPES {
        let quantizer = with_codebooks(device, name, dim, |value| value)?;
        assert_agrees_in_any_batch(&quantizer, &Rows::gaussian([many(device), dim], 1))?;
    }
    Ok(())
}

fn the_nearest_codeword_is_found_at_any_scale_and_among_ties(device: &Device) -> Result<()> {
    let changes: [fn(f32) -> f32; 5] = [|x| 1e5 * x, |x| 1e-6 * x, |x| 1_000.0 + x, |x| 30.0 + x, f32::round];
    for change in changes {
        for (name, dim) in [("pq2x6", 4), ("pq1x6", 8)] {
            let quantizer = with_codebooks(device, name, dim, change)?;
            assert_agrees_in_any_batch(&quantizer, &Rows::gaussian([many(device), dim], 2).map(change))?;
        }
    }
    Ok(())
}

fn trained_codewords_are_the_means_of_their_members(device: &Device) -> Result<()> {
    for (offset, scale) in [(0.0, 1.0), (1_000.0, 1.0), (0.0, 1e-6)] {
        let rows = Rows::clustered([sized(device, [100, 1_000, 1_000]), 11], 16, 3)
            .map(|value| offset + scale * value);
        let params = QuantizerParams::new(Codec::pq(3, 4)).iterations(sized(device, [12, 200, 200]));
        let quantizer = Quantizer::train(device, &rows.on(device)?, &params)?;
        let decoded = round_trip(&quantizer, &rows)?;
        for (row, column) in (0..20).flat_map(|row| (0..11).map(move |column| (row, column))) {
            let part = column / 4 * 4..11.min(column / 4 * 4 + 4);
            let members = (0..rows.rows())
                .filter(|&other| decoded.row(other)[part.clone()] == decoded.row(row)[part.clone()]);
            let values: Vec<f64> = members.map(|member| rows.row(member)[column].into()).collect();
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            let slack = 1e-6 * f64::from(offset + scale);
            assert!((mean - f64::from(decoded.row(row)[column])).abs() <= slack, "{mean} in {row}, {column}");
        }
    }
    Ok(())
}

fn training_nears_the_best_quantizer_of_a_normal_variable(device: &Device) -> Result<()> {
    // With 16 levels, the least mean squared error for unit variance is 0.009497 (Max, 1960).
    let rows = Rows::gaussian([sized(device, [4_500, 20_000, 100_000]), 2], 4);
    let params = QuantizerParams::new(Codec::pq(2, 4)).iterations(sized(device, [15, 100, 100]));
    let error = distortion(&Quantizer::train(device, &rows.on(device)?, &params)?, &rows)? / 2.0;
    assert!((0.009..sized(device, [0.018, 0.0105, 0.0105])).contains(&error), "{error}");
    Ok(())
}

fn no_codeword_is_left_empty(device: &Device) -> Result<()> {
    // Nine rows in ten are the same.
    let noise = Rows::gaussian([sized(device, [400, 5_000, 5_000]), 5], 5);
    let rows = Rows::from_fn(
        [noise.rows(), 5],
        |row, column| if row % 10 == 7 { noise.row(row)[column] } else { 0.0 },
    );
    let quantizer = train(device, sized(device, ["pq2x5", "pq2", "pq2"]), &rows.on(device)?)?;
    let (plain, codes) = (reference::of(&quantizer), quantizer.encode(&rows)?.to_vec()?);
    let numbers =
        codes.chunks(quantizer.code_bytes()).flat_map(|code| plain.unpack(code).into_iter().enumerate());
    assert_eq!(numbers.collect::<HashSet<_>>().len(), 2 << plain.shape().1);
    Ok(())
}

fn few_distinct_rows_are_held_exactly(device: &Device) -> Result<()> {
    for (count, distinct) in [(2_000, 1), (600, 7), (16, 16)] {
        let rows = Rows::gaussian([distinct, 6], 6).select((0..count).map(|row| row.min(distinct - 1)));
        assert_eq!(distortion(&train(device, "pq3x4", &rows.on(device)?)?, &rows)?, 0.0);
    }
    Ok(())
}

fn training_depends_on_the_seed_alone(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([sized(device, [150, 20_000, 70_000]), 10], 7).on(device)?;
    let trained = |seed| {
        let params = QuantizerParams::new(Codec::pq(4, 4)).seed(seed).iterations(3);
        Quantizer::train(device, &rows, &params).map(|quantizer| quantizer.parameters().to_vec())
    };
    assert_eq!(trained(1)?, trained(1)?);
    assert_ne!(trained(1)?, trained(2)?);
    Ok(())
}

fn too_few_rows_or_columns_are_an_error(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([260, 8], 8).spoiled(0..5);
    assert_error(train(device, "pq4", &rows.on(device)?), &["256 PQ centroids", "255 finite"]);
    assert_error(train(device, "opq4x4", &rows.select([])), &["16 PQ centroids", "0 finite"]);
    assert_error(train(device, "pq9x4", &rows), &["PQ codes", "is 9", "to 8"]);
    assert_error(
        Quantizer::train(device, &rows, &QuantizerParams::new(Codec::pq(4, 0))),
        &["bits", "4 to 8"],
    );
    Ok(())
}

on_devices!(each_sub_vector_takes_its_nearest_codeword: cpu, simulator, cuda);
on_devices!(training_nears_the_best_quantizer_of_a_normal_variable: cpu, simulator, cuda);
on_every_device!(
    the_nearest_codeword_is_found_at_any_scale_and_among_ties,
    trained_codewords_are_the_means_of_their_members,
    no_codeword_is_left_empty,
    few_distinct_rows_are_held_exactly,
    training_depends_on_the_seed_alone,
    too_few_rows_or_columns_are_an_error,
);
