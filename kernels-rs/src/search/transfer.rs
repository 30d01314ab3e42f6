//! Copying rows of bytes, each by a team of lanes, with the widest accesses that their alignment allows.

use bytemuck::Pod;

use crate::simt::thread::{self, stepping};
use crate::simt::{Global, warp};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Transfer {
    /// The length of a row.
    pub bytes: u32,
    /// The length of its copy, which zeros fill.
    pub padded_bytes: u32,
    /// The bytes of one access: 16, 4 or 1.
    unit: u32,
    /// A team has `1 << team_shift` lanes.
    team_shift: u32,
}

impl Transfer {
    /// For rows whose addresses, on both sides, are multiples of the lowest set bit of `alignment`.
    pub fn new(bytes: u32, padded_bytes: u32, alignment: u64) -> Self {
        let unit = match (alignment | u64::from(bytes | padded_bytes)).trailing_zeros() {
            4.. => 16,
            2.. => 4,
            _ => 1,
        };
        let lanes = (padded_bytes / unit).div_ceil(4).next_power_of_two().clamp(2, warp::LANES);
        Self { bytes, padded_bytes, unit, team_shift: lanes.trailing_zeros() }
    }

    pub fn lanes(self) -> u32 {
        1 << self.team_shift
    }

    /// This thread's team in the grid.
    pub fn team(self) -> u64 {
        thread::index() >> self.team_shift
    }

    /// This thread's place in its team.
    pub fn lane(self) -> u32 {
        warp::lane_id() & (self.lanes() - 1)
    }

    fn copy_as<T: Pod>(self, from: Global<T>, to: Global<T>) {
        let (filled, padded) =
            (self.bytes / size_of::<T>() as u32, self.padded_bytes / size_of::<T>() as u32);
        for first in stepping(self.lane(), padded, 4 * self.lanes()) {
            let units = [0, 1, 2, 3].map(|index| first + index * self.lanes());
            let values = units.map(|unit| if unit < filled { from.read(unit) } else { T::zeroed() });
            for index in 0..4 {
                if units[index] < padded {
                    to.store(units[index], values[index]);
                }
            }
        }
    }

    pub fn copy(self, from: Global<u8>, to: Global<u8>) {
        match self.unit {
            16 => self.copy_as::<[u32; 4]>(from.cast(), to.cast()),
            4 => self.copy_as::<u32>(from.cast(), to.cast()),
            _ => self.copy_as(from, to),
        }
    }
}
