//! Where the codecs' kernels get their rows, and where they put the codes.

use crate::search::rows::{Element, Format, Plain, Quad, Rows};
use crate::simt::math::sqrt_f64;
use crate::simt::{Atomic, Global, thread, warp};

/// Rows as a codec sees them: perhaps normalised, and perhaps less their centroids.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Source {
    pub rows: Rows,
    pub count: u32,
    pub normalize: bool,
    /// Each row's centroid; null for none. A row whose number names no centroid reads as NaNs.
    pub lists: Global<u32>,
    /// Of f32.
    pub centroids: Rows,
    pub centroid_count: u32,
}

/// One row of a [`Source`].
#[derive(Clone, Copy)]
pub struct Row {
    values: Global<u8>,
    centroid: Global<u8>,
    pub scale: f32,
}

/// A thread's place among the `lanes` lanes, a power of two, that share a row four quads at a time.
#[derive(Clone, Copy)]
pub struct Team {
    /// The team's number in the grid.
    pub index: u64,
    pub lane: u32,
    pub lanes: u32,
}

impl Team {
    pub fn of_thread(lanes: u32) -> Self {
        let index = thread::index() >> lanes.trailing_zeros();
        Self { index, lane: thread::thread_idx_x() & (lanes - 1), lanes }
    }

    /// This thread's share of the quads that start below `end`.
    pub fn columns(self, end: u32) -> impl Iterator<Item = [u32; 4]> {
        let step = 4 * self.lanes;
        thread::stepping(4 * self.lane, end, 4 * step)
            .map(move |first| [first, first + step, first + 2 * step, first + 3 * step])
    }

    /// Whether any lane of the team votes yes. The whole warp calls this.
    pub fn any(self, vote: bool) -> bool {
        warp::ballot(vote) >> (warp::lane_id() - self.lane) << (32 - self.lanes) != 0
    }
}

impl Source {
    pub fn dim(self) -> u32 {
        self.rows.format.dim
    }

    /// A row multiplied by its entry in `scales`, unless that is null.
    pub fn row(self, row: u32, scales: Global<f32>) -> Row {
        let scale = if scales.is_null() { 1.0 } else { scales.read(row) };
        let plain = Row { values: self.rows.row(row), centroid: Global::NULL, scale };
        if self.lists.is_null() {
            return plain;
        }
        match self.lists.read(row) {
            list if list < self.centroid_count => Row { centroid: self.centroids.row(list), ..plain },
            _ => Row { scale: f32::NAN, ..plain },
        }
    }

    /// A row that `team` normalises, if the source asks for that. The whole warp calls this.
    pub fn team_row(self, row: u32, team: Team) -> Row {
        let row = self.row(row, Global::NULL);
        if !self.normalize {
            return row;
        }
        // In f64, no square of an f32 overflows or vanishes.
        let mut sum = 0.0;
        for columns in team.columns(self.dim()) {
            let quads = self.rows.format.quads(row.values, columns[0], 4 * team.lanes);
            for quad in 0..4 {
                for member in 0..4 {
                    let value = f64::from(quads[quad][member]);
                    sum += value * value;
                }
            }
        }
        for step in 0..5 {
            if team.lanes > 1 << step {
                sum += f64::from_bits(warp::shuffle_xor(sum.to_bits(), 1 << step));
            }
        }
        Row { scale: row.scale * ((1.0 / sqrt_f64(sum)) as f32).min(f32::MAX), ..row }
    }

    /// This source, if every quad is one load. The compiler then drops the other ways of reading it.
    pub fn aligned(mut self) -> Option<Self> {
        let (dim, element) = (self.dim() & !3, self.rows.format.element);
        let offsets = |rows: Rows| rows.start.address() | rows.stride;
        let misfit = offsets(self.rows) & u64::from(4 * element.size() - 1) | offsets(self.centroids) & 15;
        let aligned = misfit == 0 && dim == self.dim();
        (self.rows.format, self.centroids.format) = (Plain::new(dim, element, 0), Plain::floats(dim));
        aligned.then_some(self)
    }

