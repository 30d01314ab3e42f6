//! The fused append of the scalar codecs. Its arithmetic is the CPU's too.

use super::Layout;
use super::source::{Destination, Source, Team};
use crate::search::rows::Quad;
use crate::simt::math::{mul_add, narrow_f16_pair};
use crate::simt::{Global, warp};

/// A value's level in the range of `width` from `start`, as Faiss finds it. An empty range has infinite width.
#[inline(always)]
pub fn level(value: f32, start: f32, width: f32, scale: f32) -> u32 {
    #[allow(clippy::manual_clamp)] // `clamp` would keep a NaN
    let share = ((value - start) / width).max(0.0).min(1.0);
    #[allow(clippy::manual_clamp)]
    let level = (share * scale).max(0.0).min(255.0);
    // SAFETY: the level is from 0 to 255. A checked conversion is not vectorised on the CPU.
    unsafe { level.to_int_unchecked::<i32>() as u32 }
}

/// What clamping has cost is counted in whole parts of a lost row, whose sum does not depend on its order.
pub const LOST_ROW: u32 = 64;

/// How far a value is outside the range of a [`level`].
#[inline(always)]
pub fn overshoot(value: f32, start: f32, width: f32) -> f32 {
    let (offset, end) = (value - start, if width < f32::INFINITY { width } else { 0.0 });
    (offset - end).max(-offset).max(0.0)
}

/// The parts of a [`LOST_ROW`] for these squares of a row's overshoots, which lose it where they reach 1.
#[inline(always)]
pub fn lost_parts(squares: f32) -> u32 {
    (squares.min(1.0) * LOST_ROW as f32 + 0.5) as u32
}

/// Rounds ties away from zero, as Faiss does, but never a finite value to infinity.
#[inline(always)]
pub fn narrow_bf16(value: f32) -> u16 {
    let magnitude = (((value.to_bits() & 0x7fff_ffff) + 0x8000) >> 16).min(0x7f7f);
    (value.to_bits() >> 16 & 0x8000 | magnitude) as u16
}

/// Encodes rows, a team to each.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Encode {
    pub source: Source,
    pub to: Destination,
    pub lanes: u32,
    pub layout: Layout,
    pub bits: u32,
    /// For [`level`]. The tables are padded to whole quads.
    pub starts: Global<Quad>,
    pub widths: Global<Quad>,
    pub scale: f32,
    /// What each [`overshoot`] is multiplied by.
    pub overshoot_weight: f32,
    /// A value outside `least..beyond` raises the destination's alarm.
    pub least: f32,
    pub beyond: f32,
}

impl Encode {
    /// This job, if it is the usual one: aligned rows of f32 into a byte for each value.
    pub fn usual(self) -> Option<Self> {
        let source = self.source.aligned_floats().filter(|_| self.bits == 8)?;
        Some(Self { source, layout: Layout::Levels, bits: 8, ..self })
    }
}

/// [`encode`] without the other jobs' branches and registers, which would keep it from the memory's speed.
pub fn encode_usual(job: &Encode) {
    if let Some(job) = job.usual() {
        encode(&job);
    }
}

pub fn encode(job: &Encode) {
    let (source, team) = (job.source, Team::of_thread(job.lanes));
    let index = team.index.min(u64::from(source.count - 1)) as u32;
    let code = job.to.of(index);
    let row = source.team_row(index, team);
    // The padding is encoded too, as columns of zeros.
    let is_stored = team.index == u64::from(index) && !code.is_null();
    let end = if is_stored { (8 * job.to.bytes).div_ceil(job.bits) } else { 0 };
    let (mut held, mut squares) = (true, 0.0);
    for columns in team.columns(end) {
        let quads = source.quads(row, columns);
        for quad in 0..4 {
            for member in 0..4 {
                let value = quads[quad][member];
                held &= (value >= job.least) & (value < job.beyond);
            }
            if columns[quad] < end {
                store(job, code, columns[quad], quads[quad], &mut squares);
            }
        }
    }
    job.to.raise_alarm_if(!held);
    let lost = lost_parts(warp::group_sum(squares, team.lanes));
    if team.lane == 0 {
        job.to.count_lost(lost);
    }
}

fn store(job: &Encode, code: Global<u8>, column: u32, [a, b, c, d]: Quad, squares: &mut f32) {
    let offset = column * job.bits / 8;
    let (to, room) = (code.offset(offset), job.to.bytes - offset);
    let bf16_pair = |low, high| u32::from(narrow_bf16(low)) | u32::from(narrow_bf16(high)) << 16;
    match job.layout {
        Layout::F32 => store_words(to, room, [a, b, c, d].map(f32::to_bits)),
        Layout::F16 => store_words(to, room, [narrow_f16_pair(a, b), narrow_f16_pair(c, d)]),
        Layout::Bf16 => store_words(to, room, [bf16_pair(a, b), bf16_pair(c, d)]),
        _ => {
            let levels =
                if column < job.source.dim() { levels(job, column, [a, b, c, d], squares) } else { 0 };
            match job.bits {
                8 => to.cast().store(0u32, levels),
                4 => to.cast().store(0u32, levels as u16),
                _ => {
                    for byte in 0..3 {
                        if byte < room {
                            to.store(byte, (levels >> (8 * byte)) as u8);
                        }
                    }
                }
            }
        }
    }
}

/// Adds the squares of the weighted overshoots to `squares`.
fn levels(job: &Encode, column: u32, quad: Quad, squares: &mut f32) -> u32 {
    let (starts, widths) = (job.starts.read(column / 4), job.widths.read(column / 4));
    let mut packed = 0;
    for part in 0..4 {
        packed |= level(quad[part], starts[part], widths[part], job.scale) << (part as u32 * job.bits);
        let beyond = job.overshoot_weight * overshoot(quad[part], starts[part], widths[part]);
        *squares = mul_add(beyond, beyond, *squares);
    }
    packed
}

/// Stores as many of the words as there is room for, together where they are aligned.
fn store_words<const N: usize>(to: Global<u8>, room: u32, words: [u32; N])
where
    [u32; N]: bytemuck::Pod,
{
    if room >= 4 * N as u32 && to.address().is_multiple_of(4 * N as u64) {
        return to.cast().store(0u32, words);
    }
    for word in 0..N as u32 {
        if 4 * word < room {
            to.cast().store(word, words[word as usize]);
        }
    }
}
