//! Finding the rows that have certain ids, and moving rows within their lists.

use super::pages::Pages;
use super::read::list_at;
use crate::search::id_set::IdSet;
use crate::search::transfer::Transfer;
use crate::simt::{Global, warp};

/// A bit for each row. The first words say at which word each list's bits start, and the last one's end.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Marks(pub Global<u32>);

impl Marks {
    /// Stands for marks on every row.
    pub const ALL: Self = Self(Global::NULL);

    pub fn has(self, list: u32, offset: u32) -> bool {
        self.0.is_null() || self.0.read(self.0.read(list) + offset / 32) >> (offset % 32) & 1 != 0
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Mark {
    pub pages: Pages,
    pub ids: IdSet,
    /// With the lists' starts written.
    pub marks: Marks,
    pub lists: u32,
    /// The length of `marks`.
    pub words: u32,
}

/// A warp for each word of bits.
pub fn mark(job: &Mark) {
    let (starts, word) = (job.marks.0, job.lists + 1 + warp::index());
    if word >= job.words {
        return;
    }
    let list = list_at(starts, job.lists, word);
    let offset = (word - starts.read(list)) * 32 + warp::lane_id();
    let bits =
        warp::ballot(offset < job.pages.lengths.read(list) && job.ids.allows(job.pages.id(list, offset)));
    if warp::lane_id() == 0 {
        starts.store(word, bits);
    }
}

/// Rows of one list that go from one offset to another.
#[repr(C)]
#[derive(Clone, Copy, Debug, bytemuck::Pod, bytemuck::Zeroable)]
pub struct Move {
    pub list: u32,
    pub from: u32,
    pub to: u32,
    pub rows: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Shift {
    pub from: Pages,
    pub to: Pages,
    pub transfer: Transfer,
    /// No slot is both read and written.
    pub moves: Global<Move>,
    pub count: u32,
    /// A move has at most `1 << row_shift` rows.
    pub row_shift: u32,
}

/// A team for each row that a move may have.
pub fn shift(job: &Shift) {
    let (transfer, team) = (job.transfer, job.transfer.team());
    let (number, row) = (team >> job.row_shift, team as u32 & ((1 << job.row_shift) - 1));
    if number >= job.count.into() {
        return;
    }
    let Move { list, from, to, rows } = job.moves.read(number);
    if row < rows {
        let slot = job.to.slot(list, to + row);
        transfer.copy(job.from.slot(list, from + row).row, slot.row);
        if transfer.lane() == 0 {
            slot.set_id(job.from.id(list, from + row));
        }
    }
}
