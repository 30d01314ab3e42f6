//! Measuring which probes reach which recalls.
//!
//! One wide search gives each query's true neighbours. The rank of a neighbour's list, and of its code among the
//! candidates, then tell every effort that finds it.

use std::ops::Range;

use warpnear_core::internal::Buffer;
use warpnear_index::Index as _;
use warpnear_index::internal::{
    Curves, FEW_ROWS, LEFT_OUT, NEAR_NEIGHBORS, NEIGHBORS, SAMPLE_ROWS, group_around,
};
use warpnear_kernels::ivf::ranks::{OWN, PADDING};
use warpnear_refine::internal::refine_within;
use warpnear_search::internal::{Goal, Picked, Scan, Scratch, rename};
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Matrix, MatrixView, Result, Vectors};

use super::ranks::{Of, ranks_in};
use super::sample::sample_places;
use super::seen::Seen;
use crate::Index;
use crate::ids::locate;
use crate::lists::Naming;
use crate::scope::Scope;

/// A search for a recall reads all of this many lists.
const FEW_LISTS: usize = 8;

/// The wide search starts with this many probes, and with these candidates for codes of at least so many bits a dimension. Each grows
/// fourfold while its second half has over the given share of the neighbours.
const FIRST_PROBES: usize = 2048;
const LATE_PROBES: f64 = 0.0025;
const FIRST_CANDIDATES: [(usize, usize); 3] = [(6, 256), (2, 512), (0, 1024)];
const MOST_CANDIDATES: usize = 16_384;
const LATE_CANDIDATES: f64 = 0.01;

/// A neighbour among one row in this many stands for one that many times as far down among all. Those rows are at
/// least `LEAST_THINNED`, and take at most `THINNED_BYTES`.
const THINNING: usize = 200;
const LEAST_THINNED: usize = 1024;
const THINNED_BYTES: usize = 256 << 20;
const THINNED_NEIGHBORS: usize = 50;

struct Experiment<'a> {
    index: &'a Index,
    /// Of the part of each list that is searched.
    lengths: &'a [u32],
    /// As the lists take them, and as the originals do.
    queries: Vectors<'a>,
    given: Vectors<'a>,
    /// The queries' own places, unless they are the user's.
    own: &'a [i64],
    /// The caller's.
    originals: Option<Vectors<'a>>,
    /// The places of the thinned rows, and those rows.
    thinned: (&'a Buffer<i64>, Vectors<'a>),
}

impl Index {
    /// The curves for these queries or a sample of the rows, and with the caller's originals if there are any.
    pub(crate) fn measure_lists(
        &self,
        queries: Option<Vectors<'_>>,
        originals: Option<Vectors<'_>>,
    ) -> Result<Curves> {
        let is_own = queries.is_none() && originals.is_none();
        let lengths = if is_own { self.checkpoint_lengths() } else { self.lists.lengths() };
        let rows: usize = lengths.iter().map(|&length| length as usize).sum();
        let refines = self.originals.is_some() || originals.is_some();
        if rows <= FEW_ROWS || self.lists() <= FEW_LISTS && !refines {
            return Ok(Curves::default());
        }
        let mut own = if queries.is_none() { sample_places(lengths, SAMPLE_ROWS, 1) } else { Vec::new() };
        // Each half is from all over.
        own = own.iter().step_by(2).chain(own.iter().skip(1).step_by(2)).copied().collect();
        let picked = match (originals, &self.originals) {
            _ if queries.is_some() => None,
            (Some(originals), _) => {
                let named = self
                    .ids_at(&own)?
                    .into_iter()
                    .zip(own)
                    .filter(|&(id, _)| (id as u64) < originals.rows() as u64);
                let ids: Vec<i64>;
                (ids, own) = named.unzip();
                Some(Picked::new(originals, &ids)?)
            }
            (None, kept) => kept.as_ref().map(|kept| kept.rows.codes_at(&own)).transpose()?,
        };
        let given = queries.or(picked.as_ref().map(Picked::vectors));
        let (stand_ins, mut staging, mut rotated) =
            (given.is_none().then(|| self.stand_ins(&own)), Staging::default(), None);
        let stand_ins = stand_ins.transpose()?;
        let asked = match (given, &stand_ins) {
            (Some(given), _) if given.rows() == 0 => return Ok(Curves::default()),
            (Some(given), _) => self.model.rotate(given.on(self.device(), &mut staging)?, &mut rotated)?,
            (None, stand_ins) => stand_ins.as_ref().expect("made where there are no others").vectors(),
        };
        let holder = self.originals.as_ref().map_or(self, |kept| &kept.rows);
        let count = (rows / THINNING).min(THINNED_BYTES / holder.model.copied_row_bytes()).max(LEAST_THINNED);
        let places = sample_places(lengths, count, 2);
        let thinned = holder.copies(&Buffer::from_slice(holder.device(), &places)?)?;
        let places = Buffer::from_vec(self.device(), places)?;
        let experiment = Experiment {
            index: self,
            lengths,
            queries: asked,
            given: given.unwrap_or(asked),
            own: &own,
            originals,
            thinned: (&places, thinned.vectors()),
        };
        let seen = experiment.run(rows, refines)?;
        // The user's queries are measured as they will be searched.
        let profile = queries.map(|_| self.efforts().map(|own| own.profile().to_vec())).transpose()?;
        // The gaps of rows that were moved say nothing about those of queries.
        let profile = profile.or((given.is_none() && self.lost_share().is_some()).then(Vec::new));
        Ok(seen.curves(profile, rows, self.lists(), rows / places.len()))
    }
}

