//! Rows and queries as the tensor cores take them.

use std::ops::Range;

use warpnear_core::internal::{Buffer, Launch};
use warpnear_core::{Device, Metric, Result};
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::search::rows::Quads;
use warpnear_kernels::search::screen::bounds::Operand;
use warpnear_kernels::search::screen::centre::{CENTRE_SAMPLE, Centre};
use warpnear_kernels::search::screen::pack::{Pack, turns};
use warpnear_kernels::search::screen::tiles::Packed;
use warpnear_kernels::search::screen::{TILE_ROWS, Terms, bits, bytes, first_piece, slack, steps};
use warpnear_kernels::search::source::{Slice, Source};
use warpnear_kernels::search::{self, CENTRE};
use warpnear_kernels::simt::Global;

use super::{kernel_metric, kernel_rows, kernel_slice, matrix_searchers, multiprocessors};
use crate::Vectors;

const PACK_THREADS: usize = 128;

/// The most shared memory that a packing block keeps rows in: four of 4,096 columns.
const MOST_KEPT_BYTES: usize = 64 << 10;

/// The centre and metric that rows and their queries must both be packed with.
pub struct Frame {
    /// The centre, and then the scale. Bits need neither, and leave them unwritten.
    centre: Buffer<f32>,
    pub(super) metric: Metric,
    operand: Operand,
}

/// Whole tiles of packed vectors.
pub struct PackedRows {
    halves: Buffer<[u32; 4]>,
    terms: Buffer<Terms>,
    /// The [`halves`](Self::halves) of each.
    dim: usize,
    metric: Metric,
    pub(super) operand: Operand,
    pub(super) slack: f32,
}

/// How a packing block shares out its rows, and what it keeps of them until their norms are known.
struct Teams {
    lanes: u32,
    team_rows: usize,
    kept_bytes: usize,
}

impl Teams {
    const OF_BITS: Self = Self { lanes: bits::LANES, team_rows: 1, kept_bytes: 0 };

    fn new(device: &Device, count: usize, dim: usize) -> Self {
        // The widest team that wastes no more of its last turn than the narrowest.
        let covered = |lanes: u32| lanes * turns(dim as u32, lanes);
        let lanes = [32, 16].into_iter().find(|&lanes| 8 * covered(lanes) <= 9 * covered(8));
        let lanes = if dim > 1024 { 32 } else { lanes.unwrap_or(8) };
        let kept_bytes = PACK_THREADS * turns(dim as u32, lanes) as usize * size_of::<Quads>();
        let teams = PACK_THREADS / lanes as usize;
        let team_rows = match kept_bytes > MOST_KEPT_BYTES {
            true => lanes as usize,
            false => (count / (teams * 32 * multiprocessors(device))).next_power_of_two().min(8),
        };
        Self { lanes, team_rows, kept_bytes }
    }
}

impl Frame {
    /// Centres on a sample of `rows`, which are on the card.
    pub fn new(device: &Device, rows: Vectors<'_>, metric: Metric) -> Result<Self> {
        let operand = PackedRows::usual_operand(metric);
        let centre = Buffer::unwritten(device, PackedRows::halves(rows.dim(), operand) + 1)?;
        let (count, kernel_metric) = (rows.rows() as u32, kernel_metric(metric));
        let frame = Self { centre, metric, operand };
        if metric.reads_bits() {
            return Ok(frame);
        }
        let (centre, scale) = frame.centre_and_scale();
        let job = Centre { rows: kernel_rows(rows), count, metric: kernel_metric, centre, scale };
        // SAFETY: the kernel reads `rows` and writes `centre`.
        unsafe { device.launch(&CENTRE, Launch::new(1, 1024).shared(8 * CENTRE_SAMPLE), &job)? };
        Ok(frame)
    }

    /// The same frame, for vectors of bytes if they are `wanted`. Only a matrix is packed so.
    pub(super) fn in_bytes_if(self, wanted: bool) -> Self {
        Self { operand: if wanted { Operand::Bytes } else { self.operand }, ..self }
    }

    pub(super) fn operand(&self) -> Operand {
        self.operand
    }

