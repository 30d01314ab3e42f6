//! Measuring which probes reach which recalls.
//!
//! One wide search gives each query's true neighbours. The rank of a neighbour's list, and of its code among the
//! candidates, then tell every effort that finds it.

use std::ops::Range;
use std::sync::Arc;

use warpnear_core::internal::Buffer;
use warpnear_index::Index as _;
use warpnear_index::internal::{
    Curves, FEW_ROWS, Family, LEFT_OUT, NEIGHBORS, SAMPLE_ROWS, Topic, groups_around,
};
use warpnear_kernels::ivf::ranks::{OWN, PADDING};
use warpnear_refine::internal::refine_within;
use warpnear_search::internal::{Goal, Picked, Scan, Scratch, rename};
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Matrix, Result, Vectors};

use super::ranks::{Of, ranks_in};
use super::sample::sample_places;
use super::seen::{Seen, USUAL_K, USUAL_RECALL};
use super::topic::Group;
use crate::Index;
use crate::ids::{locate, total};
use crate::lists::{Copies, Naming};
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

/// How many rows of a [`Topic`] are searched for.
const TOPIC_SAMPLE: usize = 256;

/// One query in this many is looked at for its family.
const FAMILY_STEP: usize = 8;

/// How many results of each query are looked at.
const ROOM: usize = NEIGHBORS + LEFT_OUT;

