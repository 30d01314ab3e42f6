//! The recall that each effort reaches.

use warpnear_search::internal::cpu::simd;
use warpnear_store::internal::{Fields, Writer, damaged};

use crate::Result;

/// The setting of any knob at which a search reads every row.
pub const EXHAUSTIVE: usize = usize::MAX;

/// The numbers of neighbours whose recall is kept. A `k` between two of them counts as the greater.
const RANKS: [usize; 17] = [1, 2, 4, 7, 10, 15, 20, 30, 50, 70, 100, 150, 200, 300, 500, 700, 1000];
const CLOSE_RANKS: f64 = 2.5;

/// A sample's recall counts as less if this many standard errors could leave the true one over `SLACK` short.
const STANDARD_ERRORS: f32 = 3.0;
const SLACK: f32 = 0.02;

/// Few neighbours are few events. As far as chance allows, they are taken to be missed at least this share as often as
/// the first `STEADY_RANKS` are.
const STEADY_RANKS: usize = 10;
const NEAR_MISSES: f32 = 0.6;

/// How many steps of a ladder are counted at once, in registers.
const LANES: usize = 16;

/// For some values of `k`, the recall at each of a ladder of efforts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Curve {
    /// Both ascending.
    efforts: Vec<u32>,
    ks: Vec<u32>,
    /// A row for each `k`.
    recalls: Vec<f32>,
    /// How many rows were searched, and the effort that reads them all.
    rows: usize,
    most: usize,
}

/// Adds a query's share of misses among each number of neighbours, and its square, at up to `LANES` steps.
#[inline(always)]
fn add_misses(ranks: &[u32], some_reaches: &[u32], levels: &[usize], sums: &mut [[[f32; LANES]; 2]]) {
    let (mut reaches, mut missed, mut counted) = ([u32::MAX; LANES], [0.0; LANES], 0);
    reaches[..some_reaches.len()].copy_from_slice(some_reaches);
    // At the later steps, most neighbours are missed by none.
    let least = reaches.into_iter().fold(u32::MAX, u32::min);
    if ranks.iter().fold(0, |most, &rank| most.max(rank)) < least {
        return;
    }
    for (&k, [misses, squares]) in levels.iter().zip(sums) {
        for &rank in &ranks[counted..k.min(ranks.len())] {
            for step in 0..LANES {
                missed[step] += if rank >= reaches[step] { 1.0 } else { 0.0 };
            }
        }
        counted = k.min(ranks.len());
        for step in 0..LANES {
            let share = missed[step] / counted as f32;
            misses[step] += share;
            squares[step] += share * share;
        }
    }
}

impl Curve {
    /// One that knows of no recall yet, and so has every search be exhaustive.
    pub fn new(efforts: Vec<u32>, rows: usize, most: usize) -> Self {
        Self { efforts, rows, most, ..Self::default() }
    }

    /// Efforts from 1 to `last`, each about a fifth more than the one before.
    pub fn ladder(last: usize) -> Vec<u32> {
        let next = |&effort: &usize| (effort < last).then(|| (effort + (effort / 5).max(1)).min(last));
        std::iter::successors(Some(1), next).map(|effort| effort as u32).collect()
    }

