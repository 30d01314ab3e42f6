//! k-means for packed bits: each bit of a centre is what most of its rows have.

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

/// Gives each bit of `centre` the value that most `rows` have. A tie leaves it as it is.
fn vote<'a>(centre: &mut [u8], rows: impl ExactSizeIterator<Item = &'a [u8]>, tallies: &mut Vec<u32>) {
    let (voters, dim) = (rows.len(), centre.len());
    tallies.clear();
    tallies.resize(8 * dim, 0);
    for row in rows {
        for (bit, tallies) in tallies.chunks_exact_mut(dim).enumerate() {
            let pairs = tallies.iter_mut().zip(row);
            pairs.for_each(|(tally, byte)| *tally = tally.wrapping_add(u32::from(byte >> bit & 1)));
        }
    }
    for (bit, tallies) in tallies.chunks_exact(dim).enumerate() {
        for (byte, &tally) in
            centre.iter_mut().zip(tallies).filter(|&(_, &tally)| 2 * tally as usize != voters)
        {
            *byte = *byte & !(1 << bit) | u8::from(2 * tally as usize > voters) << bit;
        }
    }
}

#[test]
fn each_bit_follows_the_majority_and_a_tie_changes_nothing() {
    let (mut centre, rows) = ([0b1010_1010, 0xf0], [[0b1111_0000, 1], [0b1100_1100, 1]]);
    vote(&mut centre, rows.iter().map(|row| &row[..]), &mut Vec::new());
    assert_eq!(centre, [0b1110_1000, 1]);
}
