//! The descent, over either back end.

use std::ops::Range;

use warpnear_core::internal::Buffer;
use warpnear_kernels::nndescent::rules::{ACTIVE, hash};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Device, Matrix, MatrixView, Result, Vectors};

use crate::cells::{Cells, favorite_count};
use crate::estimate::{Estimator, HostSample};
use crate::lists::{MergeCounts, NeighborLists, Sets, Steps, Visits, list_length};
use crate::progress::Reporter;
use crate::space::Space;
use crate::{Draft, GraphParams, Start, cpu, gpu, seeds};

/// The fewest rows that the centre and scale come from.
const SPACE_SAMPLE: usize = 64;

/// The descent has settled once a round changes no more than one entry in this many.
const FEW_CHANGES: u64 = 500;

/// The same where an estimator shows that it is short of its target, and stirring does more than further rounds.
const FEW_CHANGES_TO_STIR: u64 = 150;

/// How many cells a row visits at the start, its own included.
const PROBES: usize = 16;

/// A settled descent is stirred again only if the last time cut its misses to this share.
const WORTH_STIRRING: f64 = 0.9;

/// The shares of the work that are done once the cells are known, and once the start is.
const CELLS_DONE: f32 = 0.1;
const START_DONE: f32 = 0.3;

struct Descent<'a, 'r> {
    rows: Vectors<'a>,
    steps: Box<dyn Steps + 'a>,
    lists: NeighborLists,
    cells: Cells,
    /// Each row has visited its cells up to this rank.
    probed: usize,
    /// Under `ip`, the slots that visitors meet in each cell besides its residents.
    favorites: Option<Matrix<i64>>,
    estimator: Option<Estimator<'a>>,
    target_recall: f64,
    /// The entries that each list must have, and those that are candidates.
    wanted: usize,
    width: usize,
    /// Of the last merge.
    tally: MergeCounts,
    reporter: Reporter<'r>,
}

/// `width` candidates for each of `rows`, which are on the device, from lists that are somewhat longer.
pub(crate) fn draft(
    device: &Device,
    rows: Vectors<'_>,
    k: usize,
    width: usize,
    params: &GraphParams<'_>,
    mut reporter: Reporter<'_>,
) -> Result<Draft> {
    let GraphParams { metric, seed, recall_sample, target_recall, .. } = *params;
    let estimates = recall_sample > 0;
    let picked = HostSample::new(rows, if estimates { recall_sample } else { SPACE_SAMPLE }, seed)?;
    let estimates = estimates && !picked.numbers.is_empty();
    let estimator = estimates.then(|| Estimator::new(device, rows, &picked, k, metric)).transpose()?;
    let truth = estimator.as_ref().map_or(&[][..], |estimator| &estimator.truth);
    let space = Space::of_bytes(rows.element_type(), rows.dim(), metric)
        .map_or_else(|| Space::new(picked, metric, truth, 1.0 - target_recall as f32), Ok)?;
    reporter.report(0.0)?;

    let cells = match params.start {
        Start::Cells => Cells::train(device, rows, metric, seed)?,
        _ => Cells::whole(device, rows.dim(), metric)?,
    };
    let homes = cells.homes(rows)?;
    let prepare = if device.is_cpu() { cpu::prepare } else { gpu::prepare };
    let (steps, layout, terms) = prepare(rows, space, &homes, &cells)?;
    reporter.report(CELLS_DONE)?;
    if layout.count < 2 {
        let candidates =
            Matrix::from_buffer(Buffer::filled(device, rows.rows() * k, 0xff)?, [rows.rows(), k]);
        return Ok(Draft {
            candidates,
            order: None,
            finite: Some(layout.count),
            recall: Some(1.0),
            rounds: 0,
        });
    }

    let (wanted, kept) = (k.min(layout.count - 1), list_length(k, width));
    let has_favorites = metric.is_similarity() && cells.count() > 1;
    let favorites = has_favorites.then(|| cells.favorites(rows, &layout, favorite_count(k)));
    let (favorites, lists) = (favorites.transpose()?, NeighborLists::new(layout, terms, kept, seed)?);
    let mut descent = Descent {
        rows,
        steps,
        lists,
        cells,
        probed: 1,
        favorites,
        estimator,
        target_recall,
        wanted,
        width,
        tally: MergeCounts::default(),
        reporter,
    };
    descent.merge(false)?;
    match params.start {
        Start::Cells => descent.start_from_cells(homes)?,
        Start::Random => descent.meet_strangers()?,
        Start::Graph(graph) => descent.start_from(graph)?,
    }
    descent.descend(params.max_rounds)?;
    descent.finish()
}

impl Descent<'_, '_> {
    fn merge(&mut self, renew: bool) -> Result<()> {
        self.lists.salt = hash(self.lists.salt, 1);
        self.tally = self.steps.merge(&mut self.lists, self.wanted, renew)?;
        self.reporter.progress.changes = self.tally.changes;
        Ok(())
    }

    fn join(&mut self, sets: &Sets) -> Result<()> {
        self.steps.join_sets(&mut self.lists, sets)?;
        self.merge(false)
    }