    /// Adds the values of `k` that these queries reach, beyond those that it has.
    ///
    /// Each has a rank for each of its true neighbours, nearest first, and for each effort the rank below which those
    /// are found. They are neighbours among one row in `stride`.
    pub fn learn<'a>(
        &mut self,
        queries: impl Iterator<Item = (&'a [u32], &'a [u32])> + Clone,
        stride: usize,
    ) {
        let (steps, known) = (self.efforts.len(), self.ks.last().map_or(0, |&k| k as usize));
        let deepest = queries.clone().map(|(ranks, _)| ranks.len()).max().filter(|_| steps > 0).unwrap_or(0);
        let levels = Vec::from_iter(RANKS.into_iter().filter(|&k| k <= deepest && k * stride > known));
        let blocks = steps.div_ceil(LANES);
        let (mut sums, mut count) = (vec![[[0.0f32; LANES]; 2]; levels.len() * blocks], 0.0);
        simd::vectorized(
            #[inline(always)]
            || {
                for (ranks, reaches) in queries.filter(|(ranks, _)| !ranks.is_empty()) {
                    for (reaches, sums) in reaches.chunks(LANES).zip(sums.chunks_mut(levels.len().max(1))) {
                        add_misses(ranks, reaches, &levels, sums);
                    }
                    count += 1.0;
                }
            },
        );
        let [misses, squares] = [0, 1].map(|power| {
            let of =
                |at: usize| sums[at % steps / LANES * levels.len() + at / steps][power][at % steps % LANES];
            Vec::from_iter((0..levels.len() * steps).map(of))
        });
        let steady = levels.iter().position(|&k| k >= STEADY_RANKS);
        self.ks.extend(levels.iter().map(|k| (k * stride) as u32));
        self.recalls.extend((0..misses.len()).map(|at| {
            let (miss, spread) = (misses[at] / count, STANDARD_ERRORS.powi(2) / count);
            let variance = (squares[at] / count - miss * miss).max(0.0);
            let likely = steady
                .filter(|&level| at / steps < level)
                .map(|level| misses[level * steps + at % steps] / count);
            // Wilson's bound holds where few are missed. In a small sample it would fail even one that missed none.
            let most = miss + spread / 2.0 + (spread * (variance + spread / 4.0)).sqrt();
            let bound = if spread <= SLACK { most } else { miss + (spread * variance).sqrt() };
            1.0 - miss.max(bound - SLACK).max(likely.map_or(0.0, |likely| most.min(NEAR_MISSES * likely)))
        }));
    }

    /// The effort that finds this share of the `k` nearest rows; infinite if only reading all does.
    pub fn effort(&self, k: usize, recall: f64) -> f64 {
        let above = self.ks.partition_point(|&other| (other as usize) < k);
        if self.ks.is_empty() || recall >= 1.0 || k >= self.rows {
            return f64::INFINITY;
        }
        let point = |level: usize| match self.ks.get(level) {
            Some(&k) => (f64::from(k), self.effort_at(level, recall)),
            None => (self.rows as f64, self.most as f64),
        };
        let (high_k, mut effort) = point(above);
        if above > 0 && high_k > CLOSE_RANKS * f64::from(self.ks[above - 1]) {
            // Effort may rise steeply where a cluster ends, so most of the rise is taken to come early.
            let (low_k, low) = point(above - 1);
            let way = ((k as f64 / low_k).ln() / (high_k / low_k).ln()).sqrt();
            effort = low * (effort / low).max(1.0).powf(way);
        }
        if effort >= self.most as f64 { f64::INFINITY } else { effort }
    }

    /// Recall rises ever more slowly, so a straight line between two steps is on the safe side. Where it leaps instead,
    /// it may do so only at the very end.
    fn effort_at(&self, level: usize, recall: f64) -> f64 {
        let recalls = &self.recalls[level * self.efforts.len()..][..self.efforts.len()];
        let point = |step: usize| (f64::from(self.efforts[step]), f64::from(recalls[step]));
        match recalls.iter().position(|&reached| f64::from(reached) >= recall) {
            None => self.most as f64,
            Some(0) => point(0).0,
            Some(step) => {
                let ((low, short), (high, enough)) = (point(step - 1), point(step));
                let earlier_gain = short - step.checked_sub(2).map_or(0.0, |before| point(before).1);
                let leaps = enough - short > earlier_gain.max(2.0 * f64::from(SLACK));
                if leaps { high } else { low * (high / low).powf((recall - short) / (enough - short)) }
            }
        }
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn most(&self) -> usize {
        self.most
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ks.is_empty()
    }

    /// As one field of 32-bit words: four counts, the efforts, the values of `k` and the recalls.
    pub(super) fn write(&self, out: &mut Writer<'_>, name: &str) -> Result<()> {
        let counts = [self.rows, self.most, self.efforts.len(), self.ks.len()].map(|count| count as u32);
        let recalls = Vec::from_iter(self.recalls.iter().map(|recall| recall.to_bits()));
        out.array(name, &[&counts[..], &self.efforts, &self.ks, &recalls].concat())
    }

    pub(super) fn read(fields: &Fields<'_>, name: &str) -> Result<Option<Self>> {
        let parse = |words: &[u32]| {
            let (counts, words) = words.split_first_chunk()?;
            let [rows, most, steps, levels] = counts.map(|count| count as usize);
            let (efforts, words) = words.split_at_checked(steps)?;
            let (ks, recalls) = words.split_at_checked(levels)?;
            let rises = |values: &[u32]| values.first() != Some(&0) && values.is_sorted_by(|a, b| a < b);
            let recalls = Vec::from_iter(recalls.iter().copied().map(f32::from_bits));
            let is_sound = recalls.len() == steps * levels && recalls.iter().all(|recall| recall.is_finite());
            (is_sound && rises(efforts) && rises(ks)).then(|| Self {
                efforts: efforts.into(),
                ks: ks.into(),
                recalls,
                rows,
                most,
            })
        };
        let read = |_| parse(&fields.array(name)?).ok_or_else(|| damaged(format!("`{name}` is no curve")));
        fields.find(name).map(read).transpose()
    }
}

#[test]
fn a_leap_in_recall_takes_the_whole_step() {
    let effort = |recalls: [f32; 3]| {
        let curve = Curve::new(vec![10, 20, 80], 1000, 1000);
        Curve { ks: vec![10], recalls: recalls.into(), ..curve }.effort(10, 0.875)
    };
    assert_eq!(effort([0.5, 0.75, 1.0]), 40.0);
    assert_eq!(effort([0.7, 0.75, 1.0]), 80.0);
}
