//! Upper bounds on inner products from vectors that are rounded to bytes, at two to four times the speed of `f32`.
//!
//! In units of its own step, a vector is `a = p + d`, with whole numbers `p` of up to 127 in size. With `b = q + e`,
//! a·b = p·q + d·q + a·e, which is at most p·q + ‖d‖ (‖b‖ + ‖e‖) + ‖a‖ ‖e‖. The rounding of that sum is far
//! below what is allowed for in an `f32` product. A vector that is not finite gives nonsense.

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arm.rs")]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), path = "absent.rs")]
mod unit;
#[cfg(target_arch = "x86_64")]
mod vnni;

pub(super) use unit::Unit;

use super::isa::{LANES, Words};

/// A vector's largest value counts as at least this, so that its reciprocal is finite.
const LEAST_EXTENT: f32 = 1e-30;

/// More than the relative error of a length, in any dimension.
const ROUNDED_UP: f32 = 1.001;

/// How one side of the product is rounded.
#[derive(Clone, Copy)]
struct Side {
    /// What a vector's largest value becomes.
    largest: f32,
    /// What is added to each byte.
    offset: u8,
}

const ROW_SIDE: Side = Side { largest: 127.0, offset: 0 };

/// What the bound needs of a vector besides its bytes.
#[derive(Clone, Copy)]
struct Rounding {
    step: f32,
    /// ‖a‖ and ‖d‖, rounded up.
    length: f32,
    residue: f32,
    /// The sum of the bytes.
    sum: i32,
}

/// One value for each row of a group.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Lanes<T>([T; LANES]);

/// The [`Rounding`] of each row of a group, as the bound uses it.
#[derive(Clone, Copy, Default)]
struct Group {
    step: Lanes<f32>,
    /// ‖b‖ + ‖e‖
    reach: Lanes<f32>,
    residue: Lanes<f32>,
    /// What takes the queries' offset out of p·q.
    start: Lanes<i32>,
}

/// Rows as signed bytes: group after group, and in each, word after word of all its rows.
#[derive(Default)]
pub(super) struct ByteRows {
    count: usize,
    words: Vec<Words>,
    groups: Vec<Group>,
    latest: Vec<[u32; 4]>,
}

impl ByteRows {
    pub fn bytes(&self) -> usize {
        self.words.capacity() * size_of::<Words>() + self.groups.capacity() * size_of::<Group>()
    }

    pub fn clear(&mut self) {
        self.count = 0;
        self.groups.clear();
    }

    pub fn push(&mut self, unit: Unit, row: &[f32]) {
        let (words, group, lane) = (row.len().div_ceil(4), self.count / LANES, self.count % LANES);
        if lane == 0 {
            self.groups.push(Group::default());
            self.words.resize(self.words.len().max((group + 1) * words), Words::default());
        }
        self.latest.clear();
        let Rounding { step, length, residue, sum } = unit.round(row, ROW_SIDE, &mut self.latest);
        for (to, &word) in self.words[group * words..][..words].iter_mut().zip(self.latest.as_flattened()) {
            to.0[lane] = word;
        }
        let terms = &mut self.groups[group];
        (terms.step.0[lane], terms.reach.0[lane]) = (step, length + residue);
        // It wraps only if the row is not finite.
        (terms.residue.0[lane], terms.start.0[lane]) =
            (residue, sum.wrapping_mul(-i32::from(unit.query_side().offset)));
        self.count += 1;
    }

    /// The room for the words of another group. All rows so far are in whole groups.
    #[inline(always)]
    pub fn next_group(&mut self, dim: usize) -> &mut [Words] {
        let (words, group) = (dim.div_ceil(4), self.groups.len());
        self.words.resize(self.words.len().max((group + 1) * words), Words::default());
        &mut self.words[group * words..][..words]
    }

    /// Appends the first `count` rows of that group, given their steps and, of their bytes, the sums, the lengths and how far
    /// they may be from the rows.
    #[inline(always)]
    pub fn push_group(
        &mut self,
        unit: Unit,
        count: usize,
        sums: [i32; LANES],
        [steps, lengths, residues]: [[f32; LANES]; 3],
    ) {
        let (mut group, offset) =
            (Group { step: Lanes(steps), ..Group::default() }, i32::from(unit.query_side().offset));
        for lane in 0..LANES {
            (group.reach.0[lane], group.residue.0[lane]) =
                (ROUNDED_UP * lengths[lane], ROUNDED_UP * residues[lane]);
            group.start.0[lane] = sums[lane].wrapping_mul(-offset);
        }
        self.groups.push(group);
        self.count += count;
    }
}

