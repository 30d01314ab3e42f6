//! The scalar codecs.

use warpnear_quant::{Codec, Quantizer};
use warpnear_tests::{Device, Result, Rows, assert_error, on_every_device, on_real_devices, sized};

use crate::reference::{self, assert_agrees};
use crate::{round_trip, train};

const RANGED: [&str; 5] = ["sq8", "sq8-uniform", "sq6", "sq4", "sq4-uniform"];

fn ranged_codecs_train_and_encode_as_faiss_does(device: &Device) -> Result<()> {
    for dim in [1, 2, 3, 5, 8, 11, 32, 67, 130, 600] {
        let rows = Rows::gaussian([sized(device, [9, 150, 1_500]), dim], dim as u64);
        // Wider than the trained ranges, so that many values are clamped.
        let later = Rows::gaussian([rows.rows(), dim], 0).map(|value| 2.0 * value);
        for name in RANGED {
            let quantizer = train(device, name, &rows.on(device)?)?;
            assert_eq!(
                quantizer.parameters(),
                reference::ranges(&rows, if name.ends_with("uniform") { 1 } else { dim })
            );
            assert_agrees(&quantizer, &rows.followed_by(&later))?;
        }
    }
    Ok(())
}

fn untrained_codecs_encode_as_faiss_does(device: &Device) -> Result<()> {
    for dim in [1, 2, 3, 6, 12, 16, 67] {
        let rows = Rows::gaussian([sized(device, [20, 200, 2_000]), dim], 1)
            .map(|value| (40.0 * value).clamp(-128.0, 127.5));
        for name in ["flat", "f16", "bf16", "sq8-signed", "sq8-direct"] {
            let rows = rows.map(|value| if name == "sq8-direct" { value + 128.0 } else { value });
            assert_agrees(&train(device, name, &rows.select([]))?, &rows)?;
        }
    }
    Ok(())
}

fn halves_round_their_ties_as_faiss_does(device: &Device) -> Result<()> {
    let restored = |name, values: [f32; 3]| {
        let rows = Rows::from_values(values.to_vec(), 3);
        round_trip(&train(device, name, &rows)?, &rows).map(|rows| rows.values().to_vec())
    };
    assert_eq!(restored("f16", [2049.0, -2051.0, 65_519.0])?, [2048.0, -2052.0, 65_504.0]);
    assert_eq!(restored("bf16", [257.0, -257.0, f32::MAX])?, [258.0, -258.0, f32::from_bits(0x7f7f_0000)]);
    Ok(())
}

fn a_constant_column_decodes_to_the_constant(device: &Device) -> Result<()> {
    let rows = Rows::from_fn([40, 3], |row, column| [0.3, row as f32, -1e5][column]);
    let later = Rows::from_values(vec![9.0, 0.0, -2e5], 3);
    for name in ["sq8", "sq6", "sq4"] {
        let decoded = round_trip(&train(device, name, &rows.on(device)?)?, &rows.followed_by(&later))?;
        assert!(decoded.values().chunks(3).all(|row| row[0] == 0.3 && row[2] == -1e5), "{name}");
    }
    Ok(())
}

fn values_outside_the_range_are_clamped(device: &Device) -> Result<()> {
    let rows = Rows::from_fn([2, 4], |row, _| row as f32);
    let outside = Rows::from_values(vec![-0.001, 1.001, f32::MIN, f32::MAX], 4);
    for name in RANGED {
        let quantizer = train(device, name, &rows)?;
        let plain = reference::of(&quantizer);
        let top = (1 << plain.shape().1) - 1;
        assert_eq!(plain.unpack(&quantizer.encode(&outside)?.to_vec()?), [0, top, 0, top], "{name}");
    }
    Ok(())
}

fn what_a_codec_cannot_hold_is_refused(device: &Device) -> Result<()> {
    let cases = [
        (Codec::F16, [-65_519.0, 65_519.0], [-65_520.0, 1e5]),
        (Codec::Sq8Direct, [0.0, 256f32.next_down()], [-0.5, 256.0]),
        (Codec::Sq8Signed, [-128.0, 128f32.next_down()], [-128.5, 128.0]),
    ];
    for (codec, held, refused) in cases {
        let quantizer = Quantizer::from_parameters(device, codec, 2, &[], None)?;
        let decoded = round_trip(&quantizer, &Rows::from_values(held.to_vec(), 2))?;
        assert!(decoded.values().iter().zip(held).all(|(a, b)| (a - b).abs() <= 0.01 * b.abs()), "{codec}");
        for value in refused {
            let rows =
                Rows::from_fn([300, 2], |row, column| if row >= 290 && column == 1 { value } else { 1.0 });
            assert_error(
                quantizer.encode(&rows),
                &[&format!("row 290 has {value} in column 1"), &codec.to_string()],
            );
        }
    }
    Ok(())
}

fn the_error_is_half_a_level_at_any_scale(device: &Device) -> Result<()> {
    for (offset, scale) in [(0.0, 1e5), (0.0, 1e-6), (1_000.0, 1.0)] {
        let rows = Rows::gaussian([100, 6], 2).map(|value| offset + scale * value.clamp(-1.0, 1.0));
        let decoded = round_trip(&train(device, "sq8", &rows.on(device)?)?, &rows)?;
        let worst =
            rows.values().iter().zip(decoded.values()).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
        assert!(worst <= 1.03 * scale / 255.0, "{worst} at {offset} ± {scale}");
    }
    let extreme = Rows::from_values(vec![-3e38, 3e38], 1);
    assert_error(train(device, "sq8", &extreme), &["too wide", "bf16"]);
    Ok(())
}

fn the_longest_vectors_work(device: &Device) -> Result<()> {
    let rows = Rows::gaussian([3, 65_536], 3);
    assert_agrees(&train(device, "sq6", &rows.on(device)?)?, &rows)
}

on_every_device!(
    ranged_codecs_train_and_encode_as_faiss_does,
    untrained_codecs_encode_as_faiss_does,
    halves_round_their_ties_as_faiss_does,
    a_constant_column_decodes_to_the_constant,
    values_outside_the_range_are_clamped,
    what_a_codec_cannot_hold_is_refused,
    the_error_is_half_a_level_at_any_scale,
);
on_real_devices!(the_longest_vectors_work);
