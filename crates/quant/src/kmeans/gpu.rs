//! Lloyd's algorithm on a card.

use warpnear_core::internal::{Buffer, Launch, try_collect};
use warpnear_kernels::quant::kmeans::{self, Means, SUM_COLUMNS, Seed, Spread};
use warpnear_kernels::search::distance::TEAM;
use warpnear_search::internal::Scratch;
use warpnear_search::internal::gpu::{Frame, Grouped, Landmarks, PackedRows, kernel_rows, multiprocessors};
use warpnear_tensor::{Matrix, Result, Vectors};

use super::KMeansParams;
use super::train::{Distances, Lloyd};
use crate::centroids::{Districts, NO_CLUSTER, cluster_metric};

const SUM_THREADS: u32 = 128;

pub(super) struct State<'a> {
    scratch: Scratch<'a>,
    rows: Vectors<'a>,
    frame: Frame,
    /// The rows are packed once for all iterations, if that fits the budget.
    packed: Option<PackedRows>,
    /// Empty unless spherical.
    scales: Buffer<f32>,
    centroids: Matrix<f32>,
    /// Each row's cluster when it was last assigned.
    clusters: Buffer<u32>,
    cuts_cells: bool,
}

impl<'a> State<'a> {
    /// `rows` are on the device, and at least as many as the clusters.
    pub fn new(scratch: Scratch<'a>, rows: Vectors<'a>, params: &KMeansParams) -> Result<Self> {
        let (device, &KMeansParams { clusters, spherical, cuts_cells, .. }) = (scratch.device, params);
        let frame = Frame::new(device, rows, cluster_metric(spherical))?;
        let fits = rows.rows() * PackedRows::row_bytes(rows.dim()) <= scratch.bytes / 2;
        let state = Self {
            scratch,
            rows,
            packed: fits.then(|| frame.pack(rows)).transpose()?,
            frame,
            scales: Buffer::unwritten(device, if spherical { rows.rows() } else { 0 })?,
            centroids: Matrix::unwritten(device, [clusters, rows.dim()])?,
            clusters: Buffer::unwritten(device, 0)?,
            cuts_cells,
        };
        // SAFETY: there is a scale for each warp that has a row.
        unsafe { device.launch(&kmeans::SCALES, Launch::covering(32 * state.scales.len()), &state.job())? };
        Ok(state)
    }

    fn job(&self) -> kmeans::Lloyd {
        kmeans::Lloyd {
            rows: kernel_rows(self.rows),
            scales: self.scales.global(),
            centroids: self.centroids.view().global(),
            count: self.rows.rows() as u32,
            clusters: self.centroids.rows() as u32,
        }
    }

    fn nearest(&self, landmarks: Vectors<'_>) -> Result<Buffer<u32>> {
        let packed = self.frame.pack(landmarks)?;
        Landmarks { scratch: self.scratch, rows: landmarks, packed: &packed, frame: &self.frame }.nearest(
            self.rows,
            self.packed.as_ref(),
            || Ok(()),
        )
    }

    fn regroup(&mut self, moves: bool) -> Result<Vec<u32>> {
        self.clusters = match self.cuts_cells && Districts::pay(&self.centroids, self.rows.rows()) {
            true => Districts::new(&self.centroids, !self.scales.is_empty())?.assign(
                &self.centroids,
                self.rows,
                None,
            )?,
            false => self.nearest((&self.centroids).into())?,
        };
        // SAFETY: each row has one of the centroids, or none.
        let grouped = unsafe { Grouped::new(&self.clusters, self.centroids.rows())? };
        if moves {
            self.move_centroids(&grouped)?;
        }
        grouped.sizes.to_vec()
    }

