//! Each set that the processor has, against sums that are worked out here.

use super::*;

/// Bytes that look random, and then as many that are all at one end of their range.
fn samples(count: usize, seed: u64, end: u8) -> [Vec<u8>; 2] {
    let hashed = (0..count as u64)
        .map(|at| ((at + (seed << 20)).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8);
    [hashed.collect(), vec![end; count]]
}

#[test]
fn sums_over_bytes_are_exact() {
    for count in [0, 16, 32, 48, 384, 784, 65_536] {
        for (query, row) in samples(count, 1, 127).iter().zip(&samples(count, 2, 128)) {
            let query = Vec::from_iter(query.iter().map(|&byte| i16::from(byte as i8)));
            let row: &[i8] = bytemuck::cast_slice(row);
            let sum = |term: fn(i64, i64) -> i64| -> i64 {
                query.iter().zip(row).map(|(&q, &x)| term(q.into(), x.into())).sum()
            };
            for isa in Isa::all() {
                assert_eq!(i64::from(isa.squared_gaps(&query, row)), sum(|q, x| (q - x).pow(2)), "{isa:?}");
                assert_eq!(
                    isa.products(&query, row).map(i64::from),
                    [sum(|q, x| q * x), sum(|_, x| x * x)],
                    "{isa:?}"
                );
            }
        }
    }
}

#[test]
fn each_row_gets_the_sum_of_its_entries() {
    for count in [1, 3, 64] {
        let codes = &samples(BLOCK_ROWS * 4 * count, 3, 0)[0];
        let mut slices = vec![bytemuck::Zeroable::zeroed(); count];
        for (at, &bytes) in codes.as_chunks().0.iter().enumerate() {
            Slice::put(&mut slices[at % count], at / count, bytes);
        }
        for mut entries in samples(count * size_of::<SliceTables>(), 4, LARGEST_ENTRY) {
            entries.iter_mut().for_each(|entry| *entry &= LARGEST_ENTRY);
            let tables: Vec<SliceTables> = bytemuck::pod_collect_to_vec(&entries);
            let expected = codes.chunks(4 * count).map(|code| {
                let each = code.iter().enumerate().map(|(at, &byte)| {
                    let SliceTables { low, high } = &tables[at / 4];
                    u16::from(low[at % 4][usize::from(byte % 16)] + high[at % 4][usize::from(byte / 16)])
                });
                each.sum::<u16>()
            });
            for isa in Isa::all() {
                assert!(isa.look_up(&tables, &slices).into_iter().eq(expected.clone()), "{isa:?}");
            }
        }
    }
}

#[test]
fn only_lesser_values_are_below() {
    for isa in Isa::all() {
        for lane in 0..BLOCK_ROWS {
            let mut values = std::array::from_fn(|at| [1.0, f32::NAN, f32::INFINITY][at % 3]);
            values[lane] = 0.5;
            assert_eq!(isa.below(&values, 1.0), 1 << lane, "{isa:?}");
        }
    }
}

#[test]
fn signs_and_their_sums_are_those_of_the_plain_loop() {
    let values =
        |seed| Vec::from_iter(samples(2048, seed, 0)[0].iter().map(|&byte| i16::from(byte as i8 / 8) * 512));
    let (from, to) = (values(5), values(6));
    let outcome = |isa: Isa| {
        let mut bits = [0; 64];
        (isa.signs(&from, &to, &mut bits), bits)
    };
    let (sums, bits) = outcome(Isa(Set::Plain));
    assert_eq!(sums[0], from.iter().zip(&to).map(|(from, to)| i32::from(to - from).abs()).sum());
    assert!((0..2048).all(|at| (bits[at / 32] >> (at % 32) & 1 == 1) == (to[at] >= from[at])));
    Isa::all().into_iter().for_each(|isa| assert_eq!(outcome(isa), (sums, bits), "{isa:?}"));
}

#[test]
fn codes_of_any_length_are_transposed() {
    for (stride, rows) in [(3, 16), (16, 16), (56, 17), (200, 5)] {
        let codes = &samples(stride * rows, 7, 0)[0];
        for isa in Isa::all() {
            let mut words = vec![[Words::default(); 4]; stride.div_ceil(16)];
            isa.transpose(codes, stride, &mut Vec::new(), &mut words);
            for (row, code) in codes.chunks(stride).take(LANES).enumerate() {
                let own = words.as_flattened().iter().flat_map(|words| words.0[row].to_ne_bytes());
                assert!(own.take(stride).eq(code.iter().copied()), "{isa:?}");
            }
        }
    }
}

#[test]
fn slices_and_moments_are_those_of_the_plain_loops() {
    for count in [2, 7, 16_384] {
        for bytes in samples(count * size_of::<Words>(), 8, 127) {
            let words: Vec<Words> =
                bytemuck::pod_collect_to_vec(&Vec::from_iter(bytes.iter().map(|byte| byte | 1)));
            let outcome = |isa: Isa| (isa.slice([words[0], words[1]]).0, isa.moments(&words));
            Isa::all()
                .into_iter()
                .for_each(|isa| assert_eq!(outcome(isa), outcome(Isa(Set::Plain)), "{isa:?}"));
        }
    }
}

#[test]
fn a_transform_follows_hadamards_matrix_and_rounds_alike_everywhere() {
    for count in [1, 2, 16, 32, 64, 512] {
        let values = Vec::from_iter(samples(count, 9, 0)[0].iter().map(|&byte| f32::from(byte as i8)));
        let transformed = |isa: Isa, scale| {
            let mut values = values.clone();
            isa.hadamard(&mut values, scale);
            values
        };
        let entry = |row: usize, column: usize| {
            if (row & column).count_ones().is_multiple_of(2) { 0.5 } else { -0.5 }
        };
        let product =
            (0..count).map(|row| (0..count).map(|column| entry(row, column) * values[column]).sum::<f32>());
        assert!(product.eq(transformed(Isa(Set::Plain), 0.5)));
        for isa in Isa::all() {
            assert_eq!(transformed(isa, 0.3), transformed(Isa(Set::Plain), 0.3), "{isa:?}");
        }
    }
}
