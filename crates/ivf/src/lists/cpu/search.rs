//! Searching lists on the CPU.
//!
//! Probes are inverted, so each list is read and decoded once for all the queries that probe it. The scan uses
//! a matrix product where those are many, and direct distances or sums over codes where they are few.

use std::ops::Range;

use warpnear_core::internal::{Spare, check_interrupt, try_collect};
use warpnear_quant::internal::{LevelSummer, PanelMaker};
use warpnear_search::internal::cpu::{
    Buffers, Frame, Groups, Query, QueryCost, Scanner, Seeker, Share, Sharing, floats, share_out, shares,
    simd, stint,
};
use warpnear_search::internal::{Goal, Scratch};
use warpnear_tensor::{ElementType, MAX_ROWS, Result, Vectors};

use super::HostLists;
use super::lookup::{self, Lookup};
use super::pages::Eligible;
use crate::ids::{locate, place};
use crate::model::{Encoding, Model};
use crate::scope::Scope;

/// The scratch memory that one probe of one query takes.
const PROBE_BYTES: usize = 32;

/// How many rows of RaBitQ's codes meet few queries at a time, and many. The former stay in the first-level cache.
const CODE_TILE_ROWS: [usize; 2] = [64, 256];

fn rows(lists: &HostLists) -> usize {
    lists.lengths.iter().map(|&length| length as usize).sum()
}

fn cost(lists: &HostLists, model: &Model, scope: &Scope, [k, held]: [usize; 2]) -> QueryCost {
    QueryCost::new(model.dim(), k.min(rows(lists)), scope.probes * PROBE_BYTES + held)
}

pub(super) fn most_queries(
    lists: &HostLists,
    model: &Model,
    scope: &Scope,
    scratch: Scratch<'_>,
    sizes: [usize; 2],
) -> usize {
    let brief = stint(rows(lists) / model.lists() * scope.typical_probes * model.dim());
    cost(lists, model, scope, sizes).most_queries(scratch).min(brief).min(MAX_ROWS / scope.probes.max(1))
}

pub(super) fn search(
    lists: &HostLists,
    model: &Model,
    scope: &Scope,
    scratch: Scratch<'_>,
    queries: Vectors<'_>,
    goal: Goal<'_>,
) -> Result<()> {
    let (metric, probes, k, mut buffer) =
        (model.metric(), scope.probes, goal.out.k(), Spare::with_capacity(model.dim()));
    let nearest = match scope.ranking_of(queries) {
        Some(known) => known,
        None => &scope.probing(model).nearest(scratch, queries, probes)?,
    };
    cost(lists, model, scope, [k, 0]).check(queries.rows())?;
    // The −1 of a query that is not finite becomes a list that does not exist.
    let mut probed =
        Spare::of(queries.rows() * probes, nearest.ids.buffer().host().iter().map(|&list| list as u32));
    for (own, distances) in
        probed.chunks_mut(probes.max(1)).zip(nearest.distances.buffer().host().chunks(probes.max(1)))
    {
        let lengths = own.iter().map(|&list| lists.lengths.get(list as usize).copied().unwrap_or(0));
        let before = lengths.scan(0, |rows, length| Some(std::mem::replace(rows, *rows + length)));
        let filling = before.take_while(|&rows| rows < scope.cutoff.rows).count();
        own[filling.max(scope.cutoff.reach(distances) as usize)..].fill(u32::MAX);
    }
    let values = floats(queries, 0..queries.rows(), &mut buffer);
    let seekers = Seeker::each(values, model.dim(), |query| Seeker::new(metric, query, &goal));
    let scan_groups = |probed: &[u32]| {
        let groups = Groups::new(probed, model.lists())?;
        let visits = (0..model.lists()).map(|list| (list, groups.members(list)));
        scan(
            lists,
            model,
            &seekers,
            &try_collect(visits.filter(|(_, visitors)| !visitors.is_empty()))?,
            scope,
            k,
        )
    };
    // A row costs far more to measure than to rule out, so each query first gets a bound from its nearest list.
    if seekers.len() == 1 {
        let visitors = Spare::of(probes, 0..probes as u32);
        let visits = probed.iter().map(|&list| list as usize).zip(visitors.chunks(1));
        scan(
            lists,
            model,
            &seekers,
            &Spare::of(probes, visits.filter(|&(list, _)| list < model.lists())),
            scope,
            k,
        )?;
    } else if multiplies_codes(model) && probes > 1 {
        let (mut nearest, mut later) = (vec![u32::MAX; probed.len()], probed.clone());
        nearest.iter_mut().zip(&mut later).step_by(probes).for_each(|(a, b)| std::mem::swap(a, b));
        scan_groups(&nearest).and_then(|()| scan_groups(&later))?;
    } else {
        scan_groups(&probed)?;
    }
    Seeker::write_all(&seekers, metric, goal, |query, tag| {
        let (probe, row) = locate(tag as i64);
        let list = probed[query * probes + probe] as usize;
        lists.name(scope.naming, list, eligible(lists, scope, list).offset(row))
    });
    Ok(())
}

