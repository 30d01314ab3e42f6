//! k-means for packed bits.
//!
//! A centre has the commonest bits of its rows, and as many as they have on average. By a plain majority, sparse rows
//! would all get the empty centre.

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, try_collect};
use warpnear_quant::internal::Sample;
use warpnear_search::internal::cpu::Groups;
use warpnear_search::internal::{Scan, Scratch};
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Device, Matrix, Metric, Result, Vectors};

/// The number of the centre that is nearest to each row, on the centres' device. Ties go to the lower one.
pub(crate) fn assign(centres: &Matrix<u8>, rows: Vectors<'_>) -> Result<Buffer<u32>> {
    let found = Scan::new(centres.into(), Metric::Hamming).nearest(Scratch::of(centres.device()), rows, 1)?;
    Buffer::from_vec(centres.device(), try_collect(found.ids.to_vec()?.into_iter().map(|cell| cell as u32))?)
}

/// `count` centres on the device of the `sample`, which has more rows than that.
pub(crate) fn train(sample: Vectors<'_>, count: usize, iterations: usize, seed: u64) -> Result<Matrix<u8>> {
    let (device, dim, mut staging) = (sample.device(), sample.dim(), Staging::default());
    let (rows, first) = (sample.on(&Device::cpu(), &mut staging)?.bytes(), Sample { count, seed });
    let mut centres =
        try_collect((0..count).flat_map(|pick| rows.host_row(first.row(pick, rows.rows()))).copied())?;
    for _ in 0..iterations {
        let homes = assign(&Matrix::from_slice(device, &centres, [count, dim])?, sample)?.to_vec()?;
        let groups = Groups::new(&homes, count)?;
        centres.par_chunks_exact_mut(dim).enumerate().for_each_init(Vec::new, |tallies, (cell, centre)| {
            vote(centre, groups.members(cell).iter().map(|&row| rows.host_row(row as usize)), tallies);
        });
    }
    Matrix::from_vec(device, centres, [count, dim])
}

/// Makes `centre` the commonest bits of the `rows`. Without rows it stays as it is.
fn vote<'a>(centre: &mut [u8], rows: impl ExactSizeIterator<Item = &'a [u8]>, tallies: &mut Vec<u32>) {
    let (voters, dim) = (rows.len(), centre.len());
    if voters == 0 {
        return;
    }
    tallies.clear();
    tallies.resize(8 * dim, 0);
    for row in rows {
        for (bit, tallies) in tallies.chunks_exact_mut(dim).enumerate() {
            let pairs = tallies.iter_mut().zip(row);
            pairs.for_each(|(tally, byte)| *tally = tally.wrapping_add(u32::from(byte >> bit & 1)));
        }
    }
    let ones = (tallies.iter().map(|&tally| tally as usize).sum::<usize>() + voters / 2) / voters;
    let mut ranked =
        Vec::from_iter(tallies.iter().zip(0..).map(|(&tally, place)| u64::from(!tally) << 32 | place));
    if ones < ranked.len() {
        ranked.select_nth_unstable(ones);
    }
    centre.fill(0);
    for place in ranked[..ones].iter().map(|&key| key as u32 as usize) {
        centre[place % dim] |= 1 << (place / dim);
    }
}

#[test]
fn a_centre_has_the_commonest_bits_and_as_many_as_a_row() {
    let centre_of = |rows: &[[u8; 2]]| {
        let mut centre = [0xaa; 2];
        vote(&mut centre, rows.iter().map(|row| &row[..]), &mut Vec::new());
        centre
    };
    assert_eq!(centre_of(&[[0b0111, 1], [0b1011, 1], [0b1110, 1], [0b0011, 3]]), [0b0111, 1]);
    // No bit has a majority here.
    assert_eq!(centre_of(&[[1, 0], [2, 0], [0, 64], [0, 64], [4, 0]]), [0, 64]);
    assert_eq!([centre_of(&[]), centre_of(&[[0xff; 2]])], [[0xaa; 2], [0xff; 2]]);
}
