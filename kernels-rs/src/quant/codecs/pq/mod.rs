//! Product quantization. Two kernels encode, and give the same codes: `narrow` is the faster for many rows with
//! short sub-vectors, and `wide` takes everything else.

pub mod narrow;
pub mod train;
pub mod wide;

use super::source::{Destination, Source};
use crate::simt::{Global, Shared, thread};

crate::kernels! {
    module "pq" for "sm_80";
    ENCODE_2: encode_pq_2(Encode) = narrow::encode::<2>, threads 128, blocks 5;
    ENCODE_4: encode_pq_4(Encode) = narrow::encode::<4>, threads 128, blocks 5;
    ENCODE_8: encode_pq_8(Encode) = narrow::encode::<8>, threads 128, blocks 4;
    ENCODE_16: encode_pq_16(Encode) = narrow::encode::<16>, threads 128, blocks 2;
    ENCODE_WIDE: encode_pq_wide(Encode) = wide::encode, threads 256, blocks 2;
    SUM: sum_pq_members(train::Training) = train::sum, threads 512, blocks 2;
    UPDATE: update_pq_codebooks(train::Training) = train::update, threads 256, blocks 2;
}

/// How a vector is divided into parts. The first `longer` have one column more than `width`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub parts: u32,
    pub width: u32,
    pub longer: u32,
}

impl Split {
    pub fn new(dim: u32, parts: u32) -> Self {
        Self { parts, width: dim / parts, longer: dim % parts }
    }

    #[inline]
    pub fn start(self, part: u32) -> u32 {
        part * self.width + part.min(self.longer)
    }

    pub fn width_of(self, part: u32) -> u32 {
        self.width + u32::from(part < self.longer)
    }

    /// The part that has `column`.
    pub fn part_of(self, column: u32) -> u32 {
        if column < self.start(self.longer) {
            column / (self.width + 1)
        } else {
            (column - self.longer) / self.width
        }
    }
}

/// All the codebooks, column by column: for each, that value of every codeword.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Codebooks {
    pub values: Global<f32>,
    pub codewords: u32,
    pub split: Split,
}

impl Codebooks {
    fn column(self, column: u32) -> Global<f32> {
        self.values.offset(column * self.codewords)
    }
}

/// A block encodes `span` parts of a tile of rows. Neighbouring blocks share their rows, and so the cache.
#[repr(C)]
pub struct Encode {
    pub source: Source,
    /// What each row is multiplied by, in place of the source's own normalising; null for 1.
    pub scales: Global<f32>,
    pub to: Destination,
    pub codebooks: Codebooks,
    /// The bits that each number is stored in.
    pub bits: u32,
    /// A multiple of 4, whose numbers fill whole words.
    pub span: u32,
}

/// A block's share of the work. The numbers that it finds wait at the start of shared memory, a byte each.
#[derive(Clone, Copy)]
struct Tile {
    first_row: u32,
    rows: u32,
    first_part: u32,
    parts: u32,
    pitch: u32,
}

/// The shared memory for the numbers of `rows` rows. A word of padding spreads the rows over the banks.
pub const fn number_bytes(rows: u32, span: u32) -> u32 {
    rows * (span + 4)
}

impl Tile {
    fn of_block(job: &Encode, tile_rows: u32) -> Self {
        let all_parts = job.codebooks.split.parts;
        let spans = all_parts.div_ceil(job.span);
        let first_row = thread::block_idx_x() / spans * tile_rows;
        let first_part = thread::block_idx_x() % spans * job.span;
        Self {
            first_row,
            rows: tile_rows.min(job.source.count - first_row),
            first_part,
            parts: job.span.min(all_parts - first_part),
            pitch: number_bytes(1, job.span),
        }
    }

    /// The number in the source of one of the tile's rows, or of its last.
    fn source_row(self, row: u32) -> u32 {
        self.first_row + row.min(self.rows - 1)
    }

    fn numbers(self, row: u32) -> Shared<u8> {
        Shared::base().offset(row * self.pitch)
    }

    /// Notes a row's nearest codeword. Every codeword is infinitely far from a NaN or an infinity.
    fn record(self, job: &Encode, row: u32, part: u32, number: u32, distance: f32) {
        self.numbers(row).store(part, number as u8);
        job.to.raise_alarm_if(distance == f32::INFINITY);
    }

    /// Packs the numbers once the whole block has found them. Neighbouring threads write neighbouring words.
    fn write_codes(self, job: &Encode) {
        thread::sync_threads();
        let words = (self.parts * job.bits).div_ceil(32);
        for index in thread::block_share(self.rows * words) {
            let (row, word) = (index / words, index % words);
            let code = job.to.of(self.first_row + row).cast::<u32>();
            // The word is the upper half, so that a number which starts before it needs no other shift.
            let mut packed = 0u64;
            let end = self.parts.min((32 * word + 32).div_ceil(job.bits));
            for part in thread::stepping(32 * word / job.bits, end, 1) {
                packed |= u64::from(self.numbers(row).load(part)) << (32 + part * job.bits - 32 * word);
            }
            if !code.is_null() {
                code.store(self.first_part * job.bits / 32 + word, (packed >> 32) as u32);
            }
        }
    }
}
