//! Sums over the columns of decoded rows, found on the CPU by looking their codes up in a table.

use warpnear_search::internal::cpu::simd::{squared_norm, vectorized};

use super::{Shape, nibbles};
use crate::packing::Unpacker;
use crate::scheme::Family;
use crate::sums::{Costs, Summer, Table, Term};

/// A table has this many sums for each sub-vector, so that any byte is a valid place among them.
const ENTRIES: usize = 256;

/// A product quantizer's codewords, laid out for making tables.
pub(super) struct CodewordColumns {
    shape: Shape,
    /// For each column, its value in every codeword.
    columns: Vec<f32>,
    reach: f64,
}

impl CodewordColumns {
    pub fn new(shape: Shape, codebooks: &[f32]) -> Self {
        let (mut columns, mut reach) = (Vec::with_capacity(shape.parameter_count()), 0.0);
        for part in 0..shape.codes {
            let (codebook, width) = (&codebooks[shape.codebook(part)], shape.columns(part).len());
            (0..width).for_each(|column| columns.extend(codebook[column..].iter().step_by(width)));
            reach += codebook.chunks(width).map(squared_norm).fold(0.0, f64::max);
        }
        Self { shape, columns, reach: reach.sqrt() }
    }

    fn fill(&self, vector: &[f32], table: &mut Table, term: impl Fn(f32, f32) -> f32) {
        match self.shape.codewords() {
            64.. => self.fill_by::<64, ENTRIES>(vector, table, term),
            32.. => self.fill_by::<16, ENTRIES>(vector, table, term),
            _ => {
                self.fill_by::<16, 16>(vector, table, term);
                vectorized(
                    #[inline(always)]
                    || nibbles::round(table),
                );
            }
        }
    }

    /// Keeps the sums of `GROUP` codewords in registers. Each sub-vector has `ROOM` for its sums.
    fn fill_by<const GROUP: usize, const ROOM: usize>(
        &self,
        vector: &[f32],
        table: &mut Table,
        term: impl Fn(f32, f32) -> f32,
    ) {
        table.values.resize(self.shape.codes * ROOM, 0.0);
        let (groups, columns) = (self.shape.codewords() / GROUP, self.columns.as_chunks::<GROUP>().0);
        vectorized(
            #[inline(always)]
            || {
                for (part, entries) in table.values.as_chunks_mut::<ROOM>().0.iter_mut().enumerate() {
                    for (group, entries) in entries.as_chunks_mut().0[..groups].iter_mut().enumerate() {
                        let mut sums = [0.0; GROUP];
                        for column in self.shape.columns(part) {
                            let (value, codewords) = (vector[column], &columns[column * groups + group]);
                            for lane in 0..GROUP {
                                sums[lane] += term(value, codewords[lane]);
                            }
                        }
                        *entries = sums;
                    }
                }
            },
        );
    }
}

impl Summer for CodewordColumns {
    fn costs(&self) -> Costs {
        let Shape { dim, codes, bits, .. } = self.shape;
        let (rounding, sum) = if bits == 4 { (8 * codes, codes / 16 + 3) } else { (0, codes / 2 + 4) };
        Costs { table: self.columns.len() / 32 + rounding, sum, decoding: dim / 2 + 2 * codes }
    }

    fn reach(&self) -> f64 {
        self.reach
    }

    fn tabulate(&self, term: Term, vector: &[f32], table: &mut Table) {
        match term {
            Term::SquaredGap => self.fill(vector, table, |v, x| (v - x) * (v - x)),
            Term::AbsoluteGap => self.fill(vector, table, |v, x| (v - x).abs()),
            Term::Product => self.fill(vector, table, |v, x| v * x),
        }
    }

    fn look_up(&self, table: &Table, codes: &[u8], sums: &mut Vec<f32>) {
        let Shape { codes: count, bits, .. } = self.shape;
        if bits == 4 {
            return table.nibbles.look_up(codes, count.div_ceil(2), sums);
        }
        let (mut unpacker, (fours, rest)) =
            (Unpacker::new(count, bits), table.values.as_chunks::<ENTRIES>().0.as_chunks::<4>());
        sums.extend(codes.chunks_exact((count * bits as usize).div_ceil(8)).map(|code| {
            let (numbers, last_numbers) = unpacker.unpack(code).as_chunks::<4>();
            let mut sums = [0.0; 4];
            for (entries, numbers) in fours.iter().zip(numbers) {
                for lane in 0..4 {
                    sums[lane] += entries[lane][usize::from(numbers[lane])];
                }
            }
            let last = rest.iter().zip(last_numbers).map(|(entries, &number)| entries[usize::from(number)]);
            last.sum::<f32>() + (sums[0] + sums[1]) + (sums[2] + sums[3])
        }));
    }
}