/// One query as signed bytes, for rows whose codec sums their products itself.
#[derive(Default)]
pub(super) struct SignedQuery {
    words: Vec<[u32; 4]>,
    /// As in [`Rounding`].
    step: f32,
    length: f32,
    residue: f32,
}

impl SignedQuery {
    pub fn load(&mut self, unit: Unit, query: &[f32]) {
        self.words.clear();
        Rounding { step: self.step, length: self.length, residue: self.residue, .. } =
            unit.round(query, ROW_SIDE, &mut self.words);
        self.words.resize(self.words.len().next_multiple_of(2), [0; 4]);
    }

    /// Padded with zeros.
    pub fn bytes(&self) -> &[[i8; 32]] {
        bytemuck::cast_slice(&self.words)
    }

    /// The most that a·b can be, given p·q and the row's step, ‖q‖ and ‖e‖.
    #[inline(always)]
    pub fn bound(&self, product: f32, [step, length, residue]: [f32; 3]) -> f32 {
        (product + ROUNDED_UP * (self.residue * length + self.length * residue)) * step * self.step
    }
}

/// So few queries wait for memory. Their products ask for later groups ahead of time.
const STREAMING_QUERIES: usize = 3;

/// Queries as bytes, an offset above their values, one after another.
#[derive(Default)]
pub(super) struct ByteQueries {
    words: Vec<[u32; 4]>,
    roundings: Vec<Rounding>,
}

impl ByteQueries {
    pub fn clear(&mut self) {
        self.words.clear();
        self.roundings.clear();
    }

    pub fn push(&mut self, unit: Unit, query: &[f32]) {
        self.roundings.push(unit.round(query, unit.query_side(), &mut self.words));
    }

    /// The last query stands in for those that are missing.
    #[inline]
    fn words_of(&self, query: usize, dim: usize) -> &[u32] {
        &self.words[query.min(self.roundings.len() - 1) * dim.div_ceil(LANES)..].as_flattened()
            [..dim.div_ceil(4)]
    }
}

/// Queries, rows and dimensions that fill AMX's tiles, or leave some over.
#[cfg(test)]
const TILED_SHAPES: [[usize; 3]; 5] =
    [[16, 1, 61], [32, 32, 128], [17, 70, 100], [49, 33, 384], [64, 48, 255]];

#[cfg(test)]
fn assert_close_bounds(
    unit: Unit,
    shapes: &[[usize; 3]],
    multiply: impl Fn(&ByteQueries, &ByteRows, usize, &mut [f32]),
) {
    let vector = |seed: usize, dim| {
        Vec::from_iter((0..dim).map(|at| ((seed * dim + at) as f32).powi(2).sin() * seed as f32))
    };
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    for &[queries, rows, dim] in shapes {
        let (mut left, mut right) = (ByteQueries::default(), ByteRows::default());
        (0..queries).for_each(|query| left.push(unit, &vector(query + 1, dim)));
        (0..rows).for_each(|row| right.push(unit, &vector(row + 2, dim)));
        let mut bounds = vec![f32::NAN; queries * rows];
        multiply(&left, &right, dim, &mut bounds);
        for (at, bound) in bounds.into_iter().enumerate() {
            let (query, row) = (vector(at / rows + 1, dim), vector(at % rows + 2, dim));
            let excess =
                (f64::from(bound) - dot(&query, &row)) / (dot(&query, &query) * dot(&row, &row)).sqrt();
            assert!((0.0..0.02).contains(&excess), "{unit:?}, {dim} dimensions, pair {at}: {excess}");
        }
    }
}

#[test]
fn each_unit_bounds_the_plain_product_closely() {
    let shapes = [[[1, 70, 32], [2, 16, 35], [3, 33, 384], [7, 1, 100], [11, 48, 47]], TILED_SHAPES];
    for unit in Unit::all() {
        assert_close_bounds(unit, shapes.as_flattened(), |queries, rows, dim, bounds| {
            unit.multiply(queries, rows, dim, bounds)
        });
    }
}
