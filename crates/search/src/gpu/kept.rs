//! A matrix that stays packed on its card, from one search to the next.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use warpnear_core::internal::try_reserve;
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::search::screen::bounds::Operand;
use warpnear_kernels::search::screen::deal::Deal;
use warpnear_kernels::search::source::Slice;
use warpnear_tensor::internal::finished;

use super::doubt::{self, Doubt};
use super::{Frame, PackedRows, kernel_slice, multiprocessors, prepare_screen_of};
use crate::exact::scan::Scan;
use crate::scratch::Scratch;
use crate::{Device, Error, Result};

/// A change has at most this much packed again.
const SEGMENT_BYTES: usize = 256 << 20;

/// A copy that was outgrown gets room for one more row in this many.
const ROWS_PER_SPARE: usize = 8;

/// The most that bytes are credited for what they have saved, and what they start with: a few searches in vain.
const MOST_CREDIT: f64 = 4.0 * doubt::REDO;

/// The tiles of a segment, whose rows are dealt and packed together.
pub(super) fn segment_tiles(device: &Device, dim: usize) -> usize {
    let most = SEGMENT_BYTES / (TILE_ROWS as usize * PackedRows::row_bytes(dim));
    1 << most.min(16 * multiprocessors(device)).max(1).ilog2()
}

/// The rows in one frame and one buffer, so that a search of them all is a single pass.
pub(super) struct Kept {
    pub frame: Frame,
    pub rows: PackedRows,
}

#[derive(Default)]
struct State {
    kept: Option<Arc<Kept>>,
    segment_rows: usize,
    /// How many rows each segment had when it was packed, or none once one of them is hidden.
    packed: Vec<usize>,
    /// What bytes have saved over halves of late. Below zero, the rows are packed as halves.
    credit: f64,
    was_outgrown: bool,
}

/// A search packs what is missing. The matrix may grow, and its filter may allow fewer rows.
#[derive(Default)]
pub struct CardCopy(Mutex<State>);

impl CardCopy {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn hide(&mut self, row: usize) {
        let state = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let Some(packed) = row.checked_div(state.segment_rows).and_then(|at| state.packed.get_mut(at)) {
            *packed = 0;
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.state().kept.as_ref().map_or(0, |kept| kept.rows.bytes())
    }

    /// All rows of the scan, packed. Without the memory for that, a search packs them in its scratch.
    pub(super) fn get(&self, scratch: Scratch<'_>, scan: Scan<'_>) -> Result<Option<Arc<Kept>>> {
        match self.state().refresh(scratch, scan) {
            Err(Error::OutOfMemory { .. }) => Ok(None),
            kept => kept.map(Some),
        }
    }

    /// Notes what bytes gained in a search that has ended, and gives them up if they keep losing.
    pub(super) fn credit(&self, gain: f64) {
        let mut state = self.state();
        if state.credit >= 0.0 {
            state.credit = (state.credit + gain).min(MOST_CREDIT);
            if state.credit < 0.0 {
                state.kept.take_if(|kept| kept.frame.operand() == Operand::Bytes);
            }
        }
    }
}

impl State {
    fn refresh(&mut self, scratch: Scratch<'_>, scan: Scan<'_>) -> Result<Arc<Kept>> {
        let (device, base) = (scratch.device, scan.base);
        self.was_outgrown |=
            self.kept.take_if(|kept| kept.rows.tiles() * (TILE_ROWS as usize) < base.rows()).is_some();
        let kept = match self.kept.clone() {
            Some(kept) => kept,
            None => self.make_room(scratch, scan)?,
        };
        let segments = base.rows().div_ceil(self.segment_rows);
        try_reserve(&mut self.packed, segments)?;
        self.packed.resize(segments, 0);
        let firsts = (0..base.rows()).step_by(self.segment_rows);
        for (packed, first) in self.packed.iter_mut().zip(firsts) {
            let rows = base.slice_rows(first..base.rows().min(first + self.segment_rows))?;
            if *packed != rows.rows() {
                let (allowed, deal) = (scan.allowed_on(device)?, Deal::of(rows.rows() as u32));
                let source = Slice { allowed, deal, ..kernel_slice(rows, first) };
                // SAFETY: the rows and the filter are borrowed memory of the card. No search reads this segment, as
                // none has had the copy since the change. Other threads' streams will, hence the wait.
                finished(device, unsafe { kept.frame.pack_in_place(source, &kept.rows) })?;
                *packed = rows.rows();
            }
        }
        Ok(kept)
    }

    fn make_room(&mut self, scratch: Scratch<'_>, scan: Scan<'_>) -> Result<Arc<Kept>> {
        let (device, Scan { base, metric, .. }) = (scratch.device, scan);
        let in_bytes = self.credit >= 0.0
            && doubt::may_suit(device, scan)
            && Doubt::among_rows(scratch, scan)?.favours_bytes(doubt::USUAL_QUERIES);
        let frame = finished(device, Frame::new(device, base, metric))?.in_bytes_if(in_bytes);
        prepare_screen_of(device, metric, frame.operand(), &[])?;
        let rows =
            frame.room(base.rows() + if self.was_outgrown { base.rows() / ROWS_PER_SPARE } else { 0 })?;
        self.segment_rows = segment_tiles(device, base.dim()) * TILE_ROWS as usize;
        self.packed.clear();
        if in_bytes {
            self.credit = MOST_CREDIT;
        }
        Ok(self.kept.insert(Arc::new(Kept { frame, rows })).clone())
    }
}
