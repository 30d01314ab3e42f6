//! Measuring which probes reach which recalls.
//!
//! One wide search gives each query's true neighbours. The rank of a neighbour's list, and of its code among the
//! candidates, then tell every effort that finds it.

use std::ops::Range;

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, check_host_memory};
use warpnear_index::Index as _;
use warpnear_index::internal::{Curve, Curves, FEW_ROWS, LEFT_OUT, NEIGHBORS, NEVER, SAMPLE_ROWS, Truth};
use warpnear_refine::internal::refine_within;
use warpnear_search::internal::{Goal, Picked, Scan, Scratch};
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{MatrixView, Result, Vectors};

use super::Gaps;
use super::sample::sample_places;
use crate::Index;
use crate::ids::locate;
use crate::lists::Naming;
use crate::scope::Scope;

/// A search for a recall reads all of this many lists.
const FEW_LISTS: usize = 8;

/// The wide search starts with this many probes, and with these candidates for fine and for rough codes. Each grows
/// fourfold while its second half has over the given share of the neighbours.
const FIRST_PROBES: usize = 2048;
const LATE_PROBES: f64 = 0.0025;
const FIRST_CANDIDATES: [usize; 2] = [256, 1024];
const MOST_CANDIDATES: usize = 16_384;
const LATE_CANDIDATES: f64 = 0.01;

/// A neighbour among one row in this many stands for one that many times as far down among all. Those rows are at
/// least `LEAST_THINNED`, and take at most `THINNED_BYTES`.
const THINNING: usize = 200;
const LEAST_THINNED: usize = 1024;
const THINNED_BYTES: usize = 256 << 20;
const THINNED_NEIGHBORS: usize = 50;

/// Probes of each query's own are kept if they reach this recall, of this many neighbours, with fewer lists.
const USUAL: (usize, f64) = (10, 0.95);

/// What one query has shown.
struct Seen {
    /// To its nearest centroids, ascending.
    distances: Vec<f32>,
    /// The rank of each true neighbour's list, among all rows and among the thinned ones. `u32::MAX` is past those.
    lists: Vec<u32>,
    thinned_lists: Vec<u32>,
    /// The rank of each true neighbour's code, if there are originals.
    candidates: Vec<u32>,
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
    thinned: (&'a [i64], Vectors<'a>),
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
        let experiment = Experiment {
            index: self,
            lengths,
            queries: asked,
            given: given.unwrap_or(asked),
            own: &own,
            originals,
            thinned: (&places, thinned.vectors()),
        };
        let (seen, depth) = experiment.run(rows, refines)?;
        // The user's queries are measured as they will be searched.
        let profile = queries.map(|_| self.efforts().map(|own| own.profile().to_vec())).transpose()?;
        let stride = seen.iter().all(|seen| seen.lists.len() > NEIGHBORS / 2).then_some(rows / places.len());
        Ok(curves(&seen, profile, [rows, self.lists(), depth], stride))
    }
}

fn late_share<'a>(ranks: impl Iterator<Item = &'a u32>, of: usize) -> f64 {
    let (late, all) =
        ranks.fold((0, 0), |(late, all), &rank| (late + usize::from(rank as usize >= of / 2), all + 1));
    late as f64 / all.max(1) as f64
}

