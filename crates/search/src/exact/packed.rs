//! Rows as a batch search multiplies them, kept from one call to the next.

use std::sync::OnceLock;

use warpnear_core::Result;
use warpnear_core::internal::try_reserve;

use crate::cpu::{RowPanel, panel_rows};
use crate::gpu::Segment;

/// A search packs each part when it first needs it, and a change forgets the parts that it touches.
#[derive(Default)]
pub struct PackedCopy {
    dim: usize,
    rows: usize,
    /// The CPU's parts share a centre.
    pub(crate) centre: OnceLock<Vec<f32>>,
    pub(crate) panels: Vec<OnceLock<RowPanel>>,
    pub(crate) segments: Vec<OnceLock<Segment>>,
}

impl PackedCopy {
    /// Readies it for `rows` rows, of which the first are those that it had.
    pub fn grow(&mut self, rows: usize, dim: usize) -> Result<()> {
        if rows.leading_zeros() < self.rows.leading_zeros() {
            // The centre of half of the rows may not suit all.
            *self = Self::default();
        }
        if rows > self.rows {
            regrow(&mut self.panels, self.rows, rows, panel_rows(dim))?;
            regrow(&mut self.segments, self.rows, rows, Segment::rows(dim))?;
            (self.rows, self.dim) = (rows, dim);
        }
        Ok(())
    }

    /// Notes that the filter of its searches no longer allows this row. A card packs only allowed ones.
    pub fn hide(&mut self, row: usize) {
        self.segments[row / Segment::rows(self.dim)].take();
    }

    /// The memory of the parts that are packed now.
    pub fn bytes(&self) -> usize {
        let panels = self.panels.iter().filter_map(OnceLock::get).map(RowPanel::bytes);
        panels.chain(self.segments.iter().filter_map(OnceLock::get).map(Segment::bytes)).sum()
    }
}

fn regrow<T>(parts: &mut Vec<OnceLock<T>>, before: usize, rows: usize, part_rows: usize) -> Result<()> {
    try_reserve(parts, rows.div_ceil(part_rows).saturating_sub(parts.len()))?;
    parts.truncate(before / part_rows);
    parts.resize_with(rows.div_ceil(part_rows), OnceLock::new);
    Ok(())
}
