//! Beam search over the links, on either back end.

mod cpu;
mod entries;
mod gpu;
mod spread;

use warpnear_core::internal::{Buffer, check_interrupt, try_collect};
use warpnear_index::internal::Wanted;
use warpnear_kernels::cagra::doubt::Scrutiny;
use warpnear_search::internal::cpu::stint;
use warpnear_search::internal::{Scratch, Table};
use warpnear_tensor::{MatrixView, Metric, Result, Vectors};

pub(crate) use self::entries::Entries;
use crate::codes::{Codes, Sketch};
use crate::link_codes::Screen;

/// Fetching even the shortest row takes the CPU as long as this many multiplications.
const FETCH_WORK: usize = 1024;

/// A graph, and how to walk it. All is on one device, and each link and entry is one of the rows.
#[derive(Clone, Copy)]
pub(crate) struct Walk<'a> {
    pub scratch: Scratch<'a>,
    pub rows: Vectors<'a>,
    pub links: &'a Table<u32>,
    pub entries: &'a Entries,
    pub codes: Option<&'a Codes>,
    /// That of the codes, if a card is to read it first. The scrutiny then has the rank of the last result.
    pub sketch: Option<&'a Sketch>,
    /// What a CPU chooses the rows to measure by. It needs the codes.
    pub screen: Option<Screen<'a>>,
    pub metric: Metric,
    /// `None` if every row is.
    pub wanted: Option<Wanted<'a>>,
    /// How many rows the beam holds, and how many of the wanted ones may be returned.
    pub width: usize,
    pub kept: usize,
    pub scrutiny: Scrutiny,
}

/// More rows for each query to start from, which are numbered from `first` and may be `NOWHERE`.
#[derive(Clone, Copy)]
pub(crate) struct Peers<'a> {
    /// Contiguous.
    pub numbers: MatrixView<'a, u32>,
    pub first: usize,
}

/// What differs from one query's walk to the next.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extras<'a> {
    pub peers: Option<Peers<'a>>,
    /// Contiguous: the rows that each walk never meets, which may be `NOWHERE`.
    pub left_out: Option<MatrixView<'a, u32>>,
}

/// Where some walks ended.
pub(crate) struct Ends {
    /// For each query, `kept` rows, padded. The best come first, unless the walk was spread.
    pub candidates: Table<u32>,
    /// How many wanted rows each beam holds, or `IN_DOUBT`.
    pub counts: Buffer<u32>,
}

/// The numbers of the queries whose [counts](Ends::counts) pass a test.
pub(crate) fn queries_where(counts: &[u32], test: impl Fn(u32) -> bool) -> Result<Vec<u32>> {
    try_collect(counts.iter().zip(0..).filter(|&(&count, _)| test(count)).map(|(_, query)| query))
}

impl Walk<'_> {
    /// From how many of the nearest entries a walk starts.
    fn starts(&self) -> usize {
        let share = if self.metric.is_similarity() { 2 } else { 32 };
        (self.width / share).clamp(4, 64).min(self.entries.rows.len())
    }

    /// The same walk on the rows themselves.
    pub fn exact(self) -> Self {
        Self { codes: None, sketch: None, screen: None, scrutiny: Scrutiny::none(self.kept as u32), ..self }
    }

    /// Whether the device can hold a beam this wide.
    pub fn is_possible(&self, peers: usize) -> bool {
        self.rows.device().is_cpu() || gpu::fits(self, peers)
    }

    /// The half of the scratch memory that a batch leaves for the searches within it.
    pub fn inner(&self) -> Scratch<'_> {
        self.scratch.less(self.scratch.bytes / 2)
    }

    /// How many queries to walk for at once, if the caller needs `other_bytes` of scratch memory for each.
    pub fn batch(&self, other_bytes: usize) -> usize {
        let (device, own_bytes) = (self.scratch.device, 4 * (self.kept + 1) + 12 * self.starts());
        let fitting = self.scratch.bytes / 2 / (own_bytes + other_bytes);
        let work = self.width * self.links.columns * self.rows.dim().max(FETCH_WORK);
        if device.is_cpu() { fitting.min(stint(work)) } else { fitting }
    }

    /// Room for the ends of this many walks, unless the caller has cancelled.
    fn begin(&self, queries: usize) -> Result<Ends> {
        check_interrupt()?;
        let device = self.rows.device();
        Ok(Ends {
            candidates: Table::unwritten(device, queries, self.kept)?,
            counts: Buffer::unwritten(device, queries)?,
        })
    }

    /// Walks for at least one query on the device. A card may only queue the work.
    pub fn run(&self, queries: Vectors<'_>, extras: Extras<'_>) -> Result<Ends> {
        let mut ends = self.begin(queries.rows())?;
        let run = if self.rows.device().is_cpu() { cpu::run } else { gpu::run };
        run(self, queries, extras, &mut ends).map(|()| ends)
    }
}
