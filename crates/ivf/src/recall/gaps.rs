//! Giving each query probes of its own, by how soon its centroids grow distant.

use warpnear_kernels::ivf::cutoff::Cutoff;

/// The median gap of the nearest centroid, the second, the fourth and so on, as a [`Cutoff`] measures it. With none,
/// all queries get the same probes.
#[derive(Clone, Copy)]
pub(crate) struct Gaps<'a>(pub &'a [f32]);

impl Gaps<'_> {
    /// The gaps of queries with these `distances` to the centroids whose ranks, from 1, are the `marks`.
    pub fn measure(marks: &[u32], distances: &[f32]) -> Vec<f32> {
        let median = |mark: usize| {
            let mut gaps = Vec::from_iter(
                distances.chunks(marks.len()).map(|own| ((own[mark] - own[0]) / own[0]).abs()),
            );
            let middle = gaps.len() / 2;
            *gaps.select_nth_unstable_by(middle, f32::total_cmp).1
        };
        let gaps = Vec::from_iter((0..marks.len()).filter(|&mark| marks[mark].is_power_of_two()).map(median));
        if gaps.len() > 1 && gaps.iter().all(|gap| gap.is_finite()) { gaps } else { Vec::new() }
    }

    /// The most lists that a query reads, where the typical one reads `probes`.
    pub fn most(self, probes: usize) -> usize {
        if self.0.len() < 2 { probes } else { probes + probes.div_ceil(2) }
    }

    /// Its limit is the typical gap at `probes`, and for half as many lists the gap at twice as many.
    pub fn cutoff(self, probes: usize) -> Cutoff {
        if self.0.len() < 2 {
            return Cutoff::after(probes as u32);
        }
        let typical = self.at(probes);
        let fall = 2.0 * (self.at(2 * probes) - typical).max(0.0) / probes as f32;
        Cutoff {
            least: probes.div_ceil(4) as u32,
            most: self.most(probes) as u32,
            rows: 0,
            limit: typical + fall * (probes - 1) as f32,
            fall,
        }
    }

    fn at(self, rank: usize) -> f32 {
        let power = (rank.ilog2() as usize).min(self.0.len() - 2);
        let way = (rank as f32).log2() - power as f32;
        self.0[power] + way * (self.0[power + 1] - self.0[power])
    }
}
