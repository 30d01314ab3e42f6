//! From what some queries have shown to curves.

use warpnear_index::internal::{Curve, Curves, Family, NEIGHBORS};
use warpnear_kernels::ivf::cutoff::Cutoff;
use warpnear_search::internal::Picked;
use warpnear_tensor::{Matrix, MatrixView, Metric, Result};

use super::Gaps;
use super::ranks::Ranks;

/// Probes of each query's own are kept if they reach this recall, of this many neighbours, with fewer lists.
pub(super) const USUAL_RECALL: f64 = 0.95;
pub(super) const USUAL_K: usize = 10;

#[derive(Default)]
pub(super) struct Seen {
    /// Ranks of centroids, from 1 to as many as were probed, and each query's distances to those.
    pub marks: Vec<u32>,
    pub distances: Vec<f32>,
    /// The gaps that probes are cut by, and how many lists that leaves each query at each step of the ladder.
    pub profile: Vec<f32>,
    pub reaches: Vec<u32>,
    /// Of each true neighbour's list, among all rows and among the thinned ones.
    pub lists: Ranks,
    pub thinned_lists: Ranks,
    /// Of each true neighbour's code among `depth` candidates, if there are originals.
    pub candidates: Ranks,
    pub depth: usize,
    /// How many of the neighbours are surely the true ones.
    pub held: usize,
    /// Of some of the queries, if they are stored rows.
    pub families: Vec<Option<Family>>,
}

impl Seen {
    /// Adds queries with these distances to all the centroids that they probe.
    pub fn note_centroids(&mut self, distances: &Matrix<f32>) -> Result<()> {
        let firsts = (0..distances.rows()).map(|query| (query * distances.columns()) as u32);
        let marked =
            Vec::from_iter(firsts.flat_map(|first| self.marks.iter().map(move |mark| first + mark - 1)));
        let column = MatrixView::of_buffer(distances.buffer(), [distances.buffer().len(), 1]);
        self.distances.extend(Picked::new(column.into(), &marked)?.to_floats()?);
        Ok(())
    }

    /// Once all queries' centroids are noted. Without a `profile` of gaps, it takes that of these queries.
    pub fn plan_probes(&mut self, profile: Option<&[f32]>) {
        self.profile = profile.map_or_else(|| Gaps::measure(&self.marks, &self.distances), Vec::from);
        self.reaches = self.reaches(&self.ladder(), Gaps(&self.profile));
    }

    /// Beyond its end, reading every list costs little more.
    fn ladder(&self) -> Vec<u32> {
        Curve::ladder((7 * self.marks[self.marks.len() - 1] as usize / 10).max(1))
    }

    /// For the latest query, whose siblings are this `share` of its list. They have drawn its centroid towards them, and
    /// their neighbours into it. So it ranks as if it were twice as much farther as their share alone would make it.
    pub fn discount_nearest_list(&mut self, query: usize, share: f32, metric: Metric) {
        let distances = &self.distances[query * self.marks.len()..][..self.marks.len()];
        let farther =
            distances[0] / (1.0 - share).max(f32::EPSILON).powi(if metric.normalizes() { 4 } else { 2 });
        let passed = distances.partition_point(|&distance| distance < farther).max(1);
        let rank = self.marks[passed - 1] - 1;
        self.lists.latest().iter_mut().filter(|old| **old == 0).for_each(|old| *old = rank);
    }

    /// If it `may_drop` the profile, it does unless that saves probes. `stride` is the thinning.
    pub fn curves(self, may_drop: bool, metric: Metric, [rows, lists, stride]: [usize; 3]) -> Curves {
        let ladder = self.ladder();
        let curve = |reaches: &[u32], k| {
            let mut curve = Curve::new(ladder.clone(), rows, lists);
            curve.learn(self.lists.first(k).zip(reaches.chunks(ladder.len())), 1);
            curve
        };
        let usual_probes = |reaches: &[u32]| {
            let effort =
                curve(reaches, USUAL_K).effort(USUAL_K, USUAL_RECALL).min(ladder[ladder.len() - 1].into());
            let step = ladder.partition_point(|&probes| f64::from(probes) < effort);
            let probes = reaches.iter().skip(step).step_by(ladder.len()).map(|&reach| f64::from(reach));
            probes.sum::<f64>() * effort / f64::from(ladder[step])
        };
        let (mut profile, mut reaches) = (self.profile, self.reaches);
        let fixed = ladder.repeat(reaches.len() / ladder.len());
        if may_drop && usual_probes(&reaches) >= usual_probes(&fixed) {
            (profile, reaches) = (Vec::new(), fixed);
        }
        let (mut effort, mut candidates) = (curve(&reaches, self.held), Curve::default());
        if self.held == NEIGHBORS {
            effort.learn(self.thinned_lists.first(NEIGHBORS).zip(reaches.chunks(ladder.len())), stride);
        }
        if self.depth > 0 {
            let ladder = Curve::ladder(self.depth.min(rows));
            candidates = Curve::new(ladder.clone(), rows, rows);
            candidates.learn(self.candidates.first(self.held).map(|ranks| (ranks, &*ladder)), 1);
        }
        Curves {
            effort,
            candidates,
            profile,
            family: Family::typical(metric, &self.families),
            topics: Vec::new(),
        }
    }

    /// How many lists each query reads at each step of the ladder.
    fn reaches(&self, ladder: &[u32], gaps: Gaps<'_>) -> Vec<u32> {
        let cutoffs = Vec::from_iter(ladder.iter().map(|&probes| gaps.cutoff(probes as usize)));
        let mut reaches = Vec::with_capacity(self.distances.len() / self.marks.len() * ladder.len());
        for distances in self.distances.chunks(self.marks.len()) {
            let mut mark = 0;
            reaches.extend(cutoffs.iter().map(|&cutoff| self.reach(cutoff, distances, &mut mark)));
        }
        reaches
    }

    /// Between two marks, distances are taken to rise evenly. The search starts at `mark`, which is left near the answer.
    fn reach(&self, cutoff: Cutoff, distances: &[f32], mark: &mut usize) -> u32 {
        let margin = |mark: usize| cutoff.margin(self.marks[mark] - 1, distances[mark], distances[0]);
        let is_inside = |mark: usize| self.marks[mark] <= cutoff.most && margin(mark) >= 0.0;
        while *mark > 0 && !is_inside(*mark) {
            *mark -= 1;
        }
        while *mark + 1 < self.marks.len() && is_inside(*mark + 1) {
            *mark += 1;
        }
        let between = self.marks.get(*mark + 1).map_or(0.0, |next| {
            let (inside, outside) = (margin(*mark), margin(*mark + 1));
            (next - self.marks[*mark]) as f32
                * if outside >= 0.0 { 1.0 } else { inside.max(0.0) / (inside - outside) }
        });
        (self.marks[*mark] + between as u32).min(cutoff.most).max(cutoff.least)
    }
}
