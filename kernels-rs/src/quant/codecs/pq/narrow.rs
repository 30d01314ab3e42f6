//! Encodes sub-vectors of up to `W` values, with rows in registers and the codebook in shared memory.
//!
//! The score ‖c‖²/2 − x·c takes half the instructions of a distance, so it picks a group of codewords, and
//! distances then decide within that group. Where rounding could have picked the wrong one, they decide among all.

use super::{Encode, Tile, number_bytes};
use crate::search::rows::Quad;
use crate::simt::math::mul_add;
use crate::simt::{Shared, thread};

pub const THREADS: u32 = 128;
const ROWS_PER_THREAD: usize = 4;
pub const TILE_ROWS: u32 = THREADS * ROWS_PER_THREAD as u32;
const GROUP: u32 = 8;

/// A group is its halved squared norms, its codewords, and a quad that spreads the groups over the banks.
const fn group_floats(width: u32) -> u32 {
    GROUP + GROUP * width + 4
}

pub const fn shared_bytes(width: u32, codewords: u32, span: u32) -> u32 {
    number_bytes(TILE_ROWS, span) + 4 * codewords / GROUP * group_floats(width)
}

/// One codebook in shared memory, with its codewords padded with zeros to `W` values.
#[derive(Clone, Copy)]
struct Codebook<const W: usize> {
    start: Shared<f32>,
    groups: u32,
}

pub fn encode<const W: usize>(job: &Encode) {
    let (tile, split) = (Tile::of_block(job, TILE_ROWS), job.codebooks.split);
    let start = Shared::<u8>::base().offset(number_bytes(TILE_ROWS, job.span)).cast();
    let codebook = Codebook::<W> { start, groups: job.codebooks.codewords / GROUP };
    let rows = [0, 1, 2, 3].map(|index| thread::thread_idx_x() + index * THREADS);
    for part in thread::stepping(0, tile.parts, 1) {
        let (first, width) = (split.start(tile.first_part + part), split.width_of(tile.first_part + part));
        let sub_vectors = read_sub_vectors::<W>(job, rows.map(|row| tile.source_row(row)), first, width);
        thread::sync_threads();
        codebook.fill(job, first, width);
        thread::sync_threads();
        let groups = codebook.likely_groups(&sub_vectors);
        for index in 0..ROWS_PER_THREAD {
            let (distance, number) = codebook.nearest(&sub_vectors[index], groups[index]);
            tile.record(job, rows[index], part, number, distance);
        }
    }
    tile.write_codes(job);
}

fn read_sub_vectors<const W: usize>(
    job: &Encode,
    rows: [u32; ROWS_PER_THREAD],
    first: u32,
    width: u32,
) -> [[f32; W]; ROWS_PER_THREAD] {
    let rows = rows.map(|row| job.source.row(row, job.scales));
    let mut values = [[0.0; W]; ROWS_PER_THREAD];
    let whole_quads = width == W as u32 && first.is_multiple_of(W.min(4) as u32);
    if let Some(source) = job.source.aligned().filter(|_| whole_quads) {
        for row in 0..ROWS_PER_THREAD {
            let columns =
                [0, 4, 8, 12].map(|offset| if offset < W as u32 { (first & !3) + offset } else { u32::MAX });
            let mut quads = source.quads(rows[row], columns);
            if W == 2 && !first.is_multiple_of(4) {
                quads[0] = [quads[0][2], quads[0][3], 0.0, 0.0];
            }
            for column in 0..W {
                values[row][column] = quads[column / 4][column % 4];
            }
        }
        return values;
    }
    // Registers take no run-time index, so the values are shifted in, the last first.
    for done in thread::stepping(0, width, 1) {
        for row in 0..ROWS_PER_THREAD {
            for column in (1..W).rev() {
                values[row][column] = values[row][column - 1];
            }
            values[row][0] = job.source.value(rows[row], first + width - 1 - done);
        }
    }
    values
}

impl<const W: usize> Codebook<W> {
    fn group(self, group: u32) -> Shared<f32> {
        self.start.offset(group * group_floats(W as u32))
    }

