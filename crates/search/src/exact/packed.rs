//! Rows as a batch search multiplies them, kept from one call to the next.

use std::sync::OnceLock;

use warpnear_core::Result;
use warpnear_core::internal::try_reserve;

use crate::cpu::{RowPanel, panel_rows};
use crate::gpu::CardCopy;

/// A search packs each part when it first needs it, and a change forgets the parts that it touches.
#[derive(Default)]
pub struct PackedCopy {
    rows: usize,
    /// The CPU's parts share a centre.
    pub(crate) centre: OnceLock<Vec<f32>>,
    pub(crate) panels: Vec<OnceLock<RowPanel>>,
    pub(crate) on_card: CardCopy,
}

impl PackedCopy {
    /// One for these rows.
    pub fn of(rows: crate::Vectors<'_>) -> Result<Self> {
        let mut packed = Self::default();
        packed.grow(rows.rows(), rows.dim()).map(|()| packed)
    }

    /// Forgets what a CPU has packed, which was for another metric.
    pub fn forget(&mut self) {
        self.centre.take();
        self.panels.fill_with(OnceLock::new);
    }

    /// Readies it for `rows` rows, of which the first are those that it had.
    pub fn grow(&mut self, rows: usize, dim: usize) -> Result<()> {
        if rows.leading_zeros() < self.rows.leading_zeros() {
            // The centre of half of the rows may not suit all.
            *self = Self::default();
        }
        if rows > self.rows {
            let (panels, held) = (rows.div_ceil(panel_rows(dim)), self.panels.len());
            try_reserve(&mut self.panels, panels.saturating_sub(held))?;
            self.panels.truncate(self.rows / panel_rows(dim));
            self.panels.resize_with(panels, OnceLock::new);
            self.rows = rows;
        }
        Ok(())
    }

    /// Notes that the filter of its searches no longer allows this row. A card packs only allowed ones.
    pub fn hide(&mut self, row: usize) {
        self.on_card.hide(row);
    }

    /// The memory of the parts that are packed now.
    pub fn bytes(&self) -> usize {
        self.panels.iter().filter_map(OnceLock::get).map(RowPanel::bytes).sum::<usize>()
            + self.on_card.bytes()
    }
}
