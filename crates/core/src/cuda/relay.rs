//! Large transfers of host memory. The driver would pass them through pinned memory on one thread, at a
//! fraction of the bus's speed. Here all cores fill or empty one pinned half while the card copies the other.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use super::Card;
use super::api::MEMHOSTALLOC_PORTABLE;
use super::driver::{Handle, call};
use crate::Result;

const HALF_BYTES: usize = 8 << 20;

/// Below this, waking other threads costs more than they save.
const LEAST_BYTES: usize = 2 << 20;

/// What a thread copies at once.
const SHARE_BYTES: usize = 128 << 10;

/// Freeing pinned memory would stall every stream, so it is kept.
static SPARE_BLOCKS: Mutex<Vec<Handle<*mut u8>>> = Mutex::new(Vec::new());

/// Pinned memory for one transfer. The card's context must be current while it lives.
pub struct Relay<'a> {
    card: &'a Card,
    block: *mut u8,
    piece_bytes: usize,
}

fn copy(from: &[u8], to: &mut [u8]) {
    to.par_chunks_mut(SHARE_BYTES)
        .zip(from.par_chunks(SHARE_BYTES))
        .for_each(|(to, from)| to.copy_from_slice(from));
}

impl<'a> Relay<'a> {
    /// `None` if the transfer is small, or no memory can be pinned.
    pub fn new(card: &'a Card, bytes: usize) -> Option<Self> {
        if bytes < LEAST_BYTES {
            return None;
        }
        let spare = SPARE_BLOCKS.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut block: *mut c_void = spare.map_or(null_mut(), |block| block.0.cast());
        if block.is_null() {
            call!("pin memory", cuMemHostAlloc(&mut block, 2 * HALF_BYTES, MEMHOSTALLOC_PORTABLE)).ok()?;
        }
        Some(Self {
            card,
            block: block.cast(),
            piece_bytes: (bytes / 4).next_multiple_of(SHARE_BYTES).min(HALF_BYTES),
        })
    }

    fn half(&self, piece: usize) -> *mut u8 {
        self.block.wrapping_add(piece % 2 * HALF_BYTES)
    }

    /// # Safety
    ///
    /// `to` must be memory of the card, as long as `from`.
    pub unsafe fn upload(&self, from: &[u8], to: u64) -> Result<()> {
        for (piece, from) in from.chunks(self.piece_bytes).enumerate() {
            let (half, to) = (self.half(piece), to + (piece * self.piece_bytes) as u64);
            // SAFETY: a piece fits a half, and the last wait ended the copy out of this one.
            copy(from, unsafe { std::slice::from_raw_parts_mut(half, from.len()) });
            self.card.wait()?;
            call!(
                "copy from the host",
                cuMemcpyHtoDAsync_v2(to, half.cast(), from.len(), self.card.stream())
            )?;
        }
        self.card.wait()
    }

    /// # Safety
    ///
    /// `from` must be memory of the card, as long as `to`.
    pub unsafe fn download(&self, from: u64, to: &mut [u8]) -> Result<()> {
        let total = to.len();
        let fetch = |piece: usize| {
            let (half, skipped) = (self.half(piece).cast(), piece * self.piece_bytes);
            let (from, bytes) = (from + skipped as u64, total.saturating_sub(skipped).min(self.piece_bytes));
            if bytes == 0 {
                Ok(())
            } else {
                call!("copy to the host", cuMemcpyDtoHAsync_v2(half, from, bytes, self.card.stream()))
            }
        };
        fetch(0)?;
        for (piece, to) in to.chunks_mut(self.piece_bytes).enumerate() {
            self.card.wait()?;
            fetch(piece + 1)?;
            // SAFETY: the wait ended the copy into this half, and the next goes to the other.
            copy(unsafe { std::slice::from_raw_parts(self.half(piece), to.len()) }, to);
        }
        Ok(())
    }
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        SPARE_BLOCKS.lock().unwrap_or_else(PoisonError::into_inner).push(Handle(self.block));
    }
}
