//! Numbers that are wider than `f32`.

use super::*;

fn doubles(values: &[f64], dim: usize) -> Vec<u8> {
    npy("<f8", false, &format!("({}, {dim})", values.len() / dim), &little_endian(values))
}

/// Evenly distributed from 0 to 1.
fn uniform(count: usize) -> Vec<f64> {
    let mut state = 1u64;
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 11) as f64 / (1u64 << 53) as f64
    };
    (0..count).map(next).collect()
}

#[test]
fn rows_whose_differences_would_be_lost_are_refused() {
    let seconds = Vec::from_iter((0..20).map(|second| 1.7e9 + f64::from(second)));
    let nanoseconds = Vec::from_iter((0..20).map(|tick| 1_700_000_000_000_000_000i64 + tick));
    let pairs = Vec::from_iter(uniform(500).iter().flat_map(|part| [0.0, 1.0].map(|late| part * 1e8 + late)));
    let files = [
        ("a.npy", doubles(&seconds, 1)),
        ("a.npy", doubles(&seconds[..2], 1)),
        ("a.npy", doubles(&[uniform(5_000), seconds.clone()].concat(), 1)),
        ("a.npy", doubles(&pairs, 1)),
        ("a.npy", doubles(&Vec::from_iter(uniform(8_000).iter().map(|part| 1e7 + 4.0 * part)), 8)),
        ("a.npy", doubles(&[1e-60, 2e-60, 4e-60], 1)),
        ("a.npy", npy("<i8", false, "(20, 1)", &little_endian(&nanoseconds))),
        ("a.dbin", bin(&Vec::from_iter(seconds.iter().map(|&second| vec![second, 0.5])))),
        ("a.csv", String::from_iter(seconds.iter().map(|second| format!("{second}.5,0.5\n"))).into()),
        ("a.csv", String::from_iter(nanoseconds.iter().map(|tick| format!("{tick}\n"))).into()),
    ];
    for (name, content) in files {
        assert_refused(name, &content, &["float32", "apart", "subtract", "--round"]);
        assert!(open(name, &content, &ReadParams::new().round(true)).is_ok());
    }
}

#[test]
fn a_minority_whose_differences_would_be_lost_is_refused() {
    let steps = |count, step| Vec::from_iter((0..count).map(|index| 1.7e9 + f64::from(index) * step));
    let spread = |end: f64| Vec::from_iter(uniform(5_000).iter().map(|part| part * end));
    let bursts = Vec::from_iter(spread(2e9)[..40].iter().flat_map(|start| [start + 1.0, start + 2.0]));
    let cases = [
        (spread(100.0), steps(200, 50.0)),
        (spread(100.0), Vec::from_iter(uniform(20).iter().map(|part| 1.7e9 + 2e3 * part))),
        (spread(100.0), steps(2, 1.0)),
        (spread(2e9), steps(200, 50.0)),
        (spread(2e9), bursts),
    ];
    for (most, few) in cases {
        assert!(open("a.npy", doubles(&most, 1), &ReadParams::new()).is_ok());
        assert_refused("a.npy", doubles(&[most, few].concat(), 1), &["float32", "apart"]);
    }
}

#[test]
fn ordinary_doubles_are_rounded() {
    let scaled =
        |count, offset, scale| Vec::from_iter(uniform(count).iter().map(|part| offset + scale * part));
    let noisy_copies =
        uniform(200).into_iter().flat_map(|part| (0..12).map(move |ulps| part + f64::from(ulps) * 1e-16));
    let cases = [
        (uniform(100_000), 1),
        (uniform(32_000), 16),
        (scaled(8_000, 999.0, 2.0), 2),
        (scaled(32_000, 1e5, 3.0), 32),
        (scaled(8_000, 1e-6, 1e-6), 4),
        (uniform(400).repeat(50), 2),
        (noisy_copies.collect(), 1),
        (vec![1.7e9 + 0.5; 100], 2),
        (vec![1.7e9 + 0.5, 0.1], 2),
        ([uniform(50), vec![f64::INFINITY; 50]].concat(), 1),
    ];
    for (values, dim) in cases {
        let expected = Vec::from_iter(values.iter().map(|&value| value as f32));
        assert_eq!(read("a.npy", doubles(&values, dim)).concat(), expected);
    }
}
