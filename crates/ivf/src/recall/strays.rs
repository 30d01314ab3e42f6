//! Finding a new topic's rows among others, by their having no centroid of their own and neighbours in many lists.

use std::cmp::Reverse;
use std::collections::HashSet;

use warpnear_core::internal::Buffer;
use warpnear_search::internal::{Picked, Scan, Scratch};
use warpnear_tensor::{Result, Vectors};

use super::drift::Swelling;
use super::sample::sample_places;
use super::topic::TELLING_LISTS;
use crate::Index;

/// This many of all rows are looked at, and an eighth as many new ones besides, as far as a quarter of the budget holds them.
const LOOKED_AT: usize = 8192;

/// A row is remote if its squared distance from its centroid is this many times the median row's.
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

pub(super) struct Strays {
    /// Of the hardest, whose effort does for all. Easier ones would hide how hard they are.
    pub places: Vec<i64>,
    /// Those that they are nearest to, in any order.
    pub lists: Vec<u32>,
}

/// A row that is remote or undecided.
struct Suspect {
    row: u32,
    /// Others count as its fellows within this distance.
    rim: f32,
}

impl Index {
    /// Up to `most` among the first rows of each list, where most rows take these `probes`.
    pub(super) fn strays(
        &self,
        lengths: &[u32],
        swelling: Option<&Swelling<'_>>,
        [most, probes]: [usize; 2],
    ) -> Result<Option<Strays>> {
        let scratch = Scratch::of(self.device());
        let count = LOOKED_AT.min(scratch.bytes / 4 / self.model.copied_row_bytes()).max(1);
        let mut places = sample_places(lengths, count, 4);
        let usual = places.len();
        let mut seen = HashSet::<i64>::from_iter(places.iter().copied());
        let new = swelling.map_or(Vec::new(), |swelling| swelling.sample(usual / 8));
        places.extend(new.into_iter().filter(|&place| seen.insert(place)));
        let (rows, scan) = (self.copies(&Buffer::from_slice(self.device(), &places)?)?, self.assigning());
        let (suspects, homes) = self.suspects(rows.vectors(), usual, probes)?;
        if suspects.len() < LEAST {
            return Ok(None);
        }

        let picked =
            Picked::new(rows.vectors(), &Vec::from_iter(suspects.iter().map(|suspect| suspect.row)))?;
        let rankings = scan.nearest(scratch, picked.vectors(), MOST_REACH)?.ids.to_vec()?;
        let fellows =
            Scan::new(rows.vectors(), scan.metric).nearest(scratch, picked.vectors(), 1 + FELLOWS)?;
        let (fellows, apart) = (fellows.ids.to_vec()?, fellows.distances.to_vec()?);
        let fellows_of = |number: usize| {
            let (near, rim) = (fellows.iter().zip(&apart).skip(number * (1 + FELLOWS)), suspects[number].rim);
            near.take(1 + FELLOWS).filter(move |&(_, &apart)| apart < rim).map(|(&fellow, _)| fellow as usize)
        };
        let (mut reaches, usual_reach) = (vec![0; places.len()], probes.clamp(1, FEW_PROBES));
        for (number, ranking) in rankings.chunks(MOST_REACH).enumerate() {
            let rank = |fellow: usize| ranking.iter().position(|&list| list == homes[fellow]);
            let furthest = fellows_of(number).map(|fellow| 1 + rank(fellow).unwrap_or(MOST_REACH)).max();
            reaches[suspects[number].row as usize] = furthest.unwrap_or(0);
        }
        let has_company = |&(number, _): &(usize, _)| {
            fellows_of(number).filter(|&fellow| reaches[fellow] > usual_reach).count() > COMPANY
        };
        let mut strays = Vec::from_iter(rankings.chunks(MOST_REACH).enumerate().filter(has_company).map(
            |(number, ranking)| {
                let row = suspects[number].row as usize;
                (reaches[row], places[row], ranking)
            },
        ));
        strays.sort_by_key(|&(reach, ..)| Reverse(reach));
        let hard = strays.get(LEAST - 1).map_or(0, |&(reach, ..)| reach);
        if hard < 2 * usual_reach {
            return Ok(None);
        }
        strays.retain(|&(reach, ..)| reach > usual_reach);
        let hardest = &strays[..strays.partition_point(|&(reach, ..)| 2 * reach > hard)];
        let lists = strays.iter().flat_map(|&(.., ranking)| &ranking[..TELLING_LISTS]);
        Ok(Some(Strays {
            places: hardest
                .iter()
                .step_by(hardest.len().div_ceil(most))
                .map(|&(_, place, _)| place)
                .collect(),
            lists: lists.filter_map(|&list| list.try_into().ok()).collect(),
        }))
    }

    /// Those among `rows`, of which the first are `usual` ones, and the list of each row.
    fn suspects(&self, rows: Vectors<'_>, usual: usize, probes: usize) -> Result<(Vec<Suspect>, Vec<i64>)> {
        let are_few = probes <= FEW_PROBES;
        let width = if are_few { probes + 1 } else { 1 };
        let nearest = self.assigning().nearest(Scratch::of(self.device()), rows, width)?;
        let distances = nearest.distances.to_vec()?;
        let away = Vec::from_iter(distances.iter().copied().step_by(width));
        let gaps = Vec::from_iter(distances.chunks(width).map(|own| own[width - 1] / own[0] - 1.0));
        let median = |all: &[f32]| *all[..usual].to_vec().select_nth_unstable_by(usual / 2, f32::total_cmp).1;
        let (remote, least_gap) = (REMOTE * median(&away), median(&gaps) / UNDECIDED);
        let suspect = |(row, (&away, &gap)): (u32, (&f32, &f32))| match are_few && gap < least_gap {
            true => Some(Suspect { row, rim: f32::INFINITY }),
            false => (away > remote).then_some(Suspect { row, rim: away }),
        };
        let suspects = (0..).zip(away.iter().zip(&gaps)).filter_map(suspect).collect();
        Ok((suspects, nearest.ids.to_vec()?.into_iter().step_by(width).collect()))
    }
}
