//! Upper bounds on inner products from vectors that are rounded to bytes, at two to four times the speed of `f32`.
//!
//! In units of its own step, a vector is `a = p + d`, with whole numbers `p` of up to 127 in size. With `b = q + e`,
//! a·b = p·q + d·q + a·e, which is at most p·q + ‖d‖ (‖b‖ + ‖e‖) + ‖a‖ ‖e‖. The rounding of that sum is far
//! below what is allowed for in an `f32` product. A vector that is not finite gives nonsense.

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "absent.rs")]
mod unit;
#[cfg(target_arch = "x86_64")]
mod vnni;

pub(super) use unit::Unit;

/// How many rows are multiplied side by side: the values of the widest vector register.
const LANES: usize = 16;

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
    words: Vec<Lanes<u32>>,
    groups: Vec<Group>,
    latest: Vec<[u32; 4]>,
}

impl ByteRows {
    pub fn bytes(&self) -> usize {
        self.words.capacity() * size_of::<Lanes<u32>>() + self.groups.capacity() * size_of::<Group>()
    }

    pub fn clear(&mut self) {
        self.count = 0;
        self.groups.clear();
    }

    pub fn push(&mut self, unit: Unit, row: &[f32]) {
        let (words, group, lane) = (row.len().div_ceil(4), self.count / LANES, self.count % LANES);
        if lane == 0 {
            self.groups.push(Group::default());
            self.words.resize(self.words.len().max((group + 1) * words), Lanes::default());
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
}

/// Queries as unsigned bytes, an offset above their values, one after another.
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
