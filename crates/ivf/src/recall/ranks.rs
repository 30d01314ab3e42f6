//! The ranks of neighbours, which are found on the device so that little has to come to the host.

use std::ops::Range;

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::ivf::RANK;
use warpnear_kernels::ivf::ranks::{PADDING, Rank, rank_of};
use warpnear_tensor::{Matrix, Result};

/// What an order is of, for items that are places.
#[derive(Clone, Copy)]
pub(super) enum Of {
    Items = 0,
    Lists = 32,
}

/// The rank of each of a query's `items` in its `order`, or what stands for one. All are on one device.
pub(super) fn ranks_in(
    order: &Matrix<i64>,
    of: Of,
    items: &Matrix<i64>,
    own: &Buffer<i64>,
) -> Result<Vec<u32>> {
    let (device, length, count) = (order.device(), order.columns() as u32, items.columns());
    assert!([items.rows(), own.len()] == [order.rows(); 2] && [items.device(), own.device()] == [device; 2]);
    let mut ranks = Buffer::<u32>::unwritten(device, items.rows() * count)?;
    if device.is_cpu() {
        ranks.host_mut().par_chunks_mut(count).enumerate().with_min_len(16).for_each(|(query, ranks)| {
            let (order, own) = (order.view().host_row(query), own.host()[query]);
            let find = |wanted| order.iter().position(|&other| other == wanted).map(|rank| rank as u32);
            for (rank, &item) in ranks.iter_mut().zip(items.view().host_row(query)) {
                *rank = rank_of(item, own, of as u32, find);
            }
        });
    } else {
        let job = Rank {
            order: order.view().global(),
            items: items.view().global(),
            own: own.global(),
            ranks: ranks.global(),
            queries: items.rows() as u32,
            length,
            count: count as u32,
            shift: of as u32,
        };
        // SAFETY: each matrix has a row for each query, and `ranks` has room for every item.
        unsafe { device.launch(&RANK, Launch::covering(32 * ranks.len()), &job)? };
    }
    ranks.to_vec()
}

/// Some ranks for each query, its nearest neighbour's first.
#[derive(Default)]
pub(super) struct Ranks {
    values: Vec<u32>,
    ends: Vec<usize>,
}

impl Ranks {
    /// Adds a query with the first `most` of these, but for padding and those that are `left_out`.
    pub fn push(&mut self, ranks: &[u32], left_out: Range<usize>, most: usize) {
        let (start, ranks) = (self.values.len(), &ranks[..ranks.partition_point(|&rank| rank != PADDING)]);
        self.values.extend_from_slice(&ranks[..left_out.start.min(ranks.len())]);
        self.values.extend_from_slice(&ranks[left_out.end.min(ranks.len())..]);
        self.values.truncate(start + most);
        self.ends.push(self.values.len());
    }

    /// Those of the query that was added last.
    pub fn latest(&mut self) -> &mut [u32] {
        &mut self.values[self.ends.iter().rev().nth(1).copied().unwrap_or(0)..]
    }

    /// Up to `k` of each query.
    pub fn first(&self, k: usize) -> impl Iterator<Item = &[u32]> + Clone {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(move |(start, &end)| &self.values[start..end.min(start + k)])
    }

    /// The share of those that are in the second half of this many ranks, or past it.
    pub fn late_share(&self, k: usize, of: usize) -> f64 {
        let late = |ranks: &[u32]| ranks.iter().filter(|&&rank| rank as usize >= of / 2).count();
        self.first(k).map(late).sum::<usize>() as f64
            / self.first(k).map(<[_]>::len).sum::<usize>().max(1) as f64
    }
}