    fn matrix_kernel(&self) -> &'static Kernel<Pack<Slice>> {
        if self.operand == Operand::Bytes { &search::bytes::PACK } else { matrix_searchers(self.metric).pack }
    }

    pub(super) fn dim(&self) -> usize {
        self.centre.len() - 1
    }

    /// The fields of a job.
    pub fn centre_and_scale(&self) -> (Global<f32>, Global<f32>) {
        (self.centre.global(), self.centre.global().offset(self.dim() as u64))
    }

    /// The centre, as a single vector.
    pub fn centre(&self) -> Vectors<'_> {
        crate::MatrixView::of_buffer(&self.centre, [1, self.dim()]).into()
    }

    /// Packs vectors that are on the card. Under `ip` and `hamming` they can serve only as queries.
    pub fn pack(&self, rows: Vectors<'_>) -> Result<PackedRows> {
        let packed = self.room(rows.rows())?;
        // SAFETY: the slice is borrowed memory of the card, and there is room for it.
        unsafe {
            self.pack_as(
                true,
                self.matrix_kernel(),
                kernel_slice(rows, 0),
                0..rows.rows(),
                packed.starting_at(0),
            )?
        };
        Ok(packed)
    }

    /// Packs vectors that are on the card, to be searched.
    pub fn pack_rows(&self, rows: Vectors<'_>) -> Result<PackedRows> {
        // SAFETY: the slice is borrowed memory of the card.
        unsafe { self.pack_slice(kernel_slice(rows, 0)) }
    }

    /// # Safety
    ///
    /// As for [`pack_source`](Self::pack_source).
    pub(super) unsafe fn pack_slice(&self, slice: Slice) -> Result<PackedRows> {
        // SAFETY: the caller vouches for the slice.
        unsafe { self.pack_source(self.matrix_kernel(), slice, positions(slice)) }
    }

    /// Packs a slice that starts a tile into its place among the rows of the whole matrix.
    ///
    /// # Safety
    ///
    /// As for [`pack_source`](Self::pack_source). `whole` is of this frame, and no other stream may be using that place.
    pub(super) unsafe fn pack_in_place(&self, slice: Slice, whole: &PackedRows) -> Result<()> {
        let positions = positions(slice);
        assert!(positions.end <= whole.terms.len());
        let place = whole.starting_at(positions.start);
        // SAFETY: there is room, and the caller vouches for the rest.
        unsafe { self.pack_as(false, self.matrix_kernel(), slice, positions, place) }
    }

    /// Room for this many vectors.
    pub(super) fn room(&self, count: usize) -> Result<PackedRows> {
        let (device, count) = (self.centre.device(), count.next_multiple_of(TILE_ROWS as usize));
        let (dim, slack) = match self.operand {
            Operand::Bytes => (PackedRows::halves(self.dim(), self.operand), bytes::slack(self.dim() as u32)),
            Operand::Halves | Operand::Bits => (self.dim(), slack(self.dim() as u32)),
        };
        let halves = Buffer::unwritten(device, count * 8 * steps(dim as u32) as usize)?;
        let terms = Buffer::unwritten(device, count)?;
        Ok(PackedRows { halves, terms, dim, metric: self.metric, operand: self.operand, slack })
    }

    /// Packs as rows the `positions` that query 0 has in `source`.
    ///
    /// # Safety
    ///
    /// The source must be live memory of the card, with rows of the centre's dimension.
    pub unsafe fn pack_source<S: Source>(
        &self,
        kernel: &'static Kernel<Pack<S>>,
        source: S,
        positions: Range<usize>,
    ) -> Result<PackedRows> {
        let packed = self.room(positions.len())?;
        // SAFETY: there is room, and the caller vouches for the source.
        unsafe { self.pack_as(false, kernel, source, positions, packed.starting_at(0))? };
        Ok(packed)
    }

    /// # Safety
    ///
    /// As for [`pack_source`](Self::pack_source), and `to` must have room for the positions.
    unsafe fn pack_as<S: Source>(
        &self,
        are_queries: bool,
        kernel: &'static Kernel<Pack<S>>,
        source: S,
        positions: Range<usize>,
        to: Packed,
    ) -> Result<()> {
        let (device, dim) = (self.centre.device(), self.dim());
        let count = positions.len().next_multiple_of(TILE_ROWS as usize);
        let Teams { lanes, team_rows, kept_bytes } =
            if self.metric.reads_bits() { Teams::OF_BITS } else { Teams::new(device, count, dim) };
        let (blocks, spills) =
            (count * lanes as usize / (PACK_THREADS * team_rows), kept_bytes > MOST_KEPT_BYTES);
        let spill = Buffer::unwritten(device, if spills { blocks * kept_bytes / 16 } else { 0 })?;
        let job = Pack {
            source,
            first: positions.start as u32,
            metric: kernel_metric(self.metric),
            are_queries,
            centre: self.centre.global(),
            lanes,
            team_rows: team_rows as u32,
            spill: spill.global(),
            halves: to.halves.cast(),
            terms: to.terms,
        };
        let shape =
            Launch::new(blocks, PACK_THREADS as u32).shared(if spills { 0 } else { kept_bytes as u32 });
        // SAFETY: the buffers are sized for this grid, and the caller vouches for the source.
        unsafe { device.launch(kernel, shape, &job) }
    }
}

fn positions(slice: Slice) -> Range<usize> {
    slice.first as usize..slice.first as usize + slice.count as usize
}

impl PackedRows {
    /// What a metric's vectors are packed as, unless bytes are chosen.
    pub(super) fn usual_operand(metric: Metric) -> Operand {
        if metric.reads_bits() { Operand::Bits } else { Operand::Halves }
    }

    /// The halves whose room a vector of `dim` elements takes.
    pub(super) fn halves(dim: usize, operand: Operand) -> usize {
        if operand == Operand::Halves { dim } else { bytes::halves(dim as u32) as usize }
    }

    /// What a packed vector of this many halves takes.
    pub fn row_bytes(dim: usize) -> usize {
        128 * steps(dim as u32) as usize + size_of::<Terms>()
    }

    pub(super) fn device(&self) -> &Device {
        self.terms.device()
    }

    pub(super) fn dim(&self) -> usize {
        self.dim
    }

    pub(super) fn metric(&self) -> Metric {
        self.metric
    }

    pub(super) fn bytes(&self) -> usize {
        self.halves.bytes() + self.terms.bytes()
    }

    pub(super) fn tiles(&self) -> usize {
        self.terms.len() / TILE_ROWS as usize
    }

    /// The job's field for the vectors from `first` on, which starts a tile.
    pub fn starting_at(&self, first: usize) -> Packed {
        assert!(first.is_multiple_of(TILE_ROWS as usize) && first <= self.terms.len());
        Packed {
            halves: self.halves.global().offset(first_piece(first as u32, steps(self.dim as u32))),
            terms: self.terms.global().offset(first as u64),
        }
    }
}
