//! Where each query's probes end. One whose centroids soon grow distant stops early, and one among many goes on.

/// A list is probed while its centroid's gap to the nearest, as a share of the nearest's distance, is under a limit.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Cutoff {
    /// The limit decides only between these ranks.
    pub least: u32,
    pub most: u32,
    /// The limit for the nearest list, and how it falls with each later one.
    pub limit: f32,
    pub fall: f32,
    /// Whatever those say, probes go on until their lists have this many rows.
    pub rows: u32,
}

impl Cutoff {
    /// The same for every query.
    pub const fn after(probes: u32) -> Self {
        Self { least: probes, most: probes, limit: 0.0, fall: 0.0, rows: 0 }
    }

    /// Whether it needs the centroids' distances.
    pub fn varies(self) -> bool {
        self.least < self.most
    }

    /// Whether the list of this rank, from 0, is near enough. If so, all earlier ones are.
    #[inline]
    pub fn keeps(self, rank: u32, distance: impl Fn(u32) -> f32) -> bool {
        rank < self.least || rank < self.most && self.margin(rank, distance(rank), distance(0)) >= 0.0
    }

    /// By how much a centroid at this distance is within the limit.
    #[inline]
    pub fn margin(self, rank: u32, distance: f32, nearest: f32) -> f32 {
        (self.limit - self.fall * rank as f32) * nearest.abs() - (distance - nearest).abs()
    }

    /// How many lists are near enough, of those with these distances.
    pub fn reach(self, distances: &[f32]) -> u32 {
        let mut high = self.most.max(self.least).min(distances.len() as u32);
        let mut low = self.least.min(high);
        while low < high {
            let middle = low + (high - low) / 2;
            if self.keeps(middle, |rank| distances[rank as usize]) { low = middle + 1 } else { high = middle }
        }
        low
    }
}
