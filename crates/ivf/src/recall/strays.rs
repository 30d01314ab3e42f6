//! Finding a new topic's rows among others, by their having no centroid of their own and neighbours in many lists.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use warpnear_core::internal::Buffer;
use warpnear_index::internal::Traits;
use warpnear_search::internal::{Picked, Scan, Scratch};
use warpnear_tensor::{Result, Vectors};

use super::drift::Swelling;
use super::sample::sample_places;
use super::topic::{Group, TELLING_LISTS};
use crate::Index;

/// This many of all rows are looked at, and an eighth as many new ones besides, as far as a quarter of the budget holds them.
const LOOKED_AT: usize = 8192;

/// A row is remote if its distance from its centroid is this many times the median row's.
const REMOTE: f32 = 3.0;

/// It is undecided if its gap to the first list that it does not probe is this many times less than the median row's.
/// That tells something only where few are probed.
const UNDECIDED: f32 = 4.0;
const FEW_PROBES: usize = 8;

/// Such a row's reach is how many lists it takes to find so many nearest others, as far as `MOST_REACH`.
const FELLOWS: usize = 8;
const MOST_REACH: usize = 32;

/// A stray has so many fellows that reach further than usual too, since a lone outlier is no topic.
const COMPANY: usize = 2;

/// It takes this many strays that reach twice as far as usual to make a topic.
const LEAST: usize = 8;

/// Up to this reach, every query that comes to their lists gets their effort. Beyond it, a query must also be like them,
/// though it may be `LEEWAY` times less remote or undecided.
const CHEAP_REACH: usize = 16;
const LEEWAY: f32 = 1.4;

/// A row that is remote or undecided.
struct Suspect {
    row: u32,
    /// Others count as its fellows within this distance.
    rim: f32,
}

/// One that may be of a topic.
struct Stray {
    row: usize,
    reach: usize,
    /// Its nearest.
    lists: [i64; TELLING_LISTS],
}

impl Index {
    /// Those among the first rows of each list, where most rows take these `probes`. It names up to `most` of the hardest,
    /// since easier ones would hide how hard they are.
    pub(super) fn strays(
        &self,
        lengths: &[u32],
        swelling: Option<&Swelling<'_>>,
        [most, probes]: [usize; 2],
    ) -> Result<Option<Group>> {
        let scratch = Scratch::of(self.device());
        let count = LOOKED_AT.min(scratch.bytes / 4 / self.model.copied_row_bytes()).max(1);
        let mut places = sample_places(lengths, count, 4);
        let usual = places.len();
        let mut seen = HashSet::<i64>::from_iter(places.iter().copied());
        let new = swelling.map_or(Vec::new(), |swelling| swelling.sample(usual / 8));
        places.extend(new.into_iter().filter(|&place| seen.insert(place)));
        let rows = self.copies(&Buffer::from_slice(self.device(), &places)?)?;
        let (suspects, homes, traits) = self.suspects(rows.vectors(), usual, probes)?;
        if suspects.len() < LEAST {
            return Ok(None);
        }
        let usual_reach = probes.clamp(1, FEW_PROBES);
        let mut strays = self.in_company(rows.vectors(), (&suspects, &homes), usual_reach)?;
        strays.sort_by_key(|stray| Reverse(stray.reach));
        let hard = strays.get(LEAST - 1).map_or(0, |stray| stray.reach);
        if hard < 2 * usual_reach {
            return Ok(None);
        }
        strays.retain(|stray| stray.reach > usual_reach);
        let hardest = &strays[..strays.partition_point(|stray| 2 * stray.reach > hard)];
        let lists = strays.iter().flat_map(|stray| stray.lists).filter_map(|list| u32::try_from(list).ok());
        Ok(Some(Group {
            places: hardest
                .iter()
                .step_by(hardest.len().div_ceil(most))
                .map(|stray| places[stray.row])
                .collect(),
            lists: BTreeSet::from_iter(lists).into_iter().collect(),
            traits: (hard > CHEAP_REACH).then_some(traits),
        }))
    }