    fn move_centroids(&self, grouped: &Grouped<'_>) -> Result<()> {
        let (device, clusters, dim) = (self.scratch.device, self.centroids.rows(), self.rows.dim());
        let ordered = grouped.ordered()?;
        let runs = dim.div_ceil(SUM_COLUMNS as usize);
        // Enough blocks to fill the card several times, so that large clusters do not finish alone.
        let wanted = (32 * multiprocessors(device)).div_ceil(clusters * runs);
        let parts = wanted.min(self.rows.rows().div_ceil(clusters * SUM_THREADS as usize));
        let sums = Buffer::<f32>::unwritten(device, clusters * parts * dim)?;
        let job = Means {
            lloyd: self.job(),
            sizes: grouped.sizes.global(),
            starts: ordered.starts.global(),
            order: ordered.order.global(),
            sums: sums.global(),
            parts: parts as u32,
        };
        // SAFETY: the order holds rows, `sums` has a row for each part, and the centroids are this state's own.
        unsafe {
            let shape = Launch::new(clusters * parts * runs, SUM_THREADS).shared(16 * SUM_THREADS);
            device.launch(&kmeans::SUM, shape, &job)?;
            device.launch(&kmeans::MOVE, Launch::covering(32 * clusters), &job)
        }
    }
}

impl Lloyd for State<'_> {
    fn non_finite_rows(&mut self) -> Result<Vec<u32>> {
        // With one finite landmark, the rows that get none are those that are not finite.
        let clusters = self.nearest(self.frame.centre())?;
        // SAFETY: each row has that landmark, or none.
        if unsafe { Grouped::new(&clusters, 1)? }.sizes.to_vec()?[0] as usize == self.rows.rows() {
            return Ok(Vec::new());
        }
        let rows = (0..).zip(clusters.to_vec()?);
        try_collect(rows.filter(|&(_, cluster)| cluster == NO_CLUSTER).map(|(row, _)| row))
    }

    fn set_centroids(&mut self, picks: &[(u32, u32)]) -> Result<()> {
        let (clusters, rows) = (self.centroids.rows() as u32, self.rows.rows() as u32);
        assert!(picks.iter().all(|&(cluster, row)| cluster < clusters && row < rows));
        let picks = Buffer::from_vec(self.scratch.device, picks.iter().map(|&pick| pick.into()).collect())?;
        let job = Seed { lloyd: self.job(), picks: picks.global(), count: picks.len() as u32 };
        // SAFETY: each pick names a cluster and a row.
        unsafe { self.scratch.device.launch(&kmeans::SEED, Launch::covering(32 * picks.len()), &job) }
    }

    fn assign(&mut self) -> Result<Vec<u32>> {
        self.regroup(false)
    }

    fn step(&mut self) -> Result<Vec<u32>> {
        self.regroup(true)
    }

    fn distances(&mut self) -> Result<Distances> {
        assert_eq!(self.clusters.len(), self.rows.rows(), "distances follow an assignment");
        let distances = Buffer::unwritten(self.scratch.device, self.rows.rows())?;
        let job =
            Spread { lloyd: self.job(), clusters: self.clusters.global(), distances: distances.global() };
        // SAFETY: there is a cluster and a distance for each row.
        unsafe {
            self.scratch.device.launch(
                &kmeans::SPREAD,
                Launch::covering(TEAM as usize * distances.len()),
                &job,
            )?
        };
        let mut each: Vec<f32> = distances.to_vec()?;
        if !self.scales.is_empty() {
            return Ok(Distances { each, unit: 1.0 });
        }
        let largest = each.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
        each.iter_mut().for_each(|distance| *distance = (*distance / largest).powi(2));
        Ok(Distances { each, unit: f64::from(largest).powi(2) })
    }

    fn centroids(&self) -> &Matrix<f32> {
        &self.centroids
    }

    fn replace_centroids(&mut self, values: Vec<f32>) -> Result<()> {
        let shape = [values.len() / self.rows.dim(), self.rows.dim()];
        self.centroids = Matrix::from_vec(self.scratch.device, values, shape)?;
        Ok(())
    }

    fn into_centroids(self) -> Result<Matrix<f32>> {
        Ok(self.centroids)
    }
}
