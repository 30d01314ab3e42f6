//! Whether bytes are too coarse for the data, by how many rows pass them only to fail when they are measured.

use super::Frame;

/// Bytes pay while at most one pair in this many does.
const MOST_WASTE: usize = 6;

/// They are given up once this many more have. A few short lists, or one near a query, say nothing.
const LEAST_EVIDENCE: usize = 2048;

/// They are tried again after this many times as many pairs as their waste was worth.
const PATIENCE: usize = 16;

/// One thread's account.
#[derive(Default)]
pub(super) struct Waste {
    /// In pairs.
    debt: usize,
    needs_floats: bool,
}

impl Waste {
    pub fn needs_floats(&self) -> bool {
        self.needs_floats
    }

    /// Notes that `wasted` of so many `pairs` were measured in vain, after a product in this frame.
    pub fn note(&mut self, frame: Frame<'_>, wasted: usize, pairs: usize) {
        if frame.bytes.is_some() {
            self.debt = (self.debt + wasted * MOST_WASTE).saturating_sub(pairs);
            self.needs_floats = self.debt > LEAST_EVIDENCE * MOST_WASTE;
        } else {
            self.debt = self.debt.saturating_sub(pairs.div_ceil(PATIENCE));
            self.needs_floats &= self.debt > 0;
        }
    }
}
