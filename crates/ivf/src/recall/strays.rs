//! Finding a new topic's rows among others, by their being far from every centroid and scattered over many lists.

use warpnear_core::internal::Buffer;
use warpnear_search::internal::{Picked, Scan, Scratch};
use warpnear_tensor::Result;

use super::drift::Swelling;
use super::sample::sample_places;
use super::topic::TELLING_LISTS;
use crate::Index;

/// This many of all rows are looked at, and an eighth as many new ones besides, as far as a quarter of the budget holds them.
const LOOKED_AT: usize = 8192;

/// A row is remote if its squared distance from its centroid is this many times the median row's.
const REMOTE: f32 = 3.0;

/// A remote row is a stray if one of so many nearest others is nearer than its centroid, and yet in none of its first lists.
const FELLOWS: usize = 8;

/// Fewer strays than this are no topic.
const LEAST: usize = 8;

pub(super) struct Strays {
    pub places: Vec<i64>,
    /// Those that they are nearest to, in any order.
    pub lists: Vec<u32>,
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
        let mut places = sample_places(
            lengths,
            LOOKED_AT.min(scratch.bytes / 4 / self.model.copied_row_bytes()).max(1),
            4,
        );
        let usual = places.len();
        places.extend(swelling.map_or(Vec::new(), |swelling| swelling.sample(usual / 8)));
        let (rows, scan) = (self.copies(&Buffer::from_slice(self.device(), &places)?)?, self.assigning());
        let nearest = scan.nearest(scratch, rows.vectors(), TELLING_LISTS)?;
        let (lists, distances) = (nearest.ids.to_vec()?, nearest.distances.to_vec()?);
        let away = Vec::from_iter(distances.iter().copied().step_by(TELLING_LISTS));
        let rim = REMOTE * *away[..usual].to_vec().select_nth_unstable_by(usual / 2, f32::total_cmp).1;

        let mut remote = Vec::from_iter((0..places.len() as u32).filter(|&row| away[row as usize] > rim));
        remote.sort_by_key(|&row| places[row as usize]);
        remote.dedup_by_key(|row| places[*row as usize]);
        if remote.len() < LEAST {
            return Ok(None);
        }
        let picked = Picked::new(rows.vectors(), &remote)?;
        let fellows =
            Scan::new(picked.vectors(), scan.metric).nearest(scratch, picked.vectors(), 1 + FELLOWS)?;
        let (fellows, apart) = (fellows.ids.to_vec()?, fellows.distances.to_vec()?);
        let lists_of = |row: u32| &lists[row as usize * TELLING_LISTS..][..TELLING_LISTS];
        let is_stray = |&(&row, (fellows, apart)): &(&u32, (&[i64], &[f32]))| {
            let mut near = fellows.iter().zip(apart).filter(|&(_, &apart)| apart < away[row as usize]);
            near.any(|(&fellow, _)| {
                !lists_of(row)[..probes.clamp(1, TELLING_LISTS)]
                    .contains(&lists_of(remote[fellow as usize])[0])
            })
        };
        let each = remote.iter().zip(fellows.chunks(1 + FELLOWS).zip(apart.chunks(1 + FELLOWS)));
        let strays = Vec::from_iter(each.filter(is_stray).map(|(&row, _)| row));
        Ok((strays.len() >= LEAST).then(|| Strays {
            places: strays
                .iter()
                .step_by(strays.len().div_ceil(most))
                .map(|&row| places[row as usize])
                .collect(),
            lists: strays
                .iter()
                .flat_map(|&row| lists_of(row))
                .filter_map(|&list| list.try_into().ok())
                .collect(),
        }))
    }
}
