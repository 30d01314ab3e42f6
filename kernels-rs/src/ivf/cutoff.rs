//! Where each query's probes end. One whose centroids soon grow distant stops early, and one among many goes on.

/// A list is probed while its centroid's gap to the nearest, as a share of the nearest's distance, is under a limit.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Cutoff {
    /// This many are probed in any case.
    pub least: u32,
    /// The limit for the nearest list, and how it falls with each later one.
    pub limit: f32,
    pub fall: f32,
}

impl Cutoff {
    pub const NONE: Self = Self { least: u32::MAX, limit: 0.0, fall: 0.0 };

    /// Whether the list of this rank, from 0, is probed. If so, all nearer ones are.
    #[inline]
    pub fn keeps(self, rank: u32, distance: f32, nearest: f32) -> bool {
        rank < self.least
            || (distance - nearest).abs() <= (self.limit - self.fall * rank as f32) * nearest.abs()
    }

    /// How many lists are probed, of those with these distances.
    pub fn reach(self, distances: &[f32]) -> u32 {
        let (mut low, mut high) = (0, distances.len() as u32);
        while low < high {
            let middle = low + (high - low) / 2;
            if self.keeps(middle, distances[middle as usize], distances[0]) {
                low = middle + 1
            } else {
                high = middle
            }
        }
        low
    }
}
