//! Sampling rows, and moving centroids to the means of theirs. Assignment is a search, in `tensor`.

use crate::search::distance::{Metric, Query, TEAM};
use crate::search::key::NOWHERE;
use crate::search::rows::{Format, Plain, Quad, Rows};
use crate::search::source::Row;
use crate::search::transfer::Transfer;
use crate::simt::math::{mul_add, sqrt};
use crate::simt::thread::{self, block_idx_x, stepping, sync_threads, thread_idx_x};
use crate::simt::{Global, Shared, warp};

crate::kernels! {
    module "kmeans" for "sm_80";
    SAMPLE: sample_rows(Sample) = sample, threads 256, blocks 4;
    SCALES: kmeans_scales(Lloyd) = scales, threads 256, blocks 4;
    SEED: kmeans_seed(Seed) = seed, threads 256, blocks 4;
    SUM: kmeans_sum(Means) = sum, threads 256, blocks 4;
    MOVE: kmeans_move(Means) = move_centroids, threads 256, blocks 4;
    SPREAD: kmeans_spread(Spread) = spread, threads 256, blocks 3;
}

/// The columns that a block of `sum` covers: a quad for each lane.
pub const SUM_COLUMNS: u32 = 4 * warp::LANES;

/// Pick number `pick` of `picks` among `rows` rows: one from each of that many equal stretches.
pub fn sampled_row(seed: u64, pick: u64, picks: u64, rows: u64) -> u64 {
    let edge = |pick: u64| pick * rows / picks;
    // SplitMix64's output function.
    let mut hash = seed.wrapping_add((pick + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    hash = (hash ^ (hash >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    hash = (hash ^ (hash >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    edge(pick) + (((hash >> 32) * (edge(pick + 1) - edge(pick))) >> 32)
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sample {
    pub transfer: Transfer,
    pub rows: Rows,
    pub to: Global<u8>,
    pub seed: u64,
    pub count: u32,
    pub picks: u32,
}

/// A team for each pick.
fn sample(job: &Sample) {
    let pick = job.transfer.team();
    if pick < job.picks.into() {
        let row = sampled_row(job.seed, pick, job.picks.max(1).into(), job.count.into());
        job.transfer.copy(job.rows.row(row as u32), job.to.offset(pick * u64::from(job.transfer.bytes)));
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Lloyd {
    pub rows: Rows,
    /// What makes each row a unit vector, or zero for a zero row. Null unless clusters are by angle.
    pub scales: Global<f32>,
    pub centroids: Global<f32>,
    pub count: u32,
    pub clusters: u32,
}

impl Lloyd {
    fn centroid(&self, cluster: u32) -> Global<f32> {
        self.centroids.offset(u64::from(cluster) * u64::from(self.rows.format.dim))
    }

    fn scale(&self, row: u32) -> f32 {
        if self.scales.is_null() { 1.0 } else { self.scales.read(row) }
    }
}

/// What makes a unit vector of the values, or zero. A warp calls.
fn unit_scale(dim: u32, value: impl Fn(u32) -> f32) -> f32 {
    let squares =
        stepping(warp::lane_id(), dim, warp::LANES).map(value).fold(0.0, |sum, x| mul_add(x, x, sum));
    let squares = warp::group_sum(squares, warp::LANES);
    if squares > 0.0 { 1.0 / sqrt(squares) } else { 0.0 }
}

/// A warp for each row.
fn scales(job: &Lloyd) {
    let (row, format) = (warp::index(), job.rows.format);
    if row < job.count {
        let scale = unit_scale(format.dim, |column| format.value(job.rows.row(row), column));
        if warp::lane_id() == 0 {
            job.scales.store(row, scale);
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Seed {
    pub lloyd: Lloyd,
    /// A cluster, and the row that it starts on.
    pub picks: Global<[u32; 2]>,
    pub count: u32,
}

/// A warp for each pick.
fn seed(job: &Seed) {
    let Seed { lloyd, .. } = job;
    if warp::index() < job.count {
        let [cluster, row] = job.picks.read(warp::index());
        for column in stepping(warp::lane_id(), lloyd.rows.format.dim, warp::LANES) {
            let value = lloyd.rows.format.value(lloyd.rows.row(row), column);
            lloyd.centroid(cluster).store(column, lloyd.scale(row) * value);
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Means {
    pub lloyd: Lloyd,
    pub sizes: Global<u32>,
    pub starts: Global<u32>,
    pub order: Global<u32>,
    /// By cluster, part and column: the sum of the rows' offsets from their centroid, which keeps its
    /// precision however far the data is from the origin.
    pub sums: Global<f32>,
    /// How many blocks share a cluster's rows.
    pub parts: u32,
}

impl Means {
    fn sums_of(&self, cluster: u32, part: u32) -> Global<f32> {
        self.sums.offset(u64::from(cluster * self.parts + part) * u64::from(self.lloyd.rows.format.dim))
    }
}

/// A block for each cluster, part and run of columns, with a shared quad for each thread.
fn sum(job: &Means) {
    let Means { lloyd, .. } = job;
    let (format, lane) = (lloyd.rows.format, warp::lane_id());
    let runs = format.dim.div_ceil(SUM_COLUMNS);
    let (first_column, share) = (block_idx_x() % runs * SUM_COLUMNS, block_idx_x() / runs);
    let (cluster, part) = (share / job.parts.max(1), share % job.parts.max(1));
    let (members, size) = (job.order.offset(job.starts.read(cluster)), job.sizes.read(cluster));
    let column = first_column + 4 * lane;
    let centroid = Plain::floats(format.dim).quads_at(lloyd.centroid(cluster).cast(), [column])[0];

    let warps = thread::block_dim_x() / warp::LANES;
    let mut sums: Quad = [0.0; 4];
    for first in
        stepping((part * warps + warp::warp_id()) * warp::LANES, size, job.parts * warps * warp::LANES)
    {
        let count = (size - first).min(warp::LANES);
        let own = members.read(first + lane.min(count - 1));
        let own_scale = lloyd.scale(own);
        for step in stepping(0, count, 4) {
            let rows = [0, 1, 2, 3].map(|index| lloyd.rows.row(warp::shuffle(own, step + index)));
            let quads = format.quads_of(rows, [column; 4]);
            for index in 0..4 {
                let scale = warp::shuffle(own_scale, step + index as u32);
                if step + (index as u32) < count {
                    for at in 0..4 {
                        sums[at] += mul_add(quads[index][at], scale, -centroid[at]);
                    }
                }
            }
        }
    }
    Shared::base().store(thread_idx_x(), sums);
    sync_threads();
    let own = thread_idx_x();
    if own < SUM_COLUMNS && first_column + own < format.dim {
        let total: f32 = (0..warps).map(|warp| Shared::<f32>::base().load(warp * SUM_COLUMNS + own)).sum();
        job.sums_of(cluster, part).store(first_column + own, total);
    }
}

/// A warp for each cluster. A centroid stays where it is if its rows give it no place.
fn move_centroids(job: &Means) {
    let (cluster, dim) = (warp::index(), job.lloyd.rows.format.dim());
    let size = if cluster < job.lloyd.clusters { job.sizes.read(cluster) } else { 0 };
    if size == 0 {
        return;
    }
    let centroid = job.lloyd.centroid(cluster);
    let mean = |column: u32| {
        let sum: f32 = (0..job.parts).map(|part| job.sums_of(cluster, part).read(column)).sum();
        centroid.load(column) + sum / size as f32
    };
    let scale = if job.lloyd.scales.is_null() { 1.0 } else { unit_scale(dim, mean) };
    if scale > 0.0 {
        for column in stepping(warp::lane_id(), dim, warp::LANES) {
            centroid.store(column, scale * mean(column));
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Spread {
    pub lloyd: Lloyd,
    pub clusters: Global<u32>,
    /// Each row's distance from its centroid, or zero if it cannot start a cluster.
    pub distances: Global<f32>,
}

/// A team for each row.
fn spread(job: &Spread) {
    let Spread { lloyd, .. } = job;
    let row = (thread::index() / u64::from(TEAM)) as u32;
    let cluster = if row < lloyd.count && lloyd.scale(row) > 0.0 { job.clusters.read(row) } else { NOWHERE };
    let metric = if lloyd.scales.is_null() { Metric::Euclidean } else { Metric::Cosine };
    let query = Query { values: lloyd.rows.row(row), format: lloyd.rows.format, metric };
    let values = if cluster == NOWHERE { Global::NULL } else { lloyd.centroid(cluster).cast() };
    let distance = query.team_score(Plain::floats(query.format.dim), Row { values, ..Row::ABSENT });
    if row < lloyd.count && warp::lane_id().is_multiple_of(TEAM) {
        job.distances.store(row, distance.max(0.0));
    }
}