    /// Likewise, if the rows are of f32 too.
    pub fn aligned_floats(self) -> Option<Self> {
        let mut floats = self.aligned().filter(|_| self.rows.format.element == Element::F32)?;
        floats.rows.format.element = Element::F32;
        Some(floats)
    }

    /// A quad of the row's centroid, or zeros.
    pub fn centre(self, row: Row, column: u32) -> Quad {
        let floats = Plain { element: Element::F32, ..self.centroids.format };
        if row.centroid.is_null() { [0.0; 4] } else { floats.quad(row.centroid, column) }
    }

    /// The quads at `columns`. Values past the end of a usable row are zero.
    pub fn quads<const N: usize>(self, row: Row, columns: [u32; N]) -> [Quad; N] {
        // The centroid comes first: the row's values are used at once, which would hold up later loads.
        let mut centre = [[0.0; 4]; N];
        if !row.centroid.is_null() {
            centre = Plain { element: Element::F32, ..self.centroids.format }.quads_at(row.centroid, columns);
        }
        let mut quads = self.rows.format.quads_at(row.values, columns);
        for index in 0..4 * N {
            quads[index / 4][index % 4] =
                quads[index / 4][index % 4] * row.scale - centre[index / 4][index % 4];
        }
        quads
    }

    pub fn value(self, row: Row, column: u32) -> f32 {
        let centre = if row.centroid.is_null() { 0.0 } else { row.centroid.cast::<f32>().read(column) };
        self.rows.format.value(row.values, column) * row.scale - centre
    }
}

/// Where each row's code goes. A code is padded with zeros to whole, aligned words.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Destination {
    /// Each row's address, or 0 to skip it. If this is null, the codes are consecutive from `start`.
    addresses: Global<u64>,
    start: Global<u8>,
    /// Unless null, set to 1 by a row that the codec may be unable to hold.
    alarm: Global<u32>,
    /// Unless null, the sum of the rows' [`lost_parts`](super::scalar::lost_parts) is added to it.
    lost: Global<u32>,
    pub bytes: u32,
}

impl Destination {
    pub fn scattered(addresses: Global<u64>, lost: Global<u32>, bytes: u32) -> Self {
        Self { addresses, start: Global::NULL, alarm: Global::NULL, lost, bytes }
    }

    pub fn consecutive(start: Global<u8>, bytes: u32) -> Self {
        Self { addresses: Global::NULL, start, alarm: Global::NULL, lost: Global::NULL, bytes }
    }

    pub fn with_alarm(self, alarm: Global<u32>) -> Self {
        Self { alarm, ..self }
    }

    pub fn raise_alarm_if(self, suspect: bool) {
        if suspect && !self.alarm.is_null() {
            self.alarm.store(0u32, 1);
        }
    }

    pub fn count_lost(self, parts: u32) {
        if parts > 0 && !self.lost.is_null() {
            self.lost.atomic(0u32, Atomic::Add, parts);
        }
    }

    /// Null for a row that is skipped.
    pub fn of(self, row: u32) -> Global<u8> {
        if self.addresses.is_null() {
            return self.start.offset(u64::from(row) * u64::from(self.bytes));
        }
        Global::at(self.addresses.read(row))
    }
}

/// Stores as much of a quad as there is room for in a row of a contiguous matrix.
pub fn store_quad(matrix: Global<f32>, dim: u32, row: u64, column: u32, quad: Quad) {
    let to = matrix.offset(row * u64::from(dim) + u64::from(column));
    if dim.is_multiple_of(4) {
        if column < dim {
            to.cast().store(0u32, quad);
        }
        return;
    }
    for part in 0..4 {
        if column + part < dim {
            to.store(part, quad[part as usize]);
        }
    }
}
