//! Device memory. Each allocation has a window of addresses to itself, which is never used again, so an
//! address leads straight to its allocation and a stray one hits no other.

use std::ops::Range;

use crate::Checked;
use crate::memory::{CACHED, Memory, Piece, STORED, UNWRITTEN, WRITTEN, out_of_bounds, refusal};

const WINDOW_BITS: u32 = 38;
/// Where an allocation starts in its window: far from both ends, and aligned no better than promised.
const START: u64 = (1 << (WINDOW_BITS - 1)) + 256;
const LARGEST_ALLOCATION: usize = 1 << (WINDOW_BITS - 2);

struct Allocation {
    memory: Memory,
    /// Covers the bytes that have the running kernel's marks.
    marked: Option<Range<usize>>,
}

pub struct GlobalMemory {
    /// By window. The first holds the null address, and stays empty.
    allocations: Vec<Option<Box<Allocation>>>,
    marked_windows: Vec<usize>,
    pub room: usize,
}

fn window(address: u64) -> usize {
    (address >> WINDOW_BITS) as usize
}

fn offset(address: u64) -> usize {
    (address % (1 << WINDOW_BITS)).wrapping_sub(START) as usize
}

#[inline(always)]
fn refuse<T>(action: &str, bytes: usize, address: u64, cause: &str) -> Checked<T> {
    Err(refusal(action, bytes, "global", address, cause))
}

impl GlobalMemory {
    pub fn new(limit: usize) -> Self {
        Self { allocations: vec![None], marked_windows: Vec::new(), room: limit }
    }

    pub fn allocate(&mut self, bytes: usize) -> Option<u64> {
        if bytes > self.room.min(LARGEST_ALLOCATION) {
            return None;
        }
        let address = (self.allocations.len() as u64).checked_mul(1 << WINDOW_BITS)? + START;
        self.allocations.push(Some(Box::new(Allocation { memory: Memory::unwritten(bytes)?, marked: None })));
        self.room -= bytes;
        Some(address)
    }

    pub fn free(&mut self, address: u64) {
        let slot = self.allocations.get_mut(window(address)).filter(|_| offset(address) == 0);
        let freed =
            slot.and_then(Option::take).unwrap_or_else(|| panic!("{address:#x} is not an allocation"));
        self.room += freed.memory.len();
    }

    /// The memory that holds a whole range.
    #[inline(always)]
    fn find(&mut self, action: &str, address: u64, bytes: usize) -> Checked<&mut Memory> {
        match self.allocations.get_mut(window(address)) {
            Some(Some(found)) => match found.memory.holds(offset(address), bytes) {
                true => Ok(&mut found.memory),
                false => refuse(action, bytes, address, &out_of_bounds(&found.memory, offset(address))),
            },
            Some(None) if window(address) > 0 => refuse(action, bytes, address, "the memory has been freed"),
            _ => refuse(action, bytes, address, "out of bounds, far from any allocation"),
        }
    }

    /// A range that the host is about to write.
    pub fn overwrite(&mut self, address: u64, bytes: usize) -> Checked<&mut [u8]> {
        let memory = self.find("write", address, bytes)?;
        memory.marks[offset(address)..][..bytes].fill(WRITTEN);
        Ok(&mut memory.values[offset(address)..][..bytes])
    }

    pub fn download(&mut self, address: u64, to: &mut [u8]) -> Checked<()> {
        let memory = self.find("read", address, to.len())?;
        let range = offset(address)..offset(address) + to.len();
        if let Some(first) = memory.marks[range.clone()].iter().position(|mark| mark & WRITTEN == 0) {
            return refuse("read", to.len(), address, &format!("{UNWRITTEN} at byte {first}"));
        }
        to.copy_from_slice(&memory.values[range]);
        Ok(())
    }

    pub fn copy(&mut self, from: u64, to: u64, bytes: usize) -> Checked<()> {
        if from.abs_diff(to) < bytes as u64 {
            return refuse("write", bytes, to, "it overlaps its source");
        }
        let source = self.find("read", from, bytes)?;
        let [values, marks] =
            [&source.values, &source.marks].map(|all| all[offset(from)..][..bytes].to_vec());
        let target = self.find("write", to, bytes)?;
        target.values[offset(to)..][..bytes].copy_from_slice(&values);
        target.marks[offset(to)..][..bytes].copy_from_slice(&marks);
        Ok(())
    }

    /// What a kernel's access finds, written or not.
    #[inline(always)]
    pub fn peek<const BYTES: usize>(&mut self, action: &str, address: u64) -> Checked<Piece> {
        if !address.is_multiple_of(BYTES as u64) {
            return refuse(action, BYTES, address, "misaligned");
        }
        Ok(self.find(action, address, BYTES)?.get::<BYTES>(offset(address)))
    }

    #[inline(always)]
    pub fn load<const BYTES: usize>(&mut self, address: u64, read_only: bool) -> Checked<u128> {
        let piece = self.peek::<BYTES>("load", address)?;
        if !piece.is_written::<BYTES>() {
            return refuse("load", BYTES, address, UNWRITTEN);
        }
        let cached = piece.marked::<BYTES>(CACHED);
        if read_only && cached.marks != piece.marks {
            if piece.has_any(STORED) {
                return refuse("read-only load", BYTES, address, "this launch has written the memory");
            }
            self.mark::<BYTES>(address, cached);
        }
        Ok(piece.value)
    }

    #[inline(always)]
    pub fn store<const BYTES: usize>(&mut self, address: u64, value: u128) -> Checked<()> {
        if self.peek::<BYTES>("store", address)?.has_any(CACHED) {
            return refuse("store", BYTES, address, "this launch has loaded the memory as read-only");
        }
        self.mark::<BYTES>(address, Piece::written::<BYTES>(value).marked::<BYTES>(STORED));
        Ok(())
    }

    /// Sets a checked piece, whose marks [`end_launch`](Self::end_launch) must visit.
    #[inline(always)]
    fn mark<const BYTES: usize>(&mut self, address: u64, piece: Piece) {
        let allocation = self.allocations[window(address)].as_mut().expect("the address has been checked");
        let (start, end) = (offset(address), offset(address) + BYTES);
        allocation.memory.set::<BYTES>(start, piece);
        let marked = allocation.marked.get_or_insert_with(|| {
            self.marked_windows.push(window(address));
            start..end
        });
        *marked = marked.start.min(start)..marked.end.max(end);
    }

    /// Forgets what the last kernel stored and cached.
    pub fn end_launch(&mut self) {
        for window in self.marked_windows.drain(..) {
            let allocation = self.allocations[window].as_mut().expect("nothing is freed during a launch");
            for mark in &mut allocation.memory.marks[allocation.marked.take().unwrap_or_default()] {
                *mark &= WRITTEN;
            }
        }
    }
}