    /// The suspects that have [`COMPANY`] among `rows`, which are in the lists `homes`.
    fn in_company(
        &self,
        rows: Vectors<'_>,
        (suspects, homes): (&[Suspect], &[i64]),
        usual_reach: usize,
    ) -> Result<Vec<Stray>> {
        let (scratch, scan) = (Scratch::of(self.device()), self.assigning());
        let picked = Picked::new(rows, &Vec::from_iter(suspects.iter().map(|suspect| suspect.row)))?;
        let rankings = scan.nearest(scratch, picked.vectors(), MOST_REACH)?.ids.to_vec()?;
        let fellows = Scan::new(rows, scan.metric).nearest(scratch, picked.vectors(), 1 + FELLOWS)?;
        let (fellows, apart) = (fellows.ids.to_vec()?, fellows.distances.to_vec()?);
        let fellows_of = |number: usize| {
            let (near, rim) = (fellows.iter().zip(&apart).skip(number * (1 + FELLOWS)), suspects[number].rim);
            near.take(1 + FELLOWS).filter(move |&(_, &apart)| apart < rim).map(|(&fellow, _)| fellow as usize)
        };
        let mut reaches = vec![0; rows.rows()];
        for (number, ranking) in rankings.chunks(MOST_REACH).enumerate() {
            let rank = |fellow: usize| ranking.iter().position(|&list| list == homes[fellow]);
            let furthest = fellows_of(number).map(|fellow| 1 + rank(fellow).unwrap_or(MOST_REACH)).max();
            reaches[suspects[number].row as usize] = furthest.unwrap_or(0);
        }
        let has_company = |&(number, _): &(usize, _)| {
            fellows_of(number).filter(|&fellow| reaches[fellow] > usual_reach).count() > COMPANY
        };
        let stray = |(number, ranking): (usize, &[i64])| {
            let row = suspects[number].row as usize;
            Stray { row, reach: reaches[row], lists: std::array::from_fn(|rank| ranking[rank]) }
        };
        Ok(rankings.chunks(MOST_REACH).enumerate().filter(has_company).map(stray).collect())
    }

    /// Those among `rows`, of which the first are `usual` ones; the list of each row; and what marks queries like them.
    fn suspects(
        &self,
        rows: Vectors<'_>,
        usual: usize,
        probes: usize,
    ) -> Result<(Vec<Suspect>, Vec<i64>, Traits)> {
        let rank = if probes <= FEW_PROBES { probes } else { 0 };
        let nearest = self.assigning().nearest(Scratch::of(self.device()), rows, rank + 1)?;
        let distances = nearest.distances.to_vec()?;
        let each = distances.chunks(rank + 1);
        let median = |of: &dyn Fn(&[f32]) -> f32| {
            *Vec::from_iter(each.clone().take(usual).map(of))
                .select_nth_unstable_by(usual / 2, f32::total_cmp)
                .1
        };
        let (distance, gap) =
            (REMOTE * median(&|own| own[0]), median(&|own| own[rank] / own[0] - 1.0) / UNDECIDED);
        let strict = Traits { distance, rank, gap, share: 1.0 };
        let suspects = (0..).zip(each.clone()).filter(|(_, own)| strict.fit(own));
        let suspects = suspects.map(|(row, own)| Suspect {
            row,
            rim: if strict.is_undecided(own) { f32::INFINITY } else { own[0] },
        });
        let loose = Traits { distance: distance / LEEWAY, gap: gap * LEEWAY, ..strict };
        let share = each.take(usual).filter(|own| loose.fit(own)).count() as f32 / usual as f32;
        Ok((
            suspects.collect(),
            nearest.ids.to_vec()?.into_iter().step_by(rank + 1).collect(),
            Traits { share, ..loose },
        ))
    }
}
