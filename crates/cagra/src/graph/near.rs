//! The near rows that each row chooses its links among.
//!
//! Under `ip` they are the nearest by `l2` and the largest products, in turn. The former alone lead only slowly to the
//! long rows that most queries want, and the latter alone lead nowhere else.

use std::ops::ControlFlow;

use warpnear_core::internal::Buffer;
use warpnear_kernels::cagra::doubt::{IN_DOUBT, Scrutiny};
use warpnear_nndescent::internal::{is_exact, positions};
use warpnear_nndescent::{GraphParams, Progress};
use warpnear_search::internal::{Patch, Picked, Table, row_scales};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Matrix, MatrixView, Metric, Result, Vectors};

use super::blend::blend;
use super::{Listener, crowds};
use crate::params::Config;
use crate::walk::{Extras, Peers, Walk, queries_where};

/// Pruning forgives missed neighbours, so the descent may stop early, and a rough estimate will do.
const RECALL: f64 = 0.9;
const RECALL_SAMPLE: usize = 256;

/// Rows whose lengths are within this ratio have much the same neighbours by product as by distance. One in
/// `FEW_SHORT` may be shorter, since those seldom have a query's largest products.
pub(super) const EVEN_LENGTHS: f32 = 1.1;
const FEW_SHORT: usize = 20;

/// The share of the work that the neighbours by distance take, where those by product follow.
const FIRST_SHARE: f64 = 0.6;

/// Links are chosen by rank, so codes must not mix up the first rows of a list: the rivals of the row that is the first
/// of these shares of the way along it must end within the second.
const RANKED_SHARES: [usize; 2] = [16, 4];

/// The metric of the first kind of neighbours.
pub(super) fn distance(metric: Metric) -> Metric {
    if metric.is_similarity() { Metric::L2 } else { metric }
}

/// Distinct other rows for each row, on their device: the nearest first, and padded.
pub(super) fn among(rows: Vectors<'_>, config: Config, listener: Listener<'_>) -> Result<Matrix<u32>> {
    let Config { metric, intermediate_degree: columns, seed, .. } = config;
    let mut descend = |metric, columns, [from, to]: [f64; 2]| {
        let params =
            GraphParams::new().metric(metric).seed(seed).target_recall(RECALL).recall_sample(RECALL_SAMPLE);
        let near = positions(rows.device(), rows, columns, &params, &mut |progress: &Progress| {
            let mut overall = progress.clone();
            overall.done = from + (to - from) * progress.done;
            listener(&overall)
        })?;
        if metric.is_similarity() || is_exact(rows, columns, &params) {
            return Ok(near);
        }
        let mut lists = Table::of(near);
        crowds::resolve(rows, &mut lists, Config { metric, ..config })?;
        Ok(Matrix::from_buffer(lists.buffer, [rows.rows(), columns]))
    };
    if !metric.is_similarity() || are_even(rows)? {
        return descend(distance(metric), columns, [0.0, 1.0]);
    }
    blend(
        &descend(Metric::L2, columns, [0.0, FIRST_SHARE])?,
        &descend(metric, columns / 2, [FIRST_SHARE, 1.0])?,
    )
}

fn are_even(rows: Vectors<'_>) -> Result<bool> {
    let scales = row_scales(rows, true)?.to_vec()?;
    let of_longest = scales.iter().copied().filter(|&scale| scale > 0.0).fold(f32::INFINITY, f32::min);
    let long = scales.iter().filter(|scale| (of_longest..=EVEN_LENGTHS * of_longest).contains(scale)).count();
    Ok(scales.len() - long <= scales.len() / FEW_SHORT)
}

/// The near rows of the rows from `first` on, among all. No link leads to those yet, so each walk is told of the nearest.
pub(super) fn by_walks(walk: Walk<'_>, first: usize, config: Config) -> Result<Matrix<u32>> {
    let (device, new) = (walk.rows.device(), walk.rows.slice_rows(first..walk.rows.rows())?);
    let peers =
        (new.rows() > 1).then(|| among(new, config, &mut |_| ControlFlow::Continue(()))).transpose()?;
    let run = |walk: Walk<'_>| {
        let mut near = Matrix::unwritten(device, [new.rows(), walk.kept])?;
        // A query that is walked again is copied, and so are its peers and results.
        let again_bytes = new.bytes().columns() + 12 * config.intermediate_degree;
        for batch in batches(new.rows(), walk.batch(again_bytes)) {
            let numbers = peers.as_ref().map(|peers| peers.view().slice_rows(batch.clone())).transpose()?;
            let lists = ranked(walk, new.slice_rows(batch.clone())?, numbers, first)?;
            near.buffer_mut().copy_from(
                batch.start * walk.kept,
                &lists.buffer,
                0..batch.len() * walk.kept,
            )?;
        }
        Ok::<_, warpnear_tensor::Error>(near)
    };
    let near = run(Walk { metric: distance(walk.metric), ..walk })?;
    match walk.metric {
        Metric::InnerProduct => {
            blend(&near, &run(Walk { width: walk.width / 2, kept: walk.kept / 2, ..walk })?)
        }
        _ => Ok(near),
    }
}

/// The rows that each query's walk ends with. Where their codes leave their order in doubt, it reads the rows themselves.
fn ranked(
    walk: Walk<'_>,
    queries: Vectors<'_>,
    peers: Option<MatrixView<'_, u32>>,
    first: usize,
) -> Result<Table<u32>> {
    let run = |walk: Walk<'_>, queries: Vectors<'_>, numbers: Option<MatrixView<'_, u32>>| {
        walk.run(queries, Extras { peers: numbers.map(|numbers| Peers { numbers, first }), left_out: None })
    };
    if walk.codes.is_none() {
        return Ok(run(walk.exact(), queries, peers)?.candidates);
    }
    let [rank, most] = RANKED_SHARES.map(|share| walk.kept.div_ceil(share) as u32);
    let lossless = queries.element_type().size() == 1 && !walk.metric.normalizes();
    let scrutiny = Scrutiny { least: walk.kept as u32, rank, most, lossless };
    let mut ends = run(Walk { scrutiny, ..walk }, queries, peers)?;
    let in_doubt = queries_where(&ends.counts.to_vec()?, |count| count == IN_DOUBT)?;
    if !in_doubt.is_empty() {
        let of_those = |peers: MatrixView<'_, u32>| {
            let buffer = Table::from_view(walk.scratch.device, peers)?.copy_of(&in_doubt)?.values;
            Ok::<_, warpnear_tensor::Error>(Matrix::from_buffer(buffer, [in_doubt.len(), peers.columns()]))
        };
        let (queries, peers) = (Picked::new(queries, &in_doubt)?, peers.map(of_those).transpose()?);
        let values =
            run(walk.exact(), queries.vectors(), peers.as_ref().map(Matrix::view))?.candidates.buffer;
        ends.candidates
            .apply(&Patch { rows: Buffer::from_slice(walk.scratch.device, &in_doubt)?, values })?;
    }
    Ok(ends.candidates)
}
