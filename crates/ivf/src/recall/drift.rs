//! Telling from the lengths of the lists alone whether new rows are like the earlier ones, and which are not.

use warpnear_core::internal::try_collect;
use warpnear_tensor::Result;

use super::sample::sample_places;
use super::topic::Group;
use crate::ids::{locate, total};

/// Fewer new rows than this say nothing.
pub(super) const LEAST_TOPIC: usize = 32;

/// A list has swollen if it has grown by this many standard deviations more than the median one.
const DEVIATIONS: f64 = 2.0;

const LANES: usize = 64;

/// Whether chance explains how this many rows that have come or gone have changed the lists.
pub(super) fn are_alike(before: &[u32], lengths: &[u32], changed_rows: usize) -> bool {
    let (then, now) = (total(before) as f64, total(lengths) as f64);
    let growth = (now / then) as f32;
    // Pearson's statistic, which chance leaves near the number of lists. Every append takes it, so it is summed in lanes.
    let mut surprise = [0.0f32; LANES];
    for (before, lengths) in before.chunks(LANES).zip(lengths.chunks(LANES)) {
        for (sum, (&old, &new)) in surprise.iter_mut().zip(before.iter().zip(lengths)) {
            *sum += (new as f32 - old as f32 * growth).powi(2) / (old as f32 + 1.0);
        }
    }
    let chance = lengths.len() as f64 + 5.0 * (2.0 * lengths.len() as f64).sqrt();
    f64::from(surprise.iter().sum::<f32>()) * then / changed_rows as f64 <= 1.25 * chance
}

/// The new rows of the lists that have swollen.
pub(super) struct Swelling<'a> {
    before: &'a [u32],
    /// Zero for the other lists.
    added: Vec<u32>,
}

impl<'a> Swelling<'a> {
    /// From these lengths to those, unless the new rows are few or like the others.
    pub fn between(before: &'a [u32], lengths: &[u32]) -> Result<Option<Self>> {
        let mut added = try_collect(lengths.iter().zip(before).map(|(new, &old)| new.saturating_sub(old)))?;
        if total(&added) < LEAST_TOPIC || are_alike(before, lengths, total(&added)) {
            return Ok(None);
        }
        let rate = |(&added, &old): (&u32, &u32)| f64::from(added) / (f64::from(old) + 1.0);
        let mut rates = try_collect(added.iter().zip(before).map(rate))?;
        let median = *rates.select_nth_unstable_by(added.len() / 2, f64::total_cmp).1;
        for (added, &old) in added.iter_mut().zip(before) {
            let expected = median * (f64::from(old) + 1.0);
            if f64::from(*added) <= expected + DEVIATIONS * expected.sqrt() {
                *added = 0;
            }
        }
        Ok((total(&added) >= LEAST_TOPIC).then_some(Self { before, added }))
    }

    pub fn rows(&self) -> usize {
        total(&self.added)
    }

    /// With up to `count` of the rows.
    pub fn group(&self, count: usize) -> Result<Group> {
        let lists =
            try_collect((0..).zip(&self.added).filter(|&(_, &added)| added > 0).map(|(list, _)| list))?;
        Ok(Group { places: self.sample(count), lists, traits: None })
    }

    /// The places of up to `count` of the rows.
    pub fn sample(&self, count: usize) -> Vec<i64> {
        let past_earlier = |place: i64| place + i64::from(self.before[locate(place).0]);
        sample_places(&self.added, count, 3).into_iter().map(past_earlier).collect()
    }
}