fn own_rank(ranks: &[u32]) -> Option<usize> {
    ranks.iter().position(|&rank| rank == OWN)
}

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
    stride: usize,
    /// The gaps that probes are to be cut by, unless those of these queries are to be tried.
    profile: Option<&'a [f32]>,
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
        if total(lengths) <= FEW_ROWS || self.lists() <= FEW_LISTS && !self.refines_with(originals) {
            return Ok(Curves::default());
        }
        if queries.is_some() {
            // The user's queries are measured as they will be searched.
            return self.measure_on(
                lengths,
                (queries, Vec::new()),
                originals,
                Some(self.efforts()?.profile()),
            );
        }
        let all =
            self.measure_on(lengths, (None, sample_places(lengths, SAMPLE_ROWS, 1)), originals, None)?;
        let (checkpoint, swelling) = (&self.history.checkpoint, self.history.checkpoint.swelling(lengths)?);
        let probes = all.effort.effort(USUAL_K, USUAL_RECALL) as usize;
        let strays = checkpoint
            .topic_rows
            .map(|_| self.strays(lengths, swelling.as_ref(), [TOPIC_SAMPLE, probes]))
            .transpose()?
            .flatten();
        let swollen = swelling.map(|swelling| swelling.group(TOPIC_SAMPLE)).transpose()?;
        let mut topics = Vec::new();
        for Group { places, lists, traits } in swollen.into_iter().chain(strays) {
            let curves = self.measure_on(lengths, (None, places), originals, Some(&all.profile))?;
            topics.push(Arc::new(Topic { lists, traits, curves }));
        }
        let effort = |topic: &Topic| topic.curves.effort.effort(USUAL_K, USUAL_RECALL);
        topics.sort_by(|a, b| effort(a).total_cmp(&effort(b)));
        Ok(Curves { topics, ..all })
    }

    fn refines_with(&self, originals: Option<Vectors<'_>>) -> bool {
        self.originals.is_some() || originals.is_some()
    }

    /// Among the first rows of each list, for the user's queries or else for the rows at its `own` places.
    fn measure_on(
        &self,
        lengths: &[u32],
        (queries, mut own): (Option<Vectors<'_>>, Vec<i64>),
        originals: Option<Vectors<'_>>,
        profile: Option<&[f32]>,
    ) -> Result<Curves> {
        let rows = total(lengths);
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
                Some(Copies::Flat(Picked::new(originals, &ids)?))
            }
            (None, kept) => kept.as_ref().map(|kept| kept.copies(&own)).transpose()?,
        };
        let given = queries.or(picked.as_ref().map(Copies::vectors));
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
        // The gaps of rows that were moved say nothing about those of queries.
        let profile = profile.or((given.is_none() && self.lost_share().is_some()).then_some(&[]));
        let experiment = Experiment {
            index: self,
            lengths,
            queries: asked,
            given: given.unwrap_or(asked),
            own: &own,
            originals,
            thinned: (&places, thinned.vectors()),
            stride: rows / places.len(),
            profile,
        };
        Ok(experiment.run(rows, self.refines_with(originals))?.curves(
            profile.is_none(),
            self.metric(),
            [rows, self.lists(), experiment.stride],
        ))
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
        let mut scope = Scope::of_first_rows(self.index, probes, self.lengths)?;
        // Four for each doubling.
        let marks = (0..).map(|step| 2f64.powf(f64::from(step) / 4.0).round() as u32);
        let mut marks =
            Vec::from_iter(marks.take_while(|&mark| (mark as usize) < probes).chain([probes as u32]));
        marks.dedup();
        let (mut seen, scratch) =
            (Seen { marks, depth, ..Seen::default() }, Scratch::of(self.index.device()));
        let k = depth.max(ROOM);
        let held = Neighbors::RESULT_BYTES * (2 * k + probes + 2 * ROOM);
        let most = self.index.lists.most_queries(&self.index.model, &scope, scratch, [k, held]);
        for batch in batches(self.queries.rows(), most) {
            self.observe_batch(&mut scope, scratch.less(batch.len() * held), batch, &mut seen)?;
        }
        Ok(seen)
    }

    fn observe_batch(
        &self,
        scope: &mut Scope,
        scratch: Scratch<'_>,
        batch: Range<usize>,
        seen: &mut Seen,
    ) -> Result<()> {
        let (Index { model, lists, .. }, device) = (self.index, scratch.device);
        let queries = self.queries.slice_rows(batch.clone())?;
        let own = self.own.get(batch.clone()).map_or_else(|| vec![-1; batch.len()], Vec::from);
        let own = Buffer::from_vec(device, own)?;
        // A card only queues these.
        let nearest = |scan: Scan<'_>, queries, k| {
            Neighbors::filled_by(device, [batch.len(), k], |out| {
                scan.run(scratch, queries, Goal::nearest(out))
            })
        };
        scope.ranking = Some(nearest(scope.probing(model), queries, scope.probes)?);
        let (scope, centroids) = (&*scope, scope.ranking.as_ref().expect("it has just been set"));
        let alike =
            if self.index.originals.is_some() { self.given.slice_rows(batch.clone())? } else { queries };
        let mut thinned = nearest(Scan::new(self.thinned.1, model.metric()), alike, THINNED_NEIGHBORS + 1)?;
        rename(&mut thinned.as_mut()?, self.thinned.0)?;
        let thinned_distances = thinned.distances.view().step_by(FAMILY_STEP).to_vec()?;
        seen.note_centroids(&centroids.distances)?;
        let of_thinned = ranks_in(&centroids.ids, Of::Lists, &thinned.ids, &own)?;

        let search = |out: NeighborsMut<'_>| lists.search(model, scope, scratch, queries, Goal::nearest(out));
        let found = Neighbors::filled_by(device, [batch.len(), seen.depth.max(ROOM)], search)?;
        // The card is at work meanwhile.
        for ranks in of_thinned.chunks(THINNED_NEIGHBORS + 1).filter(|_| self.index.ranks_like_its_copies()) {
            let left_out = own_rank(ranks).map_or(0..0, |own| own..own + 1);
            seen.thinned_lists.push(ranks, left_out, THINNED_NEIGHBORS);
        }
        if batch.end == self.queries.rows() {
            seen.plan_probes(self.profile);
        }

        let refined =
            (seen.depth > 0).then(|| self.refined(scratch, batch.clone(), &found.ids)).transpose()?;
        let truth = refined.as_ref().unwrap_or(&found);
        let of_lists = ranks_in(&centroids.ids, Of::Lists, &truth.ids, &own)?;
        let of_codes = refined.as_ref().map(|refined| ranks_in(&found.ids, Of::Items, &refined.ids, &own));
        let (of_codes, distances) = (of_codes.transpose()?, truth.distances.to_vec()?);
        let each = of_lists.chunks(ROOM).zip(distances.chunks(ROOM));
        let each = each
            .map(|(ranks, distances)| (ranks, &distances[..ranks.partition_point(|&rank| rank != PADDING)]));
        let groups = groups_around(
            model.metric(),
            each.clone().map(|(ranks, distances)| (distances, own_rank(ranks))),
        );
        for (number, ((ranks, distances), left_out)) in each.zip(groups).enumerate() {
            seen.lists.push(ranks, left_out.clone(), NEIGHBORS);
            if number % FAMILY_STEP == 0 && !self.own.is_empty() {
                let beyond = &thinned_distances[number / FAMILY_STEP * (THINNED_NEIGHBORS + 1)..]
                    [..=THINNED_NEIGHBORS];
                seen.families.push(Family::around(model.metric(), distances, (beyond, self.stride)));
            }
            let (query, metric) = (batch.start + number, model.centroids.probe_metric());
            if left_out.len() > 1 && !metric.is_similarity() {
                let length = self.lengths[locate(self.own[query]).0];
                seen.discount_nearest_list(query, left_out.len() as f32 / length as f32, metric);
            }
            if let Some(ranks) = &of_codes {
                seen.candidates.push(&ranks[number * ROOM..][..ROOM], left_out, NEIGHBORS);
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
    ) -> Result<Neighbors> {
        let (index, given, shape) = (self.index, self.given.slice_rows(batch.clone())?, [batch.len(), ROOM]);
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
