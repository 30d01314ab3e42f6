//! Overlapping parts of the rows, each small enough to be searched in one piece.
//!
//! k-means cuts the rows into cells, and cells that border on each other make a part. A row is in the parts of its few
//! nearest cells, so that two rows on either side of a border still meet.

mod grouping;
mod guests;
mod overlap;
mod room;
mod stretches;
mod survey;

use std::ops::Range;

use rayon::prelude::*;
use warpnear_core::internal::{check_interrupt, try_collect, try_extend, try_reserve};
use warpnear_search::Neighbors;
use warpnear_search::internal::{Picked, Scratch};
use warpnear_tensor::internal::{Staging, batches};
use warpnear_tensor::{Device, Metric, Result, Vectors};

use self::overlap::{LEAST_BATCH, Nearest, Shares};
pub use self::room::{MOST_WHOLE_ROWS, Room};
use self::survey::Survey;

/// The turn of a row that is in a part only for the sake of the others.
pub const GUEST: u8 = u8::MAX;

/// The nearest cells of this many rows come to the host at once.
const ROUTED_ROWS: usize = 1 << 19;

/// What is asked of a partition.
pub struct Division<'a> {
    /// The metric of the neighbours, and how many each row needs.
    pub metric: Metric,
    /// No part has fewer others for a row, if that many exist.
    pub k: usize,
    /// Whether each part also gets the rows that have the largest products with its own.
    pub has_guests: bool,
    /// The most rows of a part.
    pub capacity: usize,
    /// The share of all neighbours that should be in one of their row's parts.
    pub coverage: f64,
    /// Empty, or whether each row is to be in no part.
    pub left_out: &'a [bool],
    /// Decides every random choice.
    pub seed: u64,
}

impl Division<'_> {
    fn keeps(&self, row: u32) -> bool {
        self.left_out.get(row as usize) != Some(&true)
    }
}

/// Some finite rows.
#[derive(Default)]
pub struct Part {
    /// Ascending.
    pub members: Vec<u32>,
    /// For each, how many earlier parts have it, or [`GUEST`].
    pub turns: Vec<u8>,
}

impl Part {
    /// Gives `work` a copy of its rows on the device.
    pub fn with_rows<T>(
        &self,
        device: &Device,
        all: Vectors<'_>,
        work: impl FnOnce(Vectors<'_>) -> Result<T>,
    ) -> Result<T> {
        work(Picked::new(all, &self.members)?.vectors().on(device, &mut Staging::default())?)
    }

    fn reserve(&mut self, more: usize) -> Result<()> {
        try_reserve(&mut self.members, more).and_then(|()| try_reserve(&mut self.turns, more))
    }

    fn push(&mut self, row: u32, turn: u8) -> Result<()> {
        self.reserve(1)?;
        self.members.push(row);
        self.turns.push(turn);
        Ok(())
    }

    /// Adds those of the ascending `guests` that it lacks.
    fn with_guests(self, guests: &[u32]) -> Result<Self> {
        if guests.is_empty() {
            return Ok(self);
        }
        let (mut all, mut guests) = (Self::default(), guests.iter().copied().peekable());
        all.reserve(self.members.len() + guests.len())?;
        for (row, turn) in self.members.into_iter().zip(self.turns) {
            while let Some(guest) = guests.next_if(|&guest| guest < row) {
                all.push(guest, GUEST)?;
            }
            guests.next_if_eq(&row);
            all.push(row, turn)?;
        }
        guests.try_for_each(|guest| all.push(guest, GUEST)).map(|()| all)
    }
}

/// Each finite row that is not left out is in at least one part.
pub struct Partition {
    /// None is empty.
    pub parts: Vec<Part>,
    /// How many rows are in any.
    pub placed: usize,
}

impl Partition {
    /// Divides rows that are on any device. At least one is not left out.
    pub fn new(device: &Device, rows: Vectors<'_>, division: &Division<'_>) -> Result<Self> {
        let kept = rows.rows() - division.left_out.par_iter().filter(|&&is_out| is_out).count();
        let survey = Survey::new(device, rows, kept, division)?;
        let routed = route(device, rows, &survey, division)?;
        let first_turns = |part: &Part| part.turns.iter().filter(|&&turn| turn == 0).count();
        let placed = routed.par_iter().map(first_turns).sum();

        let mut fillers =
            try_collect(routed.iter().flat_map(|part| part.members.iter().take(division.k + 1)).copied())?;
        fillers.sort_unstable();
        fillers.dedup();
        fillers.truncate(division.k + 1);
        let mut parts = Vec::new();
        for (part, favorites) in routed.into_iter().zip(&survey.favorites) {
            let most = division.capacity - favorites.len() - survey.guests.of_all().len();
            let stretches = if part.members.len() > most {
                let nearest = Nearest::of_some(Scratch::of(device), &survey.cells, rows, &part.members, 1)?;
                stretches::cut(&part, &nearest, most, division.k)?
            } else {
                vec![part]
            };
            for stretch in stretches.into_iter().filter(|stretch| !stretch.members.is_empty()) {
                let fillers = if stretch.members.len() > division.k { &[] } else { &fillers[..] };
                let guests = [favorites, survey.guests.of_all(), fillers];
                try_extend(&mut parts, [guests.into_iter().try_fold(stretch, Part::with_guests)?])?;
            }
        }
        Ok(Self { parts, placed })
    }

