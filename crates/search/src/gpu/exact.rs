//! The way that an exact search takes: on a kept copy or not, and on bytes or halves.

use warpnear_core::internal::{Buffer, try_collect};
use warpnear_kernels::search::screen::bounds::Operand;
use warpnear_kernels::search::screen::finish::GAVE_UP;
use warpnear_tensor::internal::finished;

use super::doubt::{self, Doubt};
use super::matrix::{Plan, planned_k};
use super::{PackedRows, Sink, multiprocessors, search_matrix, worth_screening};
use crate::exact::scan::Scan;
use crate::goal::Goal;
use crate::picked::redo_goal;
use crate::scratch::Scratch;
use crate::{Device, Neighbors, Result, Vectors};

/// Where there are fewer rows than this for each result, measuring those takes longer than the products.
const ROWS_PER_RESULT: usize = 1_000;

/// Whether a copy spares even one query more reading than its further launches cost.
fn is_shorter(device: &Device, Scan { base, metric, .. }: Scan<'_>, operand: Operand) -> bool {
    let packed = PackedRows::row_bytes(PackedRows::halves(base.dim(), operand));
    let spared = base.rows() * base.bytes().columns().saturating_sub(packed);
    metric.has_product_bound() && spared >= multiprocessors(device) << 20
}

/// Whether the products take so long that a trial of bytes is a small part of a search.
fn is_worth_a_trial(device: &Device, scan: Scan<'_>, queries: usize, k: usize) -> bool {
    let (base, multiprocessors) = (scan.base, multiprocessors(device));
    doubt::may_suit(device, scan)
        && base.rows() / ROWS_PER_RESULT >= k
        && queries >= 16 * multiprocessors
        && queries.saturating_mul(base.rows() * base.dim()) >= multiprocessors << 32
}

/// Reaches a goal for at least one query. The inputs may be anywhere, and the work may only be queued.
pub(crate) fn search(
    scratch: Scratch<'_>,
    scan: Scan<'_>,
    queries: Vectors<'_>,
    mut goal: Goal<'_>,
) -> Result<()> {
    let (device, base, count) = (scratch.device, scan.base, queries.rows());
    let k = planned_k(goal.out.k(), !goal.is_nearest());
    let screens = |operand| {
        worth_screening(device, count, base.rows(), base.bytes().columns())
            || is_shorter(device, scan, operand)
    };
    let inner = scratch.less(count * size_of::<u32>());
    let on_copy = |operand| Plan::on_copy(inner, scan, queries, k, operand).filter(|_| screens(operand));
    let hoped =
        if doubt::may_suit(device, scan) { Operand::Bytes } else { PackedRows::usual_operand(scan.metric) };
    let copy = scan.packed.map(|packed| &packed.on_card).filter(|_| on_copy(hoped).is_some());
    let kept = copy.map_or(Ok(None), |copy| copy.get(scratch, scan))?;
    let plan = match kept.as_ref().and_then(|kept| on_copy(kept.frame.operand())) {
        Some(plan) => plan.with(kept.as_deref()),
        None if is_worth_a_trial(device, scan, count, k)
            && Doubt::on_trial(scratch, scan, queries, k)?.favours_bytes(count) =>
        {
            Plan::new(inner, scan, queries, k, Operand::Bytes)
        }
        None => return search_matrix(scratch, scan, queries, Sink::of(scan.metric, &mut goal)),
    };
    let Some(load) = plan.load(base, goal.out.k()) else {
        return plan.run(scratch, scan, queries, Sink::of(scan.metric, &mut goal), None);
    };

    let measured = Buffer::unwritten(device, count)?;
    let outcome = plan.run(inner, scan, queries, Sink::of(scan.metric, &mut goal), Some((load, &measured)));
    // Even a failure waits, as another thread may be the last to hold the copy.
    let measured = outcome.and_then(|()| measured.to_vec()).or_else(|error| finished(device, Err(error)))?;
    // The rows within a radius are measured whatever the bounds, and say nothing of those.
    if let Some(copy) = copy.filter(|_| plan.kept.is_some() && goal.is_nearest()) {
        copy.credit(Doubt::of(load, &measured).gain(count));
    }
    drop(kept);
    let given_up = try_collect((0..count as u32).filter(|&query| measured[query as usize] == GAVE_UP))?;
    let per_query = queries.bytes().columns() + goal.out.k() * Neighbors::RESULT_BYTES + 4 * size_of::<u32>();
    given_up.chunks((scratch.bytes / 8 / per_query).max(1)).try_for_each(|chosen| {
        redo_goal(queries, chosen, &mut goal, |queries, mut goal| {
            let scratch = inner.less(chosen.len() * per_query);
            search_matrix(scratch, scan, queries, Sink::of(scan.metric, &mut goal))
        })
    })
}