impl Experiment<'_> {
    /// Also returns how many candidates there were. Only the neighbours that those surely hold are kept.
    fn run(&self, rows: usize, refines: bool) -> Result<(Vec<Seen>, usize)> {
        let lists = self.index.lists();
        let widened = |probes: usize| if 2 * probes > lists { lists } else { probes };
        let mut probes = widened(FIRST_PROBES);
        let mut depth = if refines { FIRST_CANDIDATES[usize::from(!self.index.has_fine_codes())] } else { 0 };
        loop {
            let mut seen = self.observe(probes, depth)?;
            let holds = |k: usize| {
                let ranks = seen.iter().flat_map(|seen| seen.candidates.iter().take(k));
                depth >= rows || late_share(ranks, depth) <= LATE_CANDIDATES
            };
            let held = [NEIGHBORS, 30, 10, 1].into_iter().find(|&k| holds(k)).unwrap_or(0);
            if probes < lists && late_share(seen.iter().flat_map(|seen| &seen.lists), probes) > LATE_PROBES {
                probes = widened(4 * probes);
            } else if held < NEIGHBORS && depth < MOST_CANDIDATES {
                depth *= 4;
            } else {
                seen.iter_mut()
                    .flat_map(|seen| [&mut seen.lists, &mut seen.candidates])
                    .for_each(|ranks| ranks.truncate(held));
                return Ok((seen, depth));
            }
        }
    }

    fn observe(&self, probes: usize, depth: usize) -> Result<Vec<Seen>> {
        let (Index { model, lists, .. }, scratch) = (self.index, Scratch::of(self.index.device()));
        let (scope, k) =
            (Scope::of_first_rows(self.index, probes, self.lengths)?, depth.max(NEIGHBORS + LEFT_OUT));
        check_host_memory(self.queries.rows() * 4 * (probes + 3 * NEIGHBORS))?;
        let held = Neighbors::RESULT_BYTES * (k + probes + 2 * NEIGHBORS);
        let mut seen = Vec::new();
        for batch in batches(self.queries.rows(), lists.most_queries(model, &scope, scratch, [k, held])) {
            let (queries, scratch) =
                (self.queries.slice_rows(batch.clone())?, scratch.less(batch.len() * held));
            let search =
                |out: NeighborsMut<'_>| lists.search(model, &scope, scratch, queries, Goal::nearest(out));
            let found = Neighbors::filled_by(scratch.device, [batch.len(), k], search)?;
            let centroids = scope.probing(model).nearest(scratch, queries, probes)?;
            let (order, distances) = (centroids.ids.to_vec()?, centroids.distances.to_vec()?);
            let neighbors = self.true_neighbors(scratch, batch.clone(), &found, depth)?;
            let thinned = self.thinned_neighbors(scratch, batch)?;
            let each = order.par_chunks(probes).zip(distances.par_chunks(probes)).zip(neighbors).zip(thinned);
            seen.par_extend(each.with_min_len(32).map_init(
                || vec![u32::MAX; model.lists()],
                |ranks, (((order, distances), (places, candidates)), thinned)| {
                    let probed = || order.iter().take_while(|&&list| list != -1).map(|&list| list as usize);
                    probed().zip(0..).for_each(|(list, rank)| ranks[list] = rank);
                    let ranks_of =
                        |places: &[i64]| places.iter().map(|&place| ranks[locate(place).0]).collect();
                    let (lists, thinned_lists) = (ranks_of(&places), ranks_of(&thinned));
                    probed().for_each(|list| ranks[list] = u32::MAX);
                    Seen { distances: distances.into(), lists, thinned_lists, candidates }
                },
            ));
        }
        Ok(seen)
    }

    fn own(&self, batch: Range<usize>) -> &[i64] {
        self.own.get(batch).unwrap_or_default()
    }

    /// The places of each query's neighbours and, if `depth` candidates were `found`, their ranks among those.
    fn true_neighbors(
        &self,
        scratch: Scratch<'_>,
        batch: Range<usize>,
        found: &Neighbors,
        depth: usize,
    ) -> Result<Vec<(Vec<i64>, Vec<u32>)>> {
        let (index, own, mut truth) = (self.index, self.own(batch.clone()), Truth::default());
        if depth == 0 {
            truth.extend(found, own, NEIGHBORS)?;
            let places =
                |rows: &Vec<(i64, f32)>| (rows.iter().map(|&(place, _)| place).collect(), Vec::new());
            return Ok(truth.neighbors.iter().map(places).collect());
        }
        let (given, places) = (self.given.slice_rows(batch)?, found.ids.to_vec()?);
        // The caller's originals know a row by its id, and the index's by its place.
        let names = |places: &[i64]| {
            let Some(originals) = self.originals else { return Ok(places.to_vec()) };
            let mut ids = index
                .ids_at(&Vec::from_iter(places.iter().copied().filter(|&place| place != -1)))?
                .into_iter();
            let id = |&place: &i64| {
                (place != -1)
                    .then(|| ids.next())
                    .flatten()
                    .filter(|&id| (id as u64) < originals.rows() as u64)
            };
            Result::<Vec<i64>>::Ok(places.iter().map(id).map(|id| id.unwrap_or(-1)).collect())
        };
        let named = names(&places)?;
        let refined =
            Neighbors::filled_by(scratch.device, [given.rows(), NEIGHBORS + LEFT_OUT], |out| {
                match (self.originals, &index.originals) {
                    (Some(originals), _) => {
                        let candidates = MatrixView::from_slice(&named, [given.rows(), depth])?.into();
                        refine_within(scratch, originals, given, candidates, index.metric(), out)
                    }
                    (None, kept) => kept.as_ref().expect("it refines").rank(
                        scratch,
                        (given, found.ids.view()),
                        Naming::Places,
                        out,
                    ),
                }
            })?;
        truth.extend(&refined, &names(own)?, NEIGHBORS)?;
        let each = truth.neighbors.par_iter().zip(named.par_chunks(depth)).zip(places.par_chunks(depth));
        let located = each.map(|((neighbors, names), places)| {
            let mut wanted = Vec::from_iter(neighbors.iter().map(|&(name, _)| name).zip(0..));
            wanted.sort_unstable();
            let mut ranks = vec![0; wanted.len()];
            for (rank, name) in names.iter().enumerate().rev() {
                if let Ok(at) = wanted.binary_search_by_key(name, |&(name, _): &(i64, usize)| name) {
                    ranks[wanted[at].1] = rank as u32;
                }
            }
            (ranks.iter().map(|&rank| places[rank as usize]).collect(), ranks)
        });
        Ok(located.collect())
    }

    fn thinned_neighbors(&self, scratch: Scratch<'_>, batch: Range<usize>) -> Result<Vec<Vec<i64>>> {
        let ((places, rows), own) = (self.thinned, self.own(batch.clone()));
        let queries =
            if self.index.originals.is_some() { self.given } else { self.queries }.slice_rows(batch)?;
        let found = Scan::new(rows, self.index.metric())
            .nearest(scratch, queries, THINNED_NEIGHBORS + 1)?
            .ids
            .to_vec()?;
        let others = |(query, rows): (usize, &[i64])| {
            let places = rows.iter().filter_map(|&row| places.get(row as usize));
            places.filter(|&place| own.get(query) != Some(place)).copied().collect()
        };
        Ok(found.chunks(THINNED_NEIGHBORS + 1).enumerate().map(others).collect())
    }
}

