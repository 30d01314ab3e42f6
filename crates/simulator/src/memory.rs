//! Bytes that each carry marks: the storage of global and shared memory alike.

use std::fmt::Display;

use warpnear_core::internal::try_vec;

use crate::Fault;

/// The byte has a value.
pub const WRITTEN: u8 = 1;
/// The running kernel has written the byte.
pub const STORED: u8 = 2;
/// The running kernel has loaded the byte through the read-only cache.
pub const CACHED: u8 = 4;

pub const UNWRITTEN: &str = "the memory is unwritten";

pub struct Memory {
    pub values: Vec<u8>,
    pub marks: Vec<u8>,
}

/// Up to 16 bytes and their marks, in the low bytes of two integers.
#[derive(Clone, Copy)]
pub struct Piece {
    pub value: u128,
    pub marks: u128,
}

impl Piece {
    pub fn written<const BYTES: usize>(value: u128) -> Self {
        Self { value, marks: each::<BYTES>(WRITTEN) }
    }

    pub fn is_written<const BYTES: usize>(self) -> bool {
        self.marks & each::<BYTES>(WRITTEN) == each::<BYTES>(WRITTEN)
    }

    pub fn has_any(self, mark: u8) -> bool {
        self.marks & each::<16>(mark) != 0
    }

    pub fn marked<const BYTES: usize>(self, mark: u8) -> Self {
        Self { marks: self.marks | each::<BYTES>(mark), ..self }
    }
}

/// `mark` in each of the low `BYTES` bytes.
const fn each<const BYTES: usize>(mark: u8) -> u128 {
    u128::from_le_bytes([mark; 16]) >> (128 - 8 * BYTES)
}

impl Memory {
    /// `None` when the host has no room.
    pub fn unwritten(bytes: usize) -> Option<Self> {
        Some(Self { values: try_vec(bytes).ok()?, marks: try_vec(bytes).ok()? })
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Whether `bytes` from `offset` on are inside. An offset before the start has wrapped round.
    pub fn holds(&self, offset: usize, bytes: usize) -> bool {
        offset <= self.len() && bytes <= self.len() - offset
    }

    #[inline(always)]
    pub fn get<const BYTES: usize>(&self, offset: usize) -> Piece {
        let widen = |from: &[u8]| {
            let mut bytes = [0; 16];
            bytes[..BYTES].copy_from_slice(&from[offset..offset + BYTES]);
            u128::from_le_bytes(bytes)
        };
        Piece { value: widen(&self.values), marks: widen(&self.marks) }
    }

    #[inline(always)]
    pub fn set<const BYTES: usize>(&mut self, offset: usize, piece: Piece) {
        self.values[offset..offset + BYTES].copy_from_slice(&piece.value.to_le_bytes()[..BYTES]);
        self.marks[offset..offset + BYTES].copy_from_slice(&piece.marks.to_le_bytes()[..BYTES]);
    }
}

/// Describes a bad access.
#[cold]
pub fn refusal(action: impl Display, bytes: usize, space: &str, address: u64, cause: &str) -> Fault {
    format!("{action} of {bytes} bytes at {space} address {address:#x}: {cause}").into()
}

/// The cause of an access outside `memory`.
#[cold]
pub fn out_of_bounds(memory: &Memory, offset: usize) -> String {
    format!("out of bounds, at byte {} of {}", offset as isize, memory.len())
}
