//! What a scan is to find, and where that goes.

use std::ops::Range;

use warpnear_core::internal::Buffer;

use crate::{Device, Matrix, Neighbors, NeighborsMut, Result};

/// Each query's nearest rows or, with a radius, any that are within it.
pub struct Goal<'a> {
    /// On the device of the scan.
    pub out: NeighborsMut<'a>,
    pub(crate) radius: Option<Radius>,
}

/// The scan writes as many rows within the distance as there is room for, in any order, and counts them all.
///
/// The ids start as −1 and the counts as zero. The CPU may include rows that are a rounding outside.
#[derive(Clone, Copy)]
pub(crate) struct Radius {
    pub distance: f32,
    /// The address of a `u32` for each query, which the goal borrows.
    pub counts: usize,
}

impl<'a> Goal<'a> {
    /// As many of the nearest rows as `out` has room for.
    pub fn nearest(out: NeighborsMut<'a>) -> Self {
        Self { out, radius: None }
    }

    /// The results and counts of a goal with a radius, as they start.
    pub(crate) fn room_within(
        device: &Device,
        shape @ [queries, room]: [usize; 2],
    ) -> Result<(Neighbors, Buffer<u32>)> {
        let ids = Matrix::from_buffer(Buffer::filled(device, queries * room, 0xff)?, shape);
        Ok((Neighbors { ids, distances: Matrix::zeros(device, shape)? }, Buffer::filled(device, queries, 0)?))
    }

    pub(crate) fn within(distance: f32, out: NeighborsMut<'a>, counts: &'a mut Buffer<u32>) -> Self {
        assert!(counts.device() == out.device() && counts.len() == out.queries());
        Self { out, radius: Some(Radius { distance, counts: counts.as_mut_ptr().expose_provenance() }) }
    }

    /// Whether it has no radius.
    pub fn is_nearest(&self) -> bool {
        self.radius.is_none()
    }

    /// The goal of some of the queries.
    pub fn slice(&mut self, queries: Range<usize>) -> Goal<'_> {
        let skip =
            |radius: Radius| Radius { counts: radius.counts + queries.start * size_of::<u32>(), ..radius };
        Goal { radius: self.radius.map(skip), out: self.out.slice(queries) }
    }

    /// The goal with any radius multiplied by `factor`.
    #[must_use]
    pub fn with_scaled_radius(self, factor: f32) -> Self {
        Self {
            radius: self.radius.map(|radius| Radius { distance: radius.distance * factor, ..radius }),
            ..self
        }
    }

    /// The same goal, for a while.
    pub fn reborrow(&mut self) -> Goal<'_> {
        self.slice(0..self.out.queries())
    }

    /// The counts of a goal in host memory; none without a radius.
    pub(crate) fn host_counts(&mut self) -> &mut [u32] {
        assert!(self.out.device().is_cpu(), "device results are not host memory");
        let Some(Radius { counts, .. }) = self.radius else { return &mut [] };
        // SAFETY: there is a count for each query, borrowed exclusively through `self`.
        unsafe {
            std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(counts), self.out.queries())
        }
    }
}