/// Without a `profile` of gaps, it takes that of these queries, if that saves probes. `stride` is the thinning.
fn curves(
    seen: &[Seen],
    profile: Option<Vec<f32>>,
    [rows, lists, depth]: [usize; 3],
    stride: Option<usize>,
) -> Curves {
    let ranked = seen[0].distances.len();
    // Beyond that, reading every list costs little more.
    let ladder = Curve::ladder((7 * ranked / 10).max(1));
    // How many lists each query reads at each step.
    let reaches = |gaps: Gaps<'_>| -> Vec<Vec<u32>> {
        let steps = Vec::from_iter(ladder.iter().map(|&probes| gaps.cutoff(probes as usize)));
        let reach = |Seen { distances, .. }: &Seen| {
            let mut reach = Vec::from_iter(steps.iter().map(|cutoff| cutoff.reach(distances)));
            (1..reach.len()).rev().for_each(|step| reach[step - 1] = reach[step - 1].min(reach[step]));
            reach
        };
        seen.par_iter().with_min_len(64).map(reach).collect()
    };
    let needs = |reaches: &[Vec<u32>], ranks: fn(&Seen) -> &[u32]| -> Vec<Vec<u8>> {
        seen.par_iter()
            .zip(reaches)
            .with_min_len(64)
            .map(|(seen, reach)| steps_to(ranks(seen), reach))
            .collect()
    };
    let usual_probes = |reaches: &[Vec<u32>]| {
        let mut curve = Curve::new(ladder.clone(), rows, lists);
        curve.learn(&needs(reaches, |seen| &seen.lists[..seen.lists.len().min(USUAL.0)]), 1);
        let effort = curve.effort(USUAL.0, USUAL.1).min(f64::from(ladder[ladder.len() - 1]));
        let step = ladder.partition_point(|&probes| f64::from(probes) < effort);
        reaches.iter().map(|reach| f64::from(reach[step])).sum::<f64>() * effort / f64::from(ladder[step])
    };
    let (profile, reaches) = match profile {
        Some(profile) => (profile.clone(), reaches(Gaps(&profile))),
        None => {
            let gaps = Gaps::measure(seen.iter().map(|seen| &*seen.distances));
            let (own, same) = (reaches(Gaps(&gaps)), reaches(Gaps(&[])));
            if usual_probes(&own) < usual_probes(&same) { (gaps, own) } else { (Vec::new(), same) }
        }
    };
    let mut effort = Curve::new(ladder.clone(), rows, lists);
    effort.learn(&needs(&reaches, |seen| &seen.lists), 1);
    stride.into_iter().for_each(|stride| effort.learn(&needs(&reaches, |seen| &seen.thinned_lists), stride));
    let mut candidates = Curve::default();
    if depth > 0 {
        candidates = Curve::new(Curve::ladder(depth.min(rows)), rows, rows);
        candidates.learn(
            &Vec::from_iter(seen.iter().map(|seen| steps_to(&seen.candidates, candidates.efforts()))),
            1,
        );
    }
    Curves { effort, candidates, profile }
}

/// The first step that reaches past each rank.
fn steps_to(ranks: &[u32], reach: &[u32]) -> Vec<u8> {
    let step =
        |&rank: &u32| Some(reach.partition_point(|&reach| reach <= rank)).filter(|&step| step < reach.len());
    ranks.iter().map(|rank| step(rank).map_or(NEVER, |step| step as u8)).collect()
}
