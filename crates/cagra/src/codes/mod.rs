//! The 8-bit copy of the rows, which walks read in their place wherever it ranks neighbours well enough.

mod cpu;
mod gpu;
mod sketch;
mod trial;

use std::ops::Range;

use warpnear_core::internal::Buffer;
use warpnear_kernels::cagra::grid::REACH;
use warpnear_search::internal::{Table, row_scales};
use warpnear_tensor::{Device, ElementType, Metric, Result, Vectors};

pub(crate) use self::cpu::{CodedQuery, widen_codes};
pub(crate) use self::sketch::{Sketch, SketchGrid};
use crate::params::Config;

/// A grid that later rows have outgrown is replaced by one that is this much wider than all need, so that it lasts.
const HEADROOM: f32 = 1.125;

/// A value this many steps past the grid's last point is still only rounded.
const ROUNDED_STEPS: f32 = 0.5;

/// The points that codes stand for: the same steps in every column, from that column's centre. It holds every row,
/// so the error of a code is known.
#[derive(Clone)]
pub(crate) struct Grid {
    pub centre: Vec<f32>,
    pub step: f32,
    /// Under cosine, rows have unit length before they are encoded. Under L1, codes are unsigned.
    pub metric: Metric,
    /// Those of a sketch, if one is fine enough.
    pub levels: Option<SketchGrid>,
}

pub(crate) struct Codes {
    pub grid: Grid,
    /// The grid's centre on the device, with a value for each code of a row.
    centre: Buffer<f32>,
    pub table: Table<u32>,
    /// On a card, if the grid has levels.
    pub sketch: Option<Sketch>,
}

/// How closely a new grid fits the rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    Tight,
    Roomy,
}

/// Rows on a device, with what each is multiplied by if that is not 1.
struct Scaled<'a> {
    rows: Vectors<'a>,
    scales: Option<Buffer<f32>>,
}

