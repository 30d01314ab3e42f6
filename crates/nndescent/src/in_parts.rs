//! A graph from the graphs of overlapping parts. Only one part's rows are on the device at a time.

use std::ops::ControlFlow;

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, try_collect, try_vec};
use warpnear_search::internal::{Picked, Table};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Device, ElementType, Matrix, MatrixView, Result, Vectors};

use crate::estimate::{Estimator, HostSample};
use crate::partition::{Division, Part, Partition, Room};
use crate::progress::{Progress, Reporter};
use crate::{Built, Graph, GraphParams, Neighbors, Start, cpu, gpu, in_one_piece, seeds};

/// A part may take one byte for this many of the graph.
const SPARE_SHARE: usize = 4;

/// A higher coverage than this takes longer than another pass.
const MOST_COVERAGE: f64 = 0.995;

/// The rows are divided anew only if the last time cut the misses to this share, and at most this often.
const WORTH_A_PASS: f64 = 0.75;
const MOST_PASSES: u64 = 8;

/// The share of the remaining work that a pass counts for.
const PASS_SHARE: f64 = 0.9;

/// How many distances of padding are sent at once.
const PADDING: usize = 1 << 20;

/// The lists of all rows, with the best that the parts have found so far.
pub(crate) struct Union {
    pub ids: Table<i64>,
    pub distances: Buffer<f32>,
}

impl Union {
    fn padded(device: &Device, [rows, k]: [usize; 2], padding: f32) -> Result<Self> {
        let ids = Table::padded(device, rows, k)?;
        let mut distances = Buffer::unwritten(device, ids.buffer.len())?;
        let some = Buffer::from_vec(device, vec![padding; PADDING.min(distances.len())])?;
        batches(distances.len(), PADDING)
            .try_for_each(|batch| distances.copy_from(batch.start, &some, 0..batch.len()))?;
        Ok(Self { ids, distances })
    }

    /// The lists of these rows, less their first `selves` places.
    fn candidates(&self, rows: &[u32], selves: usize) -> Result<Matrix<u32>> {
        let (ids, k) = (self.ids.read(rows)?, self.ids.columns);
        let others = ids.chunks_exact(k).flat_map(|list| &list[selves..]).map(|&id| id as u32);
        Matrix::from_vec(self.ids.device(), try_collect(others)?, [rows.len(), k - selves])
    }
}

/// Each row needs at least one other. The rows may be on any device.
pub(crate) fn build(
    device: &Device,
    rows: Vectors<'_>,
    k: usize,
    params: &GraphParams<'_>,
    mut reporter: Reporter<'_>,
) -> Result<Built> {
    let (&GraphParams { metric, seed, target_recall, .. }, selves) =
        (params, usize::from(params.include_self));
    let (shape, others) = ([rows.rows(), k], k - selves);
    let mut union = Union::padded(device, shape, metric.padding())?;
    let picked = (params.recall_sample > 0).then(|| HostSample::new(rows, params.recall_sample, seed));
    let picked = picked.transpose()?.filter(|picked| !picked.numbers.is_empty());
    let estimator = picked.as_ref().map(|picked| Estimator::new(device, rows, picked, others, metric));
    let estimator = estimator.transpose()?.zip(picked);
    reporter.report(0.0)?;

    // The borders and the descents may each have half of the misses.
    let each_recall = (1.0 + target_recall) / 2.0;
    let spare = (union.ids.buffer.bytes() + union.distances.bytes()) / SPARE_SHARE;
    let capacity = Room { device, rows, k }.capacity(spare);
    let unite = if device.is_cpu() { cpu::unite } else { gpu::unite };
    let (mut finite, mut missed_before) = (0, f64::INFINITY);
    for pass in 0..MOST_PASSES {
        let (seed, start) = (seed.wrapping_add(pass), reporter.progress.done);
        let division = Division {
            metric,
            k: others,
            has_guests: metric.is_similarity(),
            capacity,
            coverage: each_recall.min(MOST_COVERAGE),
            left_out: &[],
            seed,
        };
        let partition = Partition::new(device, rows, &division)?;
        finite = partition.placed;
        for (part, [from, to]) in partition.in_turn() {
            let mut listener = |progress: &Progress| {
                reporter.progress.rounds = reporter.progress.rounds.max(progress.rounds);
                let done = start + (1.0 - start) * PASS_SHARE * (from + (to - from) * progress.done);
                reporter.report(done as f32).map_or(ControlFlow::Break(()), ControlFlow::Continue)
            };
            let params = params.clone().seed(seed).target_recall(each_recall);
            let found = neighbors_in(device, rows, &part, k, &params, Reporter::new(&mut listener))?;
            unite(&mut union, &part.members, &found, &params)?;
        }
        let Some((estimator, picked)) = &estimator else { break };
        let estimate = estimator.estimate(&union.candidates(&picked.numbers, selves)?)?;
        reporter.progress.recall = Some(estimate.recall);
        let (missed, was_cut_short) = (1.0 - estimate.recall, reporter.progress.rounds >= params.max_rounds);
        if estimate.at_least >= target_recall || was_cut_short || missed > WORTH_A_PASS * missed_before {
            break;
        }
        missed_before = missed;
    }
    reporter.report(1.0)?;
    let Progress { recall, rounds, .. } = reporter.progress;
    let (ids, distances) =
        (Matrix::from_buffer(union.ids.buffer, shape), Matrix::from_buffer(union.distances, shape));
    Ok(Built { graph: Graph { neighbors: Neighbors::of(ids, distances), recall, rounds }, finite })
}

/// The graph of a part, in its own numbers.
fn neighbors_in(
    device: &Device,
    rows: Vectors<'_>,
    part: &Part,
    k: usize,
    params: &GraphParams<'_>,
    reporter: Reporter<'_>,
) -> Result<Neighbors> {
    let (mut params, own) = (
        params.clone(),
        if let Start::Graph(graph) = params.start { within(graph, part)? } else { Vec::new() },
    );
    if let Start::Graph(graph) = params.start {
        params.start = Start::Graph(MatrixView::from_slice(&own, [part.members.len(), graph.columns()])?);
    }
    part.with_rows(device, rows, |rows| Ok(in_one_piece(device, rows, k, &params, reporter)?.graph.neighbors))
}

/// The links of the caller's graph that stay within a part, in its numbers.
fn within(graph: MatrixView<'_, i64>, part: &Part) -> Result<Vec<i64>> {
    let mut ids = try_vec::<i64>(part.members.len() * graph.columns())?;
    if !ids.is_empty() {
        let lists = Picked::new(Vectors::from_bytes(graph.bytes(), ElementType::U8), &part.members)?;
        bytemuck::cast_slice_mut(&mut ids).copy_from_slice(&lists.bytes().to_vec()?);
    }
    seeds::check(&ids, graph.rows(), |at| part.members[at / graph.columns()] as usize)?;
    let place = |id: i64| part.members.binary_search(&(id as u32)).map_or(-1, |place| place as i64);
    ids.par_iter_mut().for_each(|id| *id = place(*id));
    Ok(ids)
}