    fn fill(self, job: &Encode, first: u32, width: u32) {
        for number in thread::block_share(job.codebooks.codewords) {
            let (mut codeword, mut norm) = ([0.0; W], 0.0);
            for column in 0..W {
                if (column as u32) < width {
                    codeword[column] = job.codebooks.column(first + column as u32).read(number);
                }
            }
            let (group, member) = (self.group(number / GROUP), number % GROUP);
            for pair in 0..W / 2 {
                let [a, b] = [codeword[2 * pair], codeword[2 * pair + 1]];
                norm = mul_add(b, b, mul_add(a, a, norm));
                group.offset(GROUP + member * W as u32).cast().store(pair as u32, [a, b]);
            }
            group.store(member, 0.5 * norm);
        }
    }

    /// Two neighbouring codewords, which are whole quads at any width.
    fn pair(group: Shared<f32>, pair: usize) -> [[f32; W]; 2] {
        let mut codewords = [[0.0; W]; 2];
        for quad in 0..W / 2 {
            let values: Quad = group.offset(GROUP).cast().load((pair * W / 2 + quad) as u32);
            for part in 0..4 {
                codewords[(4 * quad + part) / W][(4 * quad + part) % W] = values[part];
            }
        }
        codewords
    }

    /// For each sub-vector, the start and end of the groups that may hold its nearest codeword.
    fn likely_groups(self, sub_vectors: &[[f32; W]; ROWS_PER_THREAD]) -> [[u32; 2]; ROWS_PER_THREAD] {
        let mut best = [f32::INFINITY; ROWS_PER_THREAD];
        let mut second = best;
        let mut groups = [[0; 2]; ROWS_PER_THREAD];
        for group in thread::stepping(0, self.groups, 1) {
            let scores = Self::least_scores(self.group(group), sub_vectors);
            for row in 0..ROWS_PER_THREAD {
                groups[row][0] = if scores[row] < best[row] { group } else { groups[row][0] };
                second[row] = second[row].min(scores[row].max(best[row]));
                best[row] = best[row].min(scores[row]);
            }
        }
        for row in 0..ROWS_PER_THREAD {
            let mut norm = 0.0;
            for value in sub_vectors[row] {
                norm = mul_add(value, value, norm);
            }
            // A rival at the best's distance d has ‖c‖ ≤ ‖x‖ + d. So the rounding of both scores and both
            // distances is within 8 (W + 2) 2⁻²⁴ (‖x‖² + d²), and ‖x‖² + d² is twice `norm + best`.
            let margin = mul_add((W + 2) as f32 / 1_048_576.0, norm + best[row], f32::MIN_POSITIVE);
            let certain = second[row] - best[row] > margin && best[row].is_finite();
            groups[row] = if certain { [groups[row][0], groups[row][0] + 1] } else { [0, self.groups] };
        }
        groups
    }

    fn least_scores(group: Shared<f32>, sub_vectors: &[[f32; W]; ROWS_PER_THREAD]) -> [f32; ROWS_PER_THREAD] {
        let norms: [f32; GROUP as usize] = group.cast().load(0u32);
        let mut least = [0.0; ROWS_PER_THREAD];
        for pair in 0..GROUP as usize / 2 {
            let codewords = Self::pair(group, pair);
            for row in 0..ROWS_PER_THREAD {
                let mut scores = [norms[2 * pair], norms[2 * pair + 1]];
                for column in 0..W {
                    scores[0] = mul_add(-sub_vectors[row][column], codewords[0][column], scores[0]);
                    scores[1] = mul_add(-sub_vectors[row][column], codewords[1][column], scores[1]);
                }
                let lower = scores[0].min(scores[1]);
                least[row] = if pair == 0 { lower } else { least[row].min(lower) };
            }
        }
        least
    }

    fn nearest(self, sub_vector: &[f32; W], [start, end]: [u32; 2]) -> (f32, u32) {
        let (mut least, mut nearest) = (f32::INFINITY, 0);
        for number in thread::stepping(start * GROUP, end * GROUP, 2) {
            let codewords = Self::pair(self.group(number / GROUP), (number % GROUP / 2) as usize);
            for member in 0..2 {
                let mut distance = 0.0;
                for column in 0..W {
                    let difference = sub_vector[column] - codewords[member][column];
                    distance = mul_add(difference, difference, distance);
                }
                if distance < least {
                    (least, nearest) = (distance, number + member as u32);
                }
            }
        }
        (least, nearest)
    }
}