/// The passes over rows that each back end has.
struct Backend {
    ranges: fn(&Scaled<'_>) -> Result<Vec<[f32; 2]>>,
    encode: fn(&mut Codes, &Scaled<'_>, usize) -> Result<()>,
}

impl<'a> Scaled<'a> {
    fn new(rows: Vectors<'a>, metric: Metric) -> Result<Self> {
        Ok(Self { rows, scales: (metric.normalizes()).then(|| row_scales(rows, true)).transpose()? })
    }

    /// The least and the greatest value of each column.
    fn ranges(&self) -> Result<Vec<[f32; 2]>> {
        (self.backend().ranges)(self)
    }

    fn backend(&self) -> Backend {
        match self.rows.device().is_cpu() {
            true => Backend { ranges: |rows| Ok(cpu::ranges(rows)), encode: cpu::encode },
            false => Backend { ranges: gpu::ranges, encode: gpu::encode },
        }
    }
}

impl Grid {
    /// The grid of [`Codes::fit`].
    pub fn fit(rows: Vectors<'_>, config: Config, fit: Fit) -> Result<Option<Self>> {
        if config.metric.reads_bits() {
            return Ok(None);
        }
        let grid = Self::around(&Scaled::new(rows, config.metric)?, config.metric, fit)?;
        grid.map_or(Ok(None), |grid| trial::approved(grid, rows, config.seed))
    }

    /// What a row's codes take on a device, with its sketch.
    pub fn row_bytes(&self, device: &Device) -> usize {
        let has_sketch = self.levels.is_some() && !device.is_cpu();
        4 * self.words() + if has_sketch { self.centre.len().div_ceil(2) } else { 0 }
    }

    /// A grid that holds the rows, unless their range is too extreme for one.
    fn around(scaled: &Scaled<'_>, metric: Metric, fit: Fit) -> Result<Option<Self>> {
        let (ranges, element) = (scaled.ranges()?, scaled.rows.element_type());
        let middles = ranges.iter().map(|[low, high]| low / 2.0 + high / 2.0);
        let grid = if element.size() == 1 && scaled.scales.is_none() {
            // Bytes lose nothing.
            let of_type = if element == ElementType::U8 { 128.0 } else { 0.0 };
            let centre = middles.map(|middle| if fit == Fit::Roomy { of_type } else { middle.ceil() });
            Self { centre: centre.collect(), step: 1.0, metric, levels: None }
        } else {
            let widest = ranges.iter().map(|[low, high]| high / 2.0 - low / 2.0).fold(0.0, f32::max);
            let reach = if fit == Fit::Roomy { REACH / HEADROOM } else { REACH };
            Self {
                centre: middles.collect(),
                step: if widest > 0.0 { widest / reach } else { 1.0 },
                metric,
                levels: None,
            }
        };
        Ok(grid.is_valid().then_some(grid))
    }

    fn holds(&self, scaled: &Scaled<'_>) -> Result<bool> {
        let [below, above] = [REACH + 1.0, REACH].map(|steps| (steps + ROUNDED_STEPS) * self.step);
        let mut columns = scaled.ranges()?.into_iter().zip(&self.centre);
        // The centre is itself rounded, which shows where the rows are far from zero.
        let lost = |centre: f32| centre.abs() * f32::EPSILON;
        Ok(!columns.any(|([low, high], &centre)| {
            centre - low > below + lost(centre) || high - centre > above + lost(centre)
        }))
    }

    pub fn is_valid(&self) -> bool {
        !self.metric.reads_bits()
            && self.step > 0.0
            && self.step.is_normal()
            && self.centre.iter().all(|value| value.is_finite())
    }

    /// The words of a row's codes.
    fn words(&self) -> usize {
        self.centre.len().next_multiple_of(16) / 4
    }

    fn is_unsigned(&self) -> bool {
        !self.metric.has_product_bound()
    }
}

impl Codes {
    /// Codes for rows that are on their device, or none if no grid is fine enough for them. Packed bits need none.
    pub fn fit(rows: Vectors<'_>, config: Config, fit: Fit) -> Result<Option<Self>> {
        Grid::fit(rows, config, fit)?.map(|grid| Self::of(grid, rows)).transpose()
    }

    /// Encodes rows that are on their device, on a grid that was fitted to them.
    pub fn of(grid: Grid, rows: Vectors<'_>) -> Result<Self> {
        let scaled = Scaled::new(rows, grid.metric)?;
        Self::of_scaled(grid, &scaled)
    }

    /// Encodes rows that are on their device: on this grid if it holds them, and else as [`fit`](Self::fit) does.
    pub fn on(grid: Grid, rows: Vectors<'_>, config: Config) -> Result<Option<Self>> {
        let scaled = Scaled::new(rows, grid.metric)?;
        match rows.rows() == 0 || grid.holds(&scaled)? {
            true => Self::of_scaled(grid, &scaled).map(Some),
            false => Self::fit(rows, config, Fit::Roomy),
        }
    }

    fn of_scaled(grid: Grid, scaled: &Scaled<'_>) -> Result<Self> {
        let table = Table::unwritten(scaled.rows.device(), scaled.rows.rows(), grid.words())?;
        let mut codes = Self::holding(grid, table)?;
        codes.encode(scaled, 0)?;
        Ok(codes)
    }

    fn holding(grid: Grid, table: Table<u32>) -> Result<Self> {
        let mut centre = grid.centre.clone();
        centre.resize(4 * grid.words(), 0.0);
        let sketch = Sketch::unwritten(table.device(), &grid, table.capacity())?;
        Ok(Self { grid, centre: Buffer::from_vec(table.device(), centre)?, table, sketch })
    }

    /// Encodes the `new` ones of `rows` too, if the grid holds them. Returns whether it did.
    pub fn extend(&mut self, rows: Vectors<'_>, new: Range<usize>) -> Result<bool> {
        let scaled = Scaled::new(rows.slice_rows(new.clone())?, self.grid.metric)?;
        if !self.grid.holds(&scaled)? {
            return Ok(false);
        }
        self.table.reserve(new.start, new.len())?;
        self.sketch.iter_mut().try_for_each(|sketch| sketch.table.reserve(new.start, new.len()))?;
        self.encode(&scaled, new.start).map(|()| true)
    }

    fn encode(&mut self, scaled: &Scaled<'_>, first: usize) -> Result<()> {
        assert!(first + scaled.rows.rows() <= self.table.capacity());
        (scaled.backend().encode)(self, scaled, first)?;
        self.sketch_rows(first, scaled.rows.rows())
    }

    fn sketch_rows(&mut self, first: usize, count: usize) -> Result<()> {
        self.sketch.iter_mut().try_for_each(|sketch| sketch.encode(&self.table, first, count))
    }

    pub fn to_device(&self, device: &Device, rows: usize) -> Result<Self> {
        let mut codes = Self::holding(self.grid.clone(), Table::from_view(device, self.table.view(rows))?)?;
        codes.sketch_rows(0, rows).map(|()| codes)
    }

    pub fn bytes(&self) -> usize {
        self.centre.bytes() + self.table.buffer.bytes() + self.sketch.as_ref().map_or(0, Sketch::bytes)
    }
}
