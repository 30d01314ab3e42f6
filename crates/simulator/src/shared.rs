//! The shared memory of the running block.

use crate::Checked;
use crate::memory::{Memory, Piece, UNWRITTEN, out_of_bounds, refusal};
use crate::races::{Access, Actor, Races};

/// The first address. As on a card, the system has the kilobyte below it.
pub const BASE: u32 = 1024;

pub struct SharedMemory {
    memory: Memory,
    pub races: Races,
}

#[inline(always)]
fn refuse<T>(access: Access, bytes: usize, address: u64, cause: &str) -> Checked<T> {
    Err(refusal(access, bytes, "shared", address, cause))
}

impl SharedMemory {
    pub fn new(bytes: usize) -> Self {
        Self { memory: Memory { values: vec![0; bytes], marks: vec![0; bytes] }, races: Races::new(bytes) }
    }

    pub fn begin_block(&mut self) {
        self.memory.marks.fill(0);
        self.races.sync_threads();
    }

    #[inline(always)]
    fn offset<const BYTES: usize>(&self, access: Access, address: u64) -> Checked<usize> {
        let offset = address.wrapping_sub(BASE.into()) as usize;
        if !self.memory.holds(offset, BYTES) {
            return refuse(access, BYTES, address, &out_of_bounds(&self.memory, offset));
        }
        if !offset.is_multiple_of(BYTES) {
            return refuse(access, BYTES, address, "misaligned");
        }
        Ok(offset)
    }

    /// A load, or the first half of an atomic update.
    #[inline(always)]
    pub fn load<const BYTES: usize>(&mut self, address: u64, access: Access, actor: Actor) -> Checked<u128> {
        let offset = self.offset::<BYTES>(access, address)?;
        if let Err(race) = self.races.record::<BYTES>(offset, access, actor, false) {
            return refuse(access, BYTES, address, &race);
        }
        let piece = self.memory.get::<BYTES>(offset);
        if !piece.is_written::<BYTES>() {
            let cause = format!("{UNWRITTEN}; a store, a barrier or a wait for copies may be missing");
            return refuse(access, BYTES, address, &cause);
        }
        Ok(piece.value)
    }

    /// A store, or the second half of an atomic update.
    #[inline(always)]
    pub fn store<const BYTES: usize>(
        &mut self,
        address: u64,
        access: Access,
        actor: Actor,
        piece: Piece,
    ) -> Checked<()> {
        let offset = self.offset::<BYTES>(access, address)?;
        let old = self.memory.get::<BYTES>(offset);
        let same_value = (old.value ^ piece.value) << (128 - 8 * BYTES) == 0;
        let repeated = same_value && old.is_written::<BYTES>() && piece.is_written::<BYTES>();
        if let Err(race) = self.races.record::<BYTES>(offset, access, actor, repeated) {
            return refuse(access, BYTES, address, &race);
        }
        self.memory.set::<BYTES>(offset, piece);
        Ok(())
    }
}
