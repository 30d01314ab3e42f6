//! Finding a near centroid among very many, without meeting them all.
//!
//! The centroids are clustered into *districts*, and each is listed in the several that are nearest to it. A row then
//! meets the districts' centres, and the centroids that its nearest lists.

use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, check_interrupt, try_collect};
use warpnear_search::internal::cpu::Groups;
use warpnear_search::internal::{Picked, Scan, Scratch, Sorted};
use warpnear_tensor::internal::{batches, finished};
use warpnear_tensor::{Device, Matrix, MatrixView, Result, Vectors};

use super::{Prepared, cluster_metric};
use crate::kmeans::KMeansParams;
use crate::kmeans::train::train_centroids;

/// How many centroids make a district, and in how many each is listed. A row meets about their product.
const DISTRICT_CENTROIDS: usize = 512;
const LISTINGS: usize = 16;
const ITERATIONS: usize = 6;

/// Fewer centroids than this are met about as soon all together.
const MANY_CENTROIDS: usize = 4 * DISTRICT_CENTROIDS * LISTINGS;

/// What each district's centroids take to ready, counted in rows that meet all centroids: on a CPU, and on a card.
const READYING_ROWS: [usize; 2] = [16, 256];

/// One district has too few rows to fill a card, so this many are served at a time, each from its own thread.
const STREAMS: usize = 6;

/// What a row takes in scratch memory while it is sorted.
const SORTING_BYTES: usize = 16;

/// What takes rows on a device into the space of the centroids.
pub type Transform<'a> = &'a (dyn Fn(Vectors<'_>) -> Result<Matrix<f32>> + Sync);

pub(crate) struct Districts {
    centres: Matrix<f32>,
    prepared: Prepared,
    /// The centroids that each lists, which are never none.
    listed: Sorted,
    by_angle: bool,
}

impl Districts {
    /// Whether they save time for these rows, on the rows' device or a card.
    pub fn pay(centroids: &Matrix<f32>, rows: usize) -> bool {
        let readying = READYING_ROWS[usize::from(!centroids.device().is_cpu())];
        centroids.rows() >= MANY_CENTROIDS && rows >= readying * centroids.rows() / DISTRICT_CENTROIDS
    }

    pub fn new(centroids: &Matrix<f32>, by_angle: bool) -> Result<Self> {
        let (device, count) = (centroids.device(), centroids.rows() / DISTRICT_CENTROIDS);
        let params = KMeansParams::new(count).cells().iterations(ITERATIONS).spherical(by_angle);
        let all = train_centroids(device, centroids.into(), &params, "districts")?;
        let scan = Scan::new((&all).into(), cluster_metric(by_angle).ranking());
        let nearest = scan.nearest(Scratch::of(device), centroids.into(), LISTINGS)?.ids.to_vec()?;
        // A centre that is the twin of another may list nothing.
        let mut used = vec![false; count];
        nearest
            .iter()
            .filter_map(|&centre| usize::try_from(centre).ok())
            .for_each(|centre| used[centre] = true);
        let kept = Vec::from_iter((0..count as u32).filter(|&centre| used[centre as usize]));
        let renumbered =
            |&centre: &i64| kept.binary_search(&(centre as u32)).map_or(u32::MAX, |place| place as u32);
        let groups = Groups::new(&try_collect(nearest.iter().map(renumbered))?, kept.len())?;
        let values = Picked::new((&all).into(), &kept)?.to_floats()?;
        let centres = Matrix::from_vec(device, values, [kept.len(), centroids.columns()])?;
        let listed = Sorted::of_groups(device, &groups, LISTINGS as u32, centroids.rows())?;
        Ok(Self { prepared: Prepared::new(centres.view(), by_angle)?, centres, listed, by_angle })
    }

    /// How many rows are sorted at once. Each district is readied again for every such batch.
    pub fn batch_rows(device: &Device) -> usize {
        Scratch::of(device).bytes / 8 / SORTING_BYTES
    }

    /// For each of `rows`, which are on the device, the nearest of the `centroids` in its district.
    pub fn assign(
        &self,
        centroids: &Matrix<f32>,
        rows: Vectors<'_>,
        transform: Option<Transform<'_>>,
    ) -> Result<Buffer<u32>> {
        in_batches(rows, Self::batch_rows(rows.device()), |rows| {
            self.assign_batch(centroids, rows, transform)
        })
    }

    fn assign_batch(
        &self,
        centroids: &Matrix<f32>,
        rows: Vectors<'_>,
        transform: Option<Transform<'_>>,
    ) -> Result<Buffer<u32>> {
        let transformed_bytes = transform.map_or(0, |_| centroids.columns() * size_of::<f32>());
        let assign =
            |prepared: &Prepared, scratch: Scratch<'_>, targets: MatrixView<'_, f32>, rows: Vectors<'_>| {
                let transformed = transform.map(|transform| transform(rows)).transpose()?;
                prepared.assign(scratch, targets, transformed.as_ref().map_or(rows, Into::into), || Ok(()))
            };
        let scratch = Scratch::of(rows.device());
        // A row that is not finite has no district, and that also stands for no centroid.
        let nearest = in_batches(
            rows,
            (scratch.bytes / 4).checked_div(transformed_bytes).unwrap_or(usize::MAX),
            |rows| assign(&self.prepared, scratch, self.centres.view(), rows),
        )?;
        // SAFETY: each row has one of the centres, or none.
        let sorted = unsafe { Sorted::by_labels(&nearest, self.centres.rows())? };
        let nearest = Mutex::new(nearest);
        // Each stream has its share of the budget.
        let scratch = Scratch { bytes: scratch.bytes / STREAMS, ..scratch };
        let serve = |district: usize| {
            let (places, among) = (sorted.places(district), self.listed.places(district));
            let listed = self.listed.pick(centroids.into(), among.clone())?;
            let listed = listed.vectors().downcast().expect("centroids are f32");
            let prepared = Prepared::new(listed, self.by_angle)?;
            batches(places.len(), scratch.bytes / 4 / (rows.bytes().columns() + transformed_bytes))
                .try_for_each(|part| {
                    let part = places.start + part.start..places.start + part.end;
                    let chosen =
                        assign(&prepared, scratch, listed, sorted.pick(rows, part.clone())?.vectors())?;
                    let mut nearest = nearest.lock().unwrap_or_else(PoisonError::into_inner);
                    // SAFETY: these rows are finite, so each has one of the listed centroids.
                    unsafe {
                        sorted.write_choices(part, (&self.listed, among.clone()), &chosen, &mut nearest)
                    }
                })
        };
        let streams = if rows.device().is_cpu() { 1 } else { STREAMS };
        let work = |stream: usize| {
            let own = (stream..self.centres.rows()).step_by(streams);
            let mut own = own.filter(|&district| !sorted.places(district).is_empty());
            finished(
                rows.device(),
                own.try_for_each(|district| check_interrupt().and_then(|()| serve(district))),
            )
        };
        (0..streams).into_par_iter().try_for_each(work)?;
        Ok(nearest.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

/// What `label` gives each row, for up to `most` at a time.
fn in_batches(
    rows: Vectors<'_>,
    most: usize,
    label: impl Fn(Vectors<'_>) -> Result<Buffer<u32>>,
) -> Result<Buffer<u32>> {
    let mut all = Buffer::unwritten(rows.device(), rows.rows())?;
    for batch in batches(rows.rows(), most) {
        check_interrupt()?;
        all.copy_from(batch.start, &label(rows.slice_rows(batch.clone())?)?, 0..batch.len())?;
    }
    Ok(all)
}
