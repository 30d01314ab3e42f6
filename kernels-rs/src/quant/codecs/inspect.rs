//! Passes that look at rows before they are encoded.

use super::source::{Source, Team, store_quad};
use crate::simt::math::ordered_bits;
use crate::simt::{Atomic, Global, Shared, thread, warp};

/// The columns whose ranges one block finds.
pub const RANGE_COLUMNS: u32 = 128;

/// Examines rows, a team to each. Any of the outputs may be null.
#[repr(C)]
pub struct Inspect {
    pub source: Source,
    /// The `count` rows to look at; null for the first ones.
    pub picks: Global<u32>,
    pub count: u32,
    pub lanes: u32,
    /// The rows as a codec sees them.
    pub gathered: Global<f32>,
    /// What each row is multiplied by; NaN for one that is not usable.
    pub scales: Global<f32>,
    /// Lowered to the first row that is not usable, and the first usable one that leaves `least..beyond`.
    pub faults: Global<u32>,
    pub least: f32,
    pub beyond: f32,
}

pub fn inspect(job: &Inspect) {
    let (source, team) = (job.source, Team::of_thread(job.lanes));
    let index = team.index.min(u64::from(job.count - 1)) as u32;
    let present = team.index == u64::from(index);
    let row = source.team_row(if job.picks.is_null() { index } else { job.picks.read(index) }, team);
    let (mut unusable, mut outside) = (false, false);
    for columns in team.columns(source.dim()) {
        let quads = source.quads(row, columns);
        for quad in 0..4 {
            for member in 0..4 {
                let value = quads[quad][member];
                unusable |= !value.is_finite();
                outside |= (value < job.least) | (value >= job.beyond);
            }
            if present && !job.gathered.is_null() {
                store_quad(job.gathered, source.dim(), index.into(), columns[quad], quads[quad]);
            }
        }
    }
    let (unusable, outside) = (team.any(unusable), team.any(outside));
    if !present || team.lane != 0 {
        return;
    }
    if !job.scales.is_null() {
        job.scales.store(index, if unusable { f32::NAN } else { row.scale });
    }
    if (unusable || outside) && !job.faults.is_null() {
        job.faults.atomic(u32::from(!unusable), Atomic::Min, index);
    }
}

/// Finds the extremes of each column over the rows whose scale is not NaN.
#[repr(C)]
pub struct Ranges {
    pub source: Source,
    pub scales: Global<f32>,
    /// Starts as zeros. For each column, the complement of the least value's ordered bits, and the greatest
    /// value's ordered bits; then the number of rows.
    pub extremes: Global<u32>,
    pub rows_per_block: u32,
}

/// Needs a word of shared memory for each extreme of [`RANGE_COLUMNS`] columns.
pub fn ranges(job: &Ranges) {
    let (source, merged) = (job.source, Shared::<u32>::base());
    let strips = source.dim().div_ceil(RANGE_COLUMNS);
    let first_column = thread::block_idx_x() % strips * RANGE_COLUMNS;
    let first_row = thread::block_idx_x() / strips * job.rows_per_block;
    for index in thread::block_share(2 * RANGE_COLUMNS) {
        merged.store(index, 0);
    }
    thread::sync_threads();

    // Eight lanes take a row's part of the strip.
    let team = Team::of_thread(8);
    let columns = [0, 32, 64, 96].map(|offset| first_column + 4 * team.lane + offset);
    let (mut least, mut most, mut rows) = ([f32::MAX; 16], [f32::MIN; 16], 0);
    let row_count = job.rows_per_block.min(source.count - first_row);
    for offset in thread::stepping(thread::thread_idx_x() / 8, row_count, thread::block_dim_x() / 8) {
        // The values of a row that is not usable are all NaN, which `min` and `max` pass over.
        let row = source.row(first_row + offset, job.scales);
        let quads = source.quads(row, columns);
        for index in 0..16 {
            least[index] = least[index].min(quads[index / 4][index % 4]);
            most[index] = most[index].max(quads[index / 4][index % 4]);
        }
        rows += u32::from(!row.scale.is_nan() && team.lane == 0);
    }
    for index in 0..16 {
        let slot = 2 * (columns[index / 4] - first_column + index as u32 % 4);
        merged.atomic(slot, Atomic::Max, !ordered_bits(least[index]));
        merged.atomic(slot + 1, Atomic::Max, ordered_bits(most[index]));
    }
    let rows = warp::inclusive_sum(rows);
    if first_column == 0 && warp::lane_id() == warp::LANES - 1 {
        job.extremes.atomic(2 * source.dim(), Atomic::Add, rows);
    }
    thread::sync_threads();
    for index in thread::block_share(2 * RANGE_COLUMNS.min(source.dim() - first_column)) {
        job.extremes.atomic(2 * first_column + index, Atomic::Max, merged.load(index));
    }
}
