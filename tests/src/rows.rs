//! Seeded data sets on the host.

use std::f32::consts::TAU;
use std::sync::OnceLock;

use rand::{Rng, SeedableRng};
use warpnear_tensor::{Device, ElementType, Result, Vectors, bf16, f16};

use crate::{Layout, Placed};

/// Every element type.
pub const ELEMENT_TYPES: [ElementType; 5] =
    [ElementType::F32, ElementType::F16, ElementType::Bf16, ElementType::U8, ElementType::I8];

/// The tests' source of random numbers.
pub type Random = rand_chacha::ChaCha8Rng;

/// The same numbers for the same seed.
pub fn random(seed: u64) -> Random {
    Random::seed_from_u64(seed)
}

fn normal(random: &mut Random) -> f32 {
    (-2.0 * (1.0 - random.random::<f32>()).ln()).sqrt() * (TAU * random.random::<f32>()).cos()
}

/// Vectors of one element type. `&Rows` is an input in host memory; [`on`](Self::on) makes one on a device.
pub struct Rows {
    /// Each is exactly a value of the element type.
    values: Vec<f32>,
    dim: usize,
    element: ElementType,
    on_host: OnceLock<Placed>,
}

impl Rows {
    /// f32 rows of `dim` values each.
    pub fn from_values(values: Vec<f32>, dim: usize) -> Self {
        assert!(values.len().is_multiple_of(dim));
        Self { values, dim, element: ElementType::F32, on_host: OnceLock::new() }
    }

    /// f32 rows of `value(row, column)`.
    pub fn from_fn([rows, dim]: [usize; 2], mut value: impl FnMut(usize, usize) -> f32) -> Self {
        Self::from_values((0..rows * dim).map(|index| value(index / dim, index % dim)).collect(), dim)
    }

    /// Standard normal values. A longer set with the same seed and dimension begins with the shorter one.
    pub fn gaussian(shape: [usize; 2], seed: u64) -> Self {
        let mut random = random(seed);
        Self::from_fn(shape, |_, _| normal(&mut random))
    }

    /// Rows a quarter of a unit, in each column, from one of `clusters` standard normal centres. The centres
    /// do not depend on the seed, so two seeds give a base and its queries.
    pub fn clustered(shape: [usize; 2], clusters: usize, seed: u64) -> Self {
        let (centres, mut random, mut centre) = (Self::gaussian([clusters, shape[1]], !0), random(seed), 0);
        Self::from_fn(shape, |_, column| {
            if column == 0 {
                centre = random.random_range(0..clusters);
            }
            centres.row(centre)[column] + 0.25 * normal(&mut random)
        })
    }

    /// The nearest values of another type. For bytes, a unit becomes 32 steps, about 0 (i8) or 128 (u8).
    pub fn converted(&self, element: ElementType) -> Self {
        let mut rows = self.map(|value| match element {
            ElementType::F16 => f16::from_f32(value).to_f32(),
            ElementType::Bf16 => bf16::from_f32(value).to_f32(),
            ElementType::U8 => f32::from((value * 32.0 + 128.0).round() as u8),
            ElementType::I8 => f32::from((value * 32.0).round() as i8),
            _ => value,
        });
        rows.element = element;
        rows
    }

    /// u8 rows with a bit for each value, which is set if that is positive. The dimension is a multiple of 8.
    pub fn signs(&self) -> Self {
        assert!(self.dim.is_multiple_of(8));
        let byte = |values: &[f32]| values.iter().fold(0u8, |byte, &value| byte << 1 | u8::from(value > 0.0));
        let bytes = self.values.chunks(8).map(|values| byte(values).into()).collect();
        Self { element: ElementType::U8, ..Self::from_values(bytes, self.dim / 8) }
    }

    /// u8 rows of `byte(row, column)`.
    pub fn from_bytes(shape: [usize; 2], mut byte: impl FnMut(usize, usize) -> u8) -> Self {
        Self { element: ElementType::U8, ..Self::from_fn(shape, |row, column| byte(row, column).into()) }
    }

    /// f32 rows of each value, changed.
    pub fn map(&self, change: impl FnMut(f32) -> f32) -> Self {
        Self::from_values(self.values.iter().copied().map(change).collect(), self.dim)
    }

    /// A copy of the rows named, which may repeat.
    pub fn select(&self, rows: impl IntoIterator<Item = usize>) -> Self {
        let values = rows.into_iter().flat_map(|row| self.row(row)).copied().collect();
        Self { element: self.element, ..Self::from_values(values, self.dim) }
    }

    /// These rows and then `more`.
    pub fn followed_by(&self, more: &Self) -> Self {
        assert_eq!((self.dim, self.element), (more.dim, more.element));
        Self { element: self.element, ..Self::from_values([self.values(), more.values()].concat(), self.dim) }
    }

    /// Puts a NaN, +∞ or −∞, in turn, into one column of each of `rows`.
    #[must_use]
    pub fn spoiled(mut self, rows: impl IntoIterator<Item = usize>) -> Self {
        assert!(self.element.size() > 1, "bytes are always finite");
        for (turn, row) in rows.into_iter().enumerate() {
            let column = (self.dim - 1 + 7 * turn) % self.dim;
            self.row_mut(row)[column] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY][turn % 3];
        }
        self
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.values.len() / self.dim
    }

    /// The length of each row.
    pub fn dim(&self) -> usize {
        self.dim
    }

    /// What the rows are made of when they are an input.
    pub fn element_type(&self) -> ElementType {
        self.element
    }

    /// Every value, row after row.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// One row.
    #[inline]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values[row * self.dim..][..self.dim]
    }

    /// One row, to be given values that the element type can hold.
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        self.on_host.take();
        &mut self.values[row * self.dim..][..self.dim]
    }

    /// Whether a row has no NaN or infinity.
    pub fn is_finite(&self, row: usize) -> bool {
        self.row(row).iter().all(|value| value.is_finite())
    }

    /// A contiguous copy on `device`.
    pub fn on(&self, device: &Device) -> Result<Placed> {
        self.laid_out(device, Layout::CONTIGUOUS)
    }

    /// A copy on `device` with gaps between its rows.
    pub fn laid_out(&self, device: &Device, layout: Layout) -> Result<Placed> {
        Placed::new(self, device, layout)
    }

    /// The rows as an input in host memory.
    pub fn vectors(&self) -> Vectors<'_> {
        self.on_host.get_or_init(|| self.on(&Device::cpu()).expect("the host has room")).vectors()
    }
}

impl<'a> From<&'a Rows> for Vectors<'a> {
    fn from(rows: &'a Rows) -> Self {
        rows.vectors()
    }
}