    fn start_from_cells(&mut self, homes: Buffer<u32>) -> Result<()> {
        self.visit(Visits::Home(&homes))?;
        let probes = PROBES.min(self.cells.count());
        if probes == 1 {
            return Ok(());
        }
        match self.steps.rank_cells(&mut self.lists, &self.cells, &homes, probes)? {
            Some(nearest) => self.visit_ranked(0..self.rows.rows(), &nearest),
            None => self.visit_nearest(probes),
        }
    }

    fn visit(&mut self, visits: Visits<'_>) -> Result<()> {
        if self.favorites.is_some() {
            self.steps.join_cells(&mut self.lists, visits, self.favorites.as_ref())?;
            self.merge(false)?;
        }
        self.steps.join_cells(&mut self.lists, visits, None)?;
        self.merge(false)
    }

    /// Has each row visit its `probes` nearest cells.
    fn visit_nearest(&mut self, probes: usize) -> Result<()> {
        self.cells.batches(self.rows.rows(), probes).try_for_each(|batch| {
            self.visit_ranked(batch.clone(), &self.cells.nearest(self.rows, batch, probes)?)
        })
    }

    /// Has the rows in `batch` visit their `nearest` cells after the first, which is their own, until that is enough.
    fn visit_ranked(&mut self, batch: Range<usize>, nearest: &Matrix<i64>) -> Result<()> {
        let (rows, probes, mut rank) = (self.rows.rows(), nearest.columns(), 1);
        self.probed = probes;
        // Each merge lowers the limits, so that ever more cells bring no more offers than an inbox holds.
        while rank < probes && !(batch.end == rows && self.is_good_enough()?) {
            let end = probes.min(2 * rank + 2);
            self.visit(Visits::Away { first: batch.start, cells: nearest.view().slice_columns(rank..end)? })?;
            let visited = batch.start as f32 + batch.len() as f32 * end as f32 / probes as f32;
            self.reporter.report(CELLS_DONE + (START_DONE - CELLS_DONE) * visited / rows as f32)?;
            rank = end;
        }
        Ok(())
    }

    fn meet_strangers(&mut self) -> Result<()> {
        self.join(&seeds::random(&self.lists)?)
    }

    fn start_from(&mut self, graph: MatrixView<'_, i64>) -> Result<()> {
        for columns in batches(graph.columns(), seeds::GUESTS) {
            let sets = seeds::given(&self.lists, graph, columns)?;
            // Offers that collide get in at the next try, when the others are known.
            for _ in 0..3 {
                self.join(&sets)?;
            }
            self.reporter.report(CELLS_DONE)?;
        }
        // The caller's graph may be in pieces, or empty.
        self.meet_strangers()
    }

    /// Renews the estimate of the recall, and says whether the target is reached.
    fn is_good_enough(&mut self) -> Result<bool> {
        let Some(estimator) = &self.estimator else { return Ok(false) };
        let estimate =
            estimator.estimate(&self.steps.export(&self.lists, Some(&estimator.picks), self.width)?)?;
        self.reporter.progress.recall = Some(estimate.recall);
        Ok(estimate.at_least >= self.target_recall)
    }

    fn descend(&mut self, max_rounds: usize) -> Result<()> {
        let entries = (self.lists.layout.count * self.lists.kept) as u64;
        let few = entries / if self.estimator.is_some() { FEW_CHANGES_TO_STIR } else { FEW_CHANGES };
        let (mut settled, mut missed_before, mut done) = (false, f64::INFINITY, START_DONE);
        loop {
            let reached = self.is_good_enough()?;
            self.reporter.report(done)?;
            if reached || self.reporter.progress.rounds >= max_rounds {
                return Ok(());
            }
            if std::mem::take(&mut settled) {
                let missed = self.reporter.progress.recall.map_or(0.0, |recall| 1.0 - recall);
                if missed == 0.0 || missed > WORTH_STIRRING * missed_before {
                    return Ok(());
                }
                missed_before = missed;
                self.stir()?;
                continue;
            }
            let sets = self.steps.sample(&mut self.lists, ACTIVE)?;
            self.join(&sets)?;
            self.reporter.progress.rounds += 1;
            settled = self.tally.changes <= few;
            done += (1.0 - done) / 4.0;
        }
    }

    /// Gives a descent that has settled short of its target more to work with.
    fn stir(&mut self) -> Result<()> {
        match self.cells.count() {
            1 => self.meet_strangers()?,
            cells => self.visit_nearest(cells.min(3 * self.probed))?,
        }
        self.merge(true)
    }

    fn finish(mut self) -> Result<Draft> {
        // Only a descent that was cut short, or rows in closed groups, leave lists unfilled. Each join brings a
        // list rows at random, so the bound is never met.
        for _ in 0..64 + 2 * self.wanted {
            if self.tally.short == 0 {
                break;
            }
            self.meet_strangers()?;
        }
        self.reporter.report(1.0)?;
        let Self { rows, steps, mut lists, width, reporter, .. } = self;
        lists.inboxes = Buffer::unwritten(lists.device(), 0)?;
        Ok(Draft {
            candidates: steps.export(&lists, None, width)?,
            finite: Some(lists.layout.count),
            order: (lists.layout.count == rows.rows()).then_some(lists.layout.order),
            recall: reporter.progress.recall,
            rounds: reporter.progress.rounds,
        })
    }
}
