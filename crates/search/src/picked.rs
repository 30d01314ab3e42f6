//! Copies of chosen rows, so that a search reads no others.

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, Launch, Mapping, piece_rows, try_collect, try_vec};
use warpnear_kernels::search::pick::{RENAME, Rename};
use warpnear_tensor::internal::Staging;

use crate::cpu::widen;
use crate::goal::Goal;
use crate::table::{RowsMut, column, picks};
use crate::{Device, ElementType, MatrixView, Neighbors, NeighborsMut, Result, Vectors};

/// Contiguous vectors of any element type, in memory of their own.
pub struct Picked {
    /// Words, so that the rows are aligned for every element type.
    words: Buffer<u32>,
    /// The rows, and the bytes of each.
    shape: [usize; 2],
    element: ElementType,
}

impl Picked {
    /// Room for `shape[0]` rows of `shape[1]` bytes, which must be written before they are read.
    pub fn unwritten(device: &Device, shape: [usize; 2], element: ElementType) -> Result<Self> {
        Ok(Self { words: Buffer::unwritten(device, (shape[0] * shape[1]).div_ceil(4))?, shape, element })
    }

    /// The rows with these numbers, on the device that has them. A card may only queue the work.
    pub fn new<N: Copy + Into<i64>>(rows: Vectors<'_>, numbers: &[N]) -> Result<Self> {
        let numbers =
            try_collect(numbers.iter().map(|&number| number.into().try_into().unwrap_or(u32::MAX)))?;
        // SAFETY: `picks` checks the numbers.
        unsafe { Self::at(rows, column(&picks(rows.device(), &numbers, rows.rows())?)) }
    }

    /// The same for ascending numbers. Of a mapped index, whose pages around each row become resident too, no more than
    /// a piece is at a time.
    pub fn in_order(rows: Vectors<'_>, numbers: &[u32]) -> Result<Self> {
        let bytes = rows.bytes();
        if !rows.device().is_cpu() || Mapping::holding(bytes.host_span()).is_none() {
            return Self::new(rows, numbers);
        }
        let (width, piece) = (bytes.columns(), piece_rows(rows.rows(), bytes.columns()));
        let mut picked = Self::unwritten(rows.device(), [numbers.len(), width], rows.element_type())?;
        let mut room = bytemuck::cast_slice_mut::<u32, u8>(picked.words.host_mut()).chunks_mut(width);
        for own in numbers.chunk_by(|&a, &b| a as usize / piece == b as usize / piece) {
            own.iter().zip(&mut room).for_each(|(&row, to)| to.copy_from_slice(bytes.host_row(row as usize)));
            bytes.slice_rows(own[0] as usize..own[own.len() - 1] as usize + 1)?.let_go();
        }
        Ok(picked)
    }

    /// # Safety
    ///
    /// The numbers must be a contiguous column on the rows' device, and each must be a row.
    pub(crate) unsafe fn at(rows: Vectors<'_>, numbers: MatrixView<'_, u32>) -> Result<Self> {
        let (device, shape) = (rows.device(), [numbers.rows(), rows.bytes().columns()]);
        let mut picked = Self::unwritten(device, shape, rows.element_type())?;
        // SAFETY: the new buffer has these rows.
        let to = unsafe { RowsMut::new(device, picked.words.as_mut_ptr().cast(), shape) };
        to.fill(rows.bytes(), Some(numbers)).map(|()| picked)
    }

    /// The values as `f32`, on the host.
    pub fn to_floats(&self) -> Result<Vec<f32>> {
        let (rows, mut staging) = (self.vectors(), Staging::default());
        let mut values = try_vec(rows.rows() * rows.dim())?;
        widen(self.element, rows.on(&Device::cpu(), &mut staging)?.bytes().host_span(), &mut values);
        Ok(values)
    }

    /// Has `write` fill in each row of a copy in host memory.
    pub fn fill_host(&mut self, write: impl Fn(usize, &mut [u8]) + Sync) {
        let [rows, bytes] = self.shape;
        let all = &mut bytemuck::cast_slice_mut::<u32, u8>(self.words.host_mut())[..rows * bytes];
        all.par_chunks_exact_mut(bytes).enumerate().with_min_len(256).for_each(|(row, to)| write(row, to));
    }

    /// The rows as bytes.
    pub fn bytes(&self) -> MatrixView<'_, u8> {
        MatrixView::of_bytes_in(&self.words, self.shape)
    }

    /// The rows.
    pub fn vectors(&self) -> Vectors<'_> {
        Vectors::from_bytes(self.bytes(), self.element)
    }
}

/// Replaces each id that is a place in `names` with the name there. A card may only queue the work.
pub fn rename(found: &mut NeighborsMut<'_>, names: &Buffer<i64>) -> Result<()> {
    assert!(names.device() == found.device());
    if names.device().is_cpu() {
        found.host().0.iter_mut().for_each(|id| *id = *names.host().get(*id as usize).unwrap_or(id));
        return Ok(());
    }
    let (count, places) = (found.queries() * found.k(), names.len() as u64);
    let job = Rename { ids: found.global().0, names: names.global(), places, count: count as u64 };
    // SAFETY: both are on the card, and the kernel checks each id.
    unsafe { names.device().launch(&RENAME, Launch::covering(count), &job) }
}

/// Replaces the results of the `chosen` queries with those that `find` writes for them. All is on one device.
pub fn redo(
    queries: Vectors<'_>,
    chosen: &[u32],
    out: &mut NeighborsMut<'_>,
    find: impl FnOnce(Vectors<'_>, NeighborsMut<'_>) -> Result<()>,
) -> Result<()> {
    if chosen.is_empty() {
        return Ok(());
    }
    let (device, picked) = (out.device(), Picked::new(queries, chosen)?);
    let found = Neighbors::filled_by(device, [chosen.len(), out.k()], |out| find(picked.vectors(), out))?;
    scatter(&found, &picks(device, chosen, out.queries())?, out)
}

/// What [`redo`] copies for each query that it is given.
pub fn redone_bytes(queries: Vectors<'_>, k: usize) -> usize {
    queries.bytes().columns() + k * Neighbors::RESULT_BYTES
}

/// Like [`redo`], for any goal.
pub fn redo_goal(
    queries: Vectors<'_>,
    chosen: &[u32],
    goal: &mut Goal<'_>,
    find: impl FnOnce(Vectors<'_>, Goal<'_>) -> Result<()>,
) -> Result<()> {
    let Some(radius) = goal.radius else {
        return redo(queries, chosen, &mut goal.out, |queries, out| find(queries, Goal::nearest(out)));
    };
    let (device, all, picked) = (goal.out.device(), goal.out.queries(), Picked::new(queries, chosen)?);
    let (mut found, mut counts) = Goal::room_within(device, [chosen.len(), goal.out.k()])?;
    find(picked.vectors(), Goal::within(radius.distance, found.as_mut()?, &mut counts))?;
    let (places, start) = (picks(device, chosen, all)?, std::ptr::with_exposed_provenance_mut(radius.counts));
    // SAFETY: the goal borrows a count for each query.
    let to = unsafe { RowsMut::new(device, start, [all, size_of::<u32>()]) };
    to.scatter(MatrixView::of_buffer(&counts, [chosen.len(), 1]).bytes(), column(&places))?;
    scatter(&found, &places, &mut goal.out)
}

fn scatter(found: &Neighbors, places: &Buffer<u32>, out: &mut NeighborsMut<'_>) -> Result<()> {
    let [ids, distances] = out.rows_mut();
    ids.scatter(found.ids.view().bytes(), column(places))?;
    distances.scatter(found.distances.view().bytes(), column(places))
}
