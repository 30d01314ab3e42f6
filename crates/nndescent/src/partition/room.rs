//! When a graph is built in parts, and how large those are. Only the request decides, never the memory that is free, so
//! that results repeat.

use warpnear_kernels::nndescent::rules::{INBOX, MEMBERS};
use warpnear_tensor::{Device, Vectors};

use crate::lists::{bloom_words, list_length};

/// One piece is quicker, so up to this many rows get the memory for it. That is ten million, give or take.
pub const MOST_WHOLE_ROWS: usize = 10_100_000;

/// A smaller scratch budget than the default lowers that limit, to a row for this many of its bytes.
const BUDGET_PER_ROW: usize = 106;

/// Nor does one piece of long rows take more than this many budgets.
const MOST_BUDGETS: usize = 64;

/// A part has room for this many rows for each neighbour, and for this many in all, whatever memory that takes.
const ROWS_PER_NEIGHBOR: usize = 16;
const LEAST_ROWS: usize = 128;

/// A row's places in the layout, its terms, its cell and the size of its set.
const BOOKKEEPING_BYTES: usize = 24;

/// The memory that a search for the `k` nearest of these rows may take on a device.
#[derive(Clone, Copy)]
#[allow(missing_docs)] // as just said
pub struct Room<'a> {
    pub device: &'a Device,
    pub rows: Vectors<'a>,
    pub k: usize,
}

impl Room<'_> {
    /// Whether all rows are searched in one piece.
    pub fn holds_all(self) -> bool {
        let (count, budget) = (self.rows.rows(), self.device.scratch_budget());
        // A compact copy seldom takes more than halves.
        let bytes = count.saturating_mul(self.row_bytes(2));
        count <= self.least_rows()
            || count <= MOST_WHOLE_ROWS.min(budget / BUDGET_PER_ROW) && bytes / MOST_BUDGETS <= budget
    }

    /// The most rows of a part, if it may take `spare` bytes besides the scratch budget.
    pub fn capacity(self, spare: usize) -> usize {
        // A descent needs the most when it has no use for scratch memory, so it may take half of that too.
        let bytes = spare.saturating_add(self.device.scratch_budget() / 2);
        (bytes / self.row_bytes(4)).max(self.least_rows())
    }

    fn least_rows(self) -> usize {
        LEAST_ROWS.max(ROWS_PER_NEIGHBOR.saturating_mul(self.k))
    }

    /// What a descent takes for a row, with a copy of it and a compact one that has at most `value_bytes` for a value.
    fn row_bytes(self, value_bytes: usize) -> usize {
        let (kept, own) = (list_length(self.k, self.k + self.k / 4 + 2), self.rows.bytes().columns());
        let compact = (self.rows.dim() * value_bytes).next_multiple_of(32);
        let lists = 8 * (kept + INBOX as usize) + 4 * (bloom_words(kept) + MEMBERS as usize);
        own + compact + lists + BOOKKEEPING_BYTES
    }
}