    /// Each part, with the shares of the work on all that are done before it and after it.
    pub fn in_turn(self) -> impl Iterator<Item = (Part, [f64; 2])> {
        let total = self.parts.iter().map(|part| part.members.len()).sum::<usize>() as f64;
        self.parts.into_iter().scan(0, move |done, part| {
            let before = std::mem::replace(done, *done + part.members.len());
            Some((part, [before as f64 / total, *done as f64 / total]))
        })
    }
}

/// The rows of each of the survey's parts.
fn route(device: &Device, rows: Vectors<'_>, survey: &Survey, division: &Division<'_>) -> Result<Vec<Part>> {
    let mut parts = Vec::from_iter(survey.sizes.iter().map(|_| Part::default()));
    parts.iter_mut().zip(&survey.sizes).try_for_each(|(part, size)| part.reserve(size + size / 16))?;
    let mut deal = |(batch, mut nearest): (Range<usize>, Nearest)| {
        nearest.confine(&survey.crowds);
        let left_out = division.left_out.get(batch.clone()).unwrap_or_default().iter().enumerate();
        left_out.filter(|&(_, &is_out)| is_out).for_each(|(row, _)| nearest.leave_out(row));
        let mut shares = try_collect(batch.clone().map(|_| Shares::default()))?;
        let each = shares.par_iter_mut().enumerate().with_min_len(4096);
        each.for_each(|(row, shares)| *shares = nearest.shares(row, survey.overlap, &survey.parts));
        shares.iter().zip(batch).try_for_each(|(shares, row)| {
            shares
                .parts()
                .iter()
                .zip(0..)
                .try_for_each(|(&part, turn)| parts[usize::from(part)].push(row as u32, turn))
        })
    };
    let (scratch, bytes) = (Scratch::of(device), survey.overlap.cells * Neighbors::RESULT_BYTES);
    let mut waiting = None;
    for batch in batches(rows.rows(), (scratch.bytes / 4 / bytes).clamp(LEAST_BATCH, ROUTED_ROWS)) {
        check_interrupt()?;
        let (scratch, some) = (scratch.less(scratch.bytes / 4), rows.slice_rows(batch.clone())?);
        // The host deals out one batch while the device finds the next one's cells.
        let mut dealt = Ok(());
        let nearest = rayon::in_place_scope(|scope| {
            scope.spawn(|_| dealt = waiting.take().map_or(Ok(()), &mut deal));
            Nearest::new(scratch, &survey.cells, some, survey.overlap.cells)
        });
        waiting = Some((batch, dealt.and(nearest)?));
    }
    waiting.map_or(Ok(()), deal).map(|()| parts)
}