/// Whether RaBitQ's codes are multiplied as they are.
fn multiplies_codes(model: &Model) -> bool {
    model.planes().is_some() && Scanner::has_bytes(model.metric(), model.dim())
}

fn eligible<'a>(lists: &'a HostLists, scope: &'a Scope, list: usize) -> Eligible<'a> {
    let places =
        scope.selection.as_ref().map(|rows| &rows.places.host()[rows.firsts[list]..rows.firsts[list + 1]]);
    Eligible { pages: &lists.lists[list], places }
}

#[derive(Default)]
struct ListBuffers {
    scanner: Scanner,
    tables: Lookup,
    maker: PanelMaker,
    joined: Vec<u8>,
    centre: Vec<f32>,
    buffer: Vec<f32>,
    corrections: Vec<f32>,
}

impl Buffers for ListBuffers {
    fn restart(&mut self) {
        self.scanner.restart();
        self.tables.restart();
    }
}

/// Offers each list in turn to its visitors, which are numbered `query × probes + probe`. A tag is a probe and a row.
fn scan(
    lists: &HostLists,
    model: &Model,
    seekers: &[Seeker<'_>],
    visits: &[(usize, &[u32])],
    scope: &Scope,
    k: usize,
) -> Result<()> {
    let (dim, metric, probes) = (model.dim(), model.metric(), scope.probes);
    let length = |list| eligible(lists, scope, list).places.map_or(lists.lengths[list] as usize, <[_]>::len);
    let total: usize = visits.iter().map(|&(list, visitors)| visitors.len() * length(list)).sum();
    // Only RaBitQ's codes are summed about as fast as they are read. Even the shortest take as long as half a byte for
    // each dimension, and none much longer than a row of `f32`.
    let slowness = if model.planes().is_some() { 1 } else { 16 };
    let sharing =
        Sharing::of(total * (slowness * model.code_bytes()).clamp(dim / 2, 4 * dim), [seekers.len(), dim]);
    // Each share of a list makes its own tables, so those are worth only so many.
    let costs = lists.summer.as_ref().map(|summer| summer.costs());
    let least_share = costs.map_or(1, |costs| 1 + 16 * costs.table / costs.sum);
    // `l1` has no matrix product to speed it up.
    let (threads, stint) =
        (rayon::current_num_threads(), stint(if !metric.has_product_bound() { 8 * dim } else { dim }));
    let fair_share = total
        .div_ceil(if sharing.is_shared { 4 * threads } else { 1 })
        .min(stint / (16 * threads))
        .max(least_share);
    let work = visits.iter().copied().flat_map(|visit @ (list, visitors)| {
        let (queries, rows) = (visitors.len(), length(list));
        shares(queries, rows, dim, (queries * rows).div_ceil(fair_share)).map(move |share| (visit, share))
    });
    let summer = model.planes().and_then(LevelSummer::new);
    let offer =
        |ListBuffers { scanner, tables, maker, joined, centre, buffer, corrections }: &mut ListBuffers,
         ((list, visitors), mut share): ((usize, &[u32]), Share)| {
            let (rows, centroid) =
                (eligible(lists, scope, list), model.centroids.matrix().view().host_row(list));
            let seekers = visitors[share.queries.clone()].iter().map(|&visitor| {
                (&seekers[visitor as usize / probes], place(visitor as usize % probes, 0) as u64)
            });
            if let Some(summer) = lists.summer.as_deref()
                && lookup::pays(summer.costs(), dim, k, share.queries.len(), share.rows.len())
            {
                return tables.scan((model, summer), (rows, centroid), seekers, share.rows);
            }
            if matches!(model.encoding, Encoding::Flat(ElementType::F32)) && Scanner::streams(seekers.len()) {
                let row = |row| bytemuck::cast_slice(rows.pages.codes(rows.offset(row), 1));
                return scanner.scan_in_place(seekers, share.rows, row);
            }
            centroid.clone_into(centre);
            if let Some(planes) = model.planes() {
                centre.iter_mut().filter(|_| !model.is_residual()).for_each(|value| *value = 0.0);
                let panel = |frame: Frame<'_>, tile, panel: &mut _| {
                    maker.load(planes, frame, rows.joined(tile, joined), panel);
                    None
                };
                let key = |query: &Query<'_>, row, buffer: &mut Vec<f32>| {
                    let code = rows.pages.codes(rows.offset(row), 1);
                    buffer.resize(dim, 0.0);
                    model.decode(code, centroid, buffer);
                    query.estimate(buffer, planes.host_factors(code)[1])
                };
                share.rows = match seekers.clone().next().zip(summer).filter(|_| seekers.len() == 1) {
                    Some((seeker, summer)) => {
                        let sum = |tile, query: &[_], sums: &mut _| summer.sum(rows.codes(tile), query, sums);
                        scanner.scan_sums((metric, centre), seeker, share.rows, sum, key)
                    }
                    None => {
                        let tiles =
                            (share.rows, CODE_TILE_ROWS[usize::from(!Scanner::streams(seekers.len()))]);
                        scanner.scan_bytes::<true>((metric, centre), seekers.clone(), tiles, panel, key)
                    }
                };
                if share.rows.is_empty() {
                    return;
                }
                centroid.clone_into(centre);
            }
            if metric.normalizes() {
                simd::normalize(centre);
            }
            let Some(planes) = model.planes() else {
                return scanner.scan(metric, centre, seekers, share.rows, |tile, visit| {
                    visit(decode(model, rows, centroid, tile, buffer));
                });
            };
            scanner.scan_rows::<true>(metric, centre, seekers, share.rows, |tile, visit| {
                let values = decode(model, rows, centroid, tile.clone(), buffer);
                let codes = rows.codes(tile).flat_map(|codes| codes.chunks(model.code_bytes()));
                corrections.clear();
                corrections.extend(codes.map(|code| planes.host_factors(code)[1]));
                visit(values, corrections);
            });
        };
    // With long lists, even a few queries are the work of many stints.
    let (mut part, mut pairs) = (Spare::with_capacity(probes), 0);
    for (visit, share) in work {
        pairs += share.queries.len() * share.rows.len();
        part.push((visit, share));
        if pairs > stint && part.len() >= 16 * threads {
            share_out(&part, sharing, offer);
            part.clear();
            pairs = 0;
            check_interrupt()?;
        }
    }
    share_out(&part, sharing, offer);
    Ok(())
}

/// Some of a list's rows as `f32`: where they are if that is possible, else in `buffer`.
fn decode<'a>(
    model: &Model,
    list: Eligible<'a>,
    centroid: &[f32],
    rows: Range<usize>,
    buffer: &'a mut Vec<f32>,
) -> &'a [f32] {
    let (dim, code_bytes) = (model.dim(), model.code_bytes());
    let mut pieces = list.codes(rows.clone()).peekable();
    let is_f32 = matches!(model.encoding, Encoding::Flat(ElementType::F32));
    if let Some(whole) = pieces.next_if(|piece| is_f32 && piece.len() == rows.len() * code_bytes) {
        return bytemuck::cast_slice(whole);
    }
    buffer.resize(rows.len() * dim, 0.0);
    pieces.fold(0, |start, codes| {
        let end = start + codes.len() / code_bytes * dim;
        model.decode(codes, centroid, &mut buffer[start..end]);
        end
    });
    buffer
}
