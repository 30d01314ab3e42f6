//! The 8-bit copy of the rows: each value as a whole number of steps from its column's centre.

use crate::search::rows::{Format, Quad, Rows};
use crate::simt::math::{ROUNDER, mul_add, ordered_bits};
use crate::simt::thread;
use crate::simt::{Atomic, Global};

/// The most steps from the centre that a code holds in both directions.
pub const REACH: f32 = 127.0;

/// How many rows a thread looks through for the range of its columns.
pub const RANGE_ROWS: u32 = 256;

/// The signed byte nearest to a number of steps. Under L1 it is offset by 128, for unsigned arithmetic.
#[inline]
#[allow(clippy::manual_clamp)] // `clamp` keeps a NaN
pub fn code(steps: f32, unsigned: bool) -> u8 {
    (steps.max(-REACH - 1.0).min(REACH) + ROUNDER).to_bits() as u8 ^ u8::from(unsigned) << 7
}

/// Four codes in a word.
pub fn word(steps: Quad, unsigned: bool) -> u32 {
    u32::from_le_bytes(steps.map(|steps| code(steps, unsigned)))
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Grid {
    /// A value for each code, zero for those that only pad.
    pub centre: Global<Quad>,
    pub inverse_step: f32,
    /// The words of a row's codes, a multiple of four.
    pub words: u32,
    pub unsigned: bool,
}

impl Grid {
    /// Where the values of a word lie, once multiplied by `scale`.
    pub fn steps(self, values: Quad, scale: f32, word: u32) -> Quad {
        let centre = self.centre.read(word);
        [0, 1, 2, 3].map(|part| mul_add(values[part], scale, -centre[part]) * self.inverse_step)
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Scaled {
    pub rows: Rows,
    pub count: u32,
    /// What each row is multiplied by, or null for ones.
    pub scales: Global<f32>,
    /// For each column, rounded up to whole quads: the ordered bits of its least value, and of the negative of
    /// its greatest.
    pub ranges: Global<u32>,
}

impl Scaled {
    fn scale(&self, row: u32) -> f32 {
        if self.scales.is_null() { 1.0 } else { self.scales.read(row) }
    }
}

/// A thread for each quad of each [`RANGE_ROWS`] rows. Rows whose scale is zero have no say.
pub fn ranges(job: &Scaled) {
    let quads = u64::from(job.rows.format.dim.div_ceil(4));
    let (first, column) =
        (thread::index() / quads * u64::from(RANGE_ROWS), (thread::index() % quads) as u32 * 4);
    let mut ranges = [[f32::INFINITY; 2]; 4];
    for row in first..u64::from(job.count).min(first + u64::from(RANGE_ROWS)) {
        let (values, scale) = (job.rows.format.quad(job.rows.row(row as u32), column), job.scale(row as u32));
        for part in 0..4 {
            if scale != 0.0 {
                let value = values[part] * scale;
                ranges[part] = [ranges[part][0].min(value), ranges[part][1].min(-value)];
            }
        }
    }
    for index in 0..8 {
        job.ranges.atomic(2 * column + index as u32, Atomic::Min, ordered_bits(ranges[index / 2][index % 2]));
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Encode {
    pub scaled: Scaled,
    pub grid: Grid,
    pub codes: Global<u32>,
}

/// A thread for each word. A row whose scale is zero has no direction, and goes to a corner of the grid.
pub fn encode(job: &Encode) {
    let (index, rows) = (thread::index(), job.scaled.rows);
    let (row, number) = (index / u64::from(job.grid.words), (index % u64::from(job.grid.words)) as u32);
    if row < job.scaled.count.into() {
        let scale = job.scaled.scale(row as u32);
        let steps = job.grid.steps(rows.format.quad(rows.row(row as u32), 4 * number), scale, number);
        job.codes.store(index, word(if scale == 0.0 { [REACH; 4] } else { steps }, job.grid.unsigned));
    }
}
