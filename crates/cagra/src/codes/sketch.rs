//! The 4-bit copy of the rows, which a card's walks read where it is fine enough. The kernels' `sketch` describes it.

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::cagra::build::SKETCH;
use warpnear_kernels::cagra::grid;
use warpnear_kernels::cagra::sketch::{COLUMNS, Encode, LEVEL_STEPS, packed, unpacked};
use warpnear_search::internal::Table;
use warpnear_tensor::{Device, Result};

use super::Grid;

/// The spacings that are tried, in standard deviations of a column. The second is the best for Gaussian values.
const SPACINGS: [f32; 6] = [0.28, 0.35, 0.44, 0.55, 0.7, 0.9];

/// At this spacing the levels span the whole grid.
const WIDEST_SPACING: f32 = 17.0;

/// Where a sketch's sixteen levels lie, in steps of the 8-bit grid.
#[derive(Clone)]
pub(crate) struct SketchGrid {
    /// The middle of each column's.
    pub origins: Vec<f32>,
    pub spacing: f32,
}

impl SketchGrid {
    /// Those with the least squared error on some rows' 8-bit codes.
    pub fn fit(dim: usize, sample: &[&[u32]]) -> Self {
        let (mut sums, mut ranges) = (vec![[0i64; 2]; dim], vec![[i8::MAX, i8::MIN]; dim]);
        for row in sample {
            for (([sum, squares], [low, high]), &code) in sums.iter_mut().zip(&mut ranges).zip(signed(row)) {
                (*sum, *squares) = (*sum + i64::from(code), *squares + i64::from(code).pow(2));
                (*low, *high) = (code.min(*low), code.max(*high));
            }
        }
        let moments =
            Vec::from_iter(sums.iter().map(|sums| sums.map(|sum| sum as f32 / sample.len() as f32)));
        let variance =
            moments.iter().map(|[mean, square]| (square - mean * mean).max(0.0)).sum::<f32>() / dim as f32;
        let tried = SPACINGS.par_iter().map(|share| {
            let spacing = (share * variance.sqrt()).clamp(1.0, WIDEST_SPACING);
            // The levels are centred on the mean, but none is wasted past the end of a lopsided column.
            let origin = |(&[mean, _], &[low, high]): (&[f32; 2], &[i8; 2])| {
                let ends = [f32::from(low) + 7.5 * spacing, f32::from(high) - 7.5 * spacing];
                mean.clamp(ends[0].min(ends[1]), ends[0].max(ends[1]))
            };
            let levels = Self { origins: moments.iter().zip(&ranges).map(origin).collect(), spacing };
            (sample.iter().map(|row| levels.squared_error(row)).sum::<f32>(), levels)
        });
        Vec::from_par_iter(tried).into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("some are tried").1
    }

    /// Rounding gives a twelfth of a squared spacing, and clamping the rest.
    fn squared_error(&self, row: &[u32]) -> f32 {
        let reach = 7.5 * self.spacing;
        let clamped =
            |(&code, origin): (&i8, &f32)| ((f32::from(code) - origin).abs() - reach).max(0.0).powi(2);
        let rounded = self.origins.len() as f32 * self.spacing.powi(2) / 12.0;
        rounded + signed(row).iter().zip(&self.origins).map(clamped).sum::<f32>()
    }

    pub fn suit(&self, grid: &Grid) -> bool {
        !grid.is_unsigned()
            && (1.0..=WIDEST_SPACING).contains(&self.spacing)
            && self.origins.len() == grid.centre.len()
            && self.grid(grid).is_valid()
    }

    /// The grid that has a level at every sixteenth step.
    pub fn grid(&self, fine: &Grid) -> Grid {
        let centre =
            fine.centre.iter().zip(&self.origins).map(|(centre, origin)| centre + origin * fine.step);
        Grid {
            centre: centre.collect(),
            step: fine.step * (self.spacing / LEVEL_STEPS),
            metric: fine.metric,
            levels: None,
        }
    }

    /// Turns rows of 8-bit codes, each of this many `words`, into those on that grid.
    pub fn coarsen(&self, rows: &mut [u32], words: usize) {
        let (mut origins, inverse) = (self.origins.clone(), self.spacing.recip());
        origins.resize(4 * words, 0.0);
        for row in rows.chunks_exact_mut(words) {
            for (codes, origins) in row.as_chunks_mut().0.iter_mut().zip(bytemuck::cast_slice(&origins)) {
                let word = packed(*codes, *origins, inverse);
                *codes = [0, 1].map(|half| unpacked(word, half));
            }
        }
    }

    /// What turns a score on that grid into one on the 8-bit grid. A squared distance has two factors in steps.
    pub fn unit(&self, fine: &Grid) -> f32 {
        (self.spacing / LEVEL_STEPS).powi(if fine.metric.is_similarity() { 1 } else { 2 })
    }
}

fn signed(words: &[u32]) -> &[i8] {
    bytemuck::cast_slice(words)
}

/// A sketch on a card.
pub(crate) struct Sketch {
    pub table: Table<u32>,
    /// Its grid's centre and its levels' origins, with a value for each code of a row.
    centre: Buffer<f32>,
    origins: Buffer<f32>,
    spacing: f32,
    step: f32,
    pub unit: f32,
}

impl Sketch {
    /// Room for this many rows, if the grid has levels and the device is a card.
    pub fn unwritten(device: &Device, fine: &Grid, rows: usize) -> Result<Option<Self>> {
        let Some(levels) = fine.levels.as_ref().filter(|_| !device.is_cpu()) else { return Ok(None) };
        let (grid, columns) = (levels.grid(fine), fine.centre.len().next_multiple_of(COLUMNS));
        let padded = |mut values: Vec<f32>| {
            values.resize(columns, 0.0);
            Buffer::from_vec(device, values)
        };
        Ok(Some(Self {
            table: Table::unwritten(device, rows, columns / 8)?,
            centre: padded(grid.centre)?,
            origins: padded(levels.origins.clone())?,
            spacing: levels.spacing,
            step: grid.step,
            unit: levels.unit(fine),
        }))
    }

    /// Encodes `count` rows from `first` on, given the 8-bit codes of all.
    pub fn encode(&mut self, fine: &Table<u32>, first: usize, count: usize) -> Result<()> {
        assert!(first + count <= self.table.capacity().min(fine.capacity()));
        let from = |table: &Table<u32>| table.buffer.global().offset((first * table.columns) as u64);
        let job = Encode {
            count: count as u32,
            fine: from(fine).cast(),
            fine_words: fine.columns as u32,
            origins: self.origins.global().cast(),
            inverse_spacing: self.spacing.recip(),
            sketch: from(&self.table),
            words: self.table.columns as u32,
        };
        // SAFETY: both tables have these rows, and there is an origin for each code.
        unsafe { fine.device().launch(&SKETCH, Launch::covering(count * self.table.columns), &job) }
    }

    /// A query has a byte for each code, and so twice a row's words.
    pub fn kernel_grid(&self) -> grid::Grid {
        grid::Grid {
            centre: self.centre.global().cast(),
            inverse_step: self.step.recip(),
            words: 2 * self.table.columns as u32,
            unsigned: false,
        }
    }

    pub fn bytes(&self) -> usize {
        self.table.buffer.bytes() + self.centre.bytes() + self.origins.bytes()
    }
}
