//! Inverting an assignment.

use warpnear_core::Result;
use warpnear_core::internal::{try_collect, try_vec};

/// The positions that hold each label, ascending.
pub struct Groups {
    /// Where each label's members start, and where the last one's end.
    starts: Vec<u32>,
    members: Vec<u32>,
}

impl Groups {
    /// Groups fewer than 2³² positions by label. Those whose label is `count` or more are left out.
    pub fn new(labels: &[u32], count: usize) -> Result<Self> {
        let grouped = || labels.iter().zip(0..).filter(|&(&label, _)| (label as usize) < count);
        let mut starts = try_vec::<u32>(count + 1)?;
        grouped().for_each(|(&label, _)| starts[label as usize + 1] += 1);
        (0..count).for_each(|label| starts[label + 1] += starts[label]);
        let (mut members, mut next) =
            (try_vec(starts[count] as usize)?, try_collect(starts.iter().copied())?);
        for (&label, position) in grouped() {
            members[next[label as usize] as usize] = position;
            next[label as usize] += 1;
        }
        Ok(Self { starts, members })
    }

    /// The positions that hold `label`.
    pub fn members(&self, label: usize) -> &[u32] {
        &self.members[self.starts[label] as usize..self.starts[label + 1] as usize]
    }

    /// How many positions hold each label.
    pub fn sizes(&self) -> impl Iterator<Item = u32> {
        self.starts.windows(2).map(|pair| pair[1] - pair[0])
    }

    /// How many positions are in any group.
    pub fn total(&self) -> usize {
        self.members.len()
    }
}