impl Experiment<'_> {
    fn run(&self, rows: usize, refines: bool) -> Result<Seen> {
        let lists = self.index.lists();
        let widened = |probes: usize| if 2 * probes > lists { lists } else { probes };
        let mut probes = widened(FIRST_PROBES);
        let suits = |&(bits, _): &(usize, usize)| refines && self.index.bits_per_dimension() >= bits as f64;
        let mut depth = FIRST_CANDIDATES.into_iter().find(suits).map_or(0, |(_, depth)| depth);
        loop {
            let seen = self.observe(probes, depth)?;
            let holds = |&k: &usize| depth >= rows || seen.candidates.late_share(k, depth) <= LATE_CANDIDATES;
            let held = [NEIGHBORS, 30, 10, 1].into_iter().find(holds).unwrap_or(0);
            if probes < lists && seen.lists.late_share(NEIGHBORS, probes) > LATE_PROBES {
                probes = widened(4 * probes);
            } else if held < NEIGHBORS && depth < MOST_CANDIDATES {
                depth *= 4;
            } else {
                return Ok(Seen { held, ..seen });
            }
        }
    }

    fn observe(&self, probes: usize, depth: usize) -> Result<Seen> {
        let scope = Scope::of_first_rows(self.index, probes, self.lengths)?;
        // Four for each doubling.
        let marks = (0..).map(|step| 2f64.powf(f64::from(step) / 4.0).round() as u32);
        let mut marks =
            Vec::from_iter(marks.take_while(|&mark| (mark as usize) < probes).chain([probes as u32]));
        marks.dedup();
        // The user's queries may be in any order, so all of them count.
        let all = self.queries.rows();
        let deep = if self.own.is_empty() { all } else { all.div_ceil(2) };
        let mut seen = Seen { marks, depth, deep, ..Seen::default() };
        self.observe_some(&scope, 0..deep, NEIGHBORS, &mut seen)?;
        self.observe_some(&scope, deep..all, NEAR_NEIGHBORS, &mut seen).map(|()| seen)
    }

    fn observe_some(
        &self,
        scope: &Scope,
        queries: Range<usize>,
        neighbors: usize,
        seen: &mut Seen,
    ) -> Result<()> {
        let (Index { model, lists, .. }, scratch) = (self.index, Scratch::of(self.index.device()));
        let (probes, depth, room) = (scope.probes, seen.depth, neighbors + LEFT_OUT);
        let (k, device) = (depth.max(room), scratch.device);
        let held = Neighbors::RESULT_BYTES * (2 * k + probes + 2 * room);
        for batch in batches(queries.len(), lists.most_queries(model, scope, scratch, [k, held])) {
            let batch = queries.start + batch.start..queries.start + batch.end;
            let (queries, scratch) =
                (self.queries.slice_rows(batch.clone())?, scratch.less(batch.len() * held));
            let own = self.own.get(batch.clone()).map_or_else(|| vec![-1; batch.len()], Vec::from);
            let own = Buffer::from_vec(device, own)?;
            let nearest = |scan: Scan<'_>, queries, k| {
                Neighbors::filled_by(device, [batch.len(), k], |out| {
                    scan.run(scratch, queries, Goal::nearest(out))
                })
            };
            let centroids = nearest(scope.probing(model), queries, probes)?;
            let search =
                |out: NeighborsMut<'_>| lists.search(model, scope, scratch, queries, Goal::nearest(out));
            let found = Neighbors::filled_by(device, [batch.len(), k], search)?;
            let refined =
                (depth > 0).then(|| self.refined(scratch, batch.clone(), &found.ids, room)).transpose()?;
            let alike =
                if self.index.originals.is_some() { self.given.slice_rows(batch.clone())? } else { queries };
            let thinned = (neighbors == NEIGHBORS).then(|| {
                let mut found =
                    nearest(Scan::new(self.thinned.1, model.metric()), alike, THINNED_NEIGHBORS + 1)?;
                rename(&mut found.as_mut()?, self.thinned.0).map(|()| found.ids)
            });
            let thinned = thinned.transpose()?;

            // The card is still at work while these are listed.
            let firsts = (0..batch.len()).map(|query| (query * probes) as u32);
            let marked =
                Vec::from_iter(firsts.flat_map(|first| seen.marks.iter().map(move |mark| first + mark - 1)));
            let column = MatrixView::of_buffer(centroids.distances.buffer(), [batch.len() * probes, 1]);
            seen.distances.extend(Picked::new(column.into(), &marked)?.to_floats()?);

            let truth = refined.as_ref().unwrap_or(&found);
            let (of_lists, distances) =
                (ranks_in(&centroids.ids, Of::Lists, &truth.ids, &own)?, truth.distances.to_vec()?);
            let of_codes = refined
                .as_ref()
                .map(|refined| ranks_in(&found.ids, Of::Items, &refined.ids, &own))
                .transpose()?;
            let own_rank = |ranks: &[u32]| ranks.iter().position(|&rank| rank == OWN);
            for (query, (ranks, distances)) in of_lists.chunks(room).zip(distances.chunks(room)).enumerate() {
                let left_out = own_rank(ranks).map_or(0..0, |own| {
                    group_around(
                        model.metric(),
                        &distances[..ranks.partition_point(|&rank| rank != PADDING)],
                        own,
                    )
                });
                seen.lists.push(ranks, left_out.clone(), neighbors);
                if left_out.len() > 1 && !model.centroids.probe_metric().is_similarity() {
                    let length = self.lengths[locate(self.own[batch.start + query]).0];
                    seen.discount_nearest_list(
                        batch.start + query,
                        left_out.len() as f32 / length as f32,
                        model.centroids.probe_metric(),
                    );
                }
                of_codes.iter().for_each(|ranks| {
                    seen.candidates.push(&ranks[query * room..][..room], left_out.clone(), neighbors)
                });
            }
            let of_thinned =
                thinned.map(|places| ranks_in(&centroids.ids, Of::Lists, &places, &own)).transpose()?;
            for ranks in of_thinned.unwrap_or_default().chunks(THINNED_NEIGHBORS + 1) {
                seen.thinned_lists.push(
                    ranks,
                    own_rank(ranks).map_or(0..0, |own| own..own + 1),
                    THINNED_NEIGHBORS,
                );
            }
        }
        Ok(())
    }

    /// The places of the nearest of each query's `candidates`, by their originals.
    fn refined(
        &self,
        scratch: Scratch<'_>,
        batch: Range<usize>,
        candidates: &Matrix<i64>,
        room: usize,
    ) -> Result<Neighbors> {
        let (index, given, shape) = (self.index, self.given.slice_rows(batch.clone())?, [batch.len(), room]);
        let Some(originals) = self.originals else {
            let kept = index.originals.as_ref().expect("it refines");
            let rank =
                |out: NeighborsMut<'_>| kept.rank(scratch, (given, candidates.view()), Naming::Places, out);
            return Neighbors::filled_by(scratch.device, shape, rank);
        };
        // The caller's originals know a row by its id.
        let (places, depth) = (candidates.to_vec()?, candidates.columns());
        let mut held =
            index.ids_at(&Vec::from_iter(places.iter().copied().filter(|&place| place != -1)))?.into_iter();
        let id = |&place: &i64| {
            (place != -1).then(|| held.next()).flatten().filter(|&id| (id as u64) < originals.rows() as u64)
        };
        let ids = Matrix::from_vec(
            scratch.device,
            places.iter().map(id).map(|id| id.unwrap_or(-1)).collect(),
            [shape[0], depth],
        )?;
        let rank = |out: NeighborsMut<'_>| {
            refine_within(scratch, originals, given, (&ids).into(), index.metric(), out)
        };
        let mut refined = Neighbors::filled_by(scratch.device, shape, rank)?;
        let ranks =
            ranks_in(&ids, Of::Items, &refined.ids, &Buffer::filled(scratch.device, shape[0], 0xff)?)?;
        let each = ranks.chunks(shape[1]).zip(places.chunks(depth));
        let named = each.flat_map(|(ranks, places)| {
            ranks.iter().map(|&rank| places.get(rank as usize).copied().unwrap_or(-1))
        });
        refined.as_mut()?.write_ids(&Vec::from_iter(named)).map(|()| refined)
    }
}
