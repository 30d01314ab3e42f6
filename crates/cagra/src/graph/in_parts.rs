//! Linking more rows than one search for neighbours has the memory for, in a quarter more than the index takes.
//!
//! The neighbours of all rows would take twice as much as their links. So each part chooses links among its own rows, and a
//! row that is in several parts takes links from each in turn. The later steps change the links where they lie.

use warpnear_core::internal::{Buffer, check_interrupt, try_extend};
use warpnear_kernels::cagra::blend::FIRST_ONLY;
use warpnear_nndescent::Progress;
use warpnear_nndescent::internal::{Division, GUEST, Partition};
use warpnear_search::internal::Table;
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Matrix, Result, Vectors};

use super::blend::blend_into;
use super::blind_spots::Cover;
use super::crowds::Neighborhoods;
use super::probe::Probe;
use super::repair::repair;
use super::twins::Twins;
use super::{Backend, Entries, Graph, Listener, bridges, entries, keys_of_roots, near, parents_in, room};
use crate::codes::{Codes, Fit, Grid};
use crate::params::Config;
use crate::sample::sample_of;

/// The share of a row's neighbours that its parts should have between them.
const COVERAGE: f64 = 0.95;

/// A build may take one more byte for this many of the index.
const SPARE_SHARE: usize = 4;

/// What the index has for a row besides its values, codes and links: an id, and a parent.
const ID_BYTES: usize = size_of::<i64>();
const PARENT_BYTES: usize = size_of::<u32>();

/// What all steps go by.
struct Plan<'a> {
    rows: Vectors<'a>,
    config: Config,
    /// The copies have no links until the end.
    twins: Option<Twins>,
    grid: Option<Grid>,
    /// The bytes that a step may take besides the scratch budget, while there are no codes.
    spare: usize,
}

/// Links finite rows, on their device.
pub(super) fn build(rows: Vectors<'_>, config: Config, listener: Listener<'_>) -> Result<Graph> {
    let twins = Twins::find(rows, config.degree)?;
    let plan = Plan::new(rows, config, twins)?;
    let mut links = Table::padded(rows.device(), rows.rows(), config.degree)?;
    let crowded = plan.choose_links(&mut links, listener)?;
    plan.connect(links, &crowded)
}

/// The same, given the `near` rows of each.
pub(super) fn from_neighbors(rows: Vectors<'_>, near: Matrix<u32>, config: Config) -> Result<Graph> {
    let (links, crowded) = pruned(rows, near, config)?;
    Plan::new(rows, config, None)?.connect(Table::of(links), &crowded)
}

/// The links that rows choose among their `near` ones, and a few rows of each crowd.
fn pruned(
    rows: Vectors<'_>,
    near: Matrix<u32>,
    Config { metric, degree, .. }: Config,
) -> Result<(Matrix<u32>, Vec<u32>)> {
    let crowded = Neighborhoods { rows, first: 0, near: near.view(), metric }.some_crowded()?;
    let (device, shape) = (rows.device(), [rows.rows(), degree]);
    let mut links = Table::padded(device, rows.rows(), degree)?;
    (Backend::of(device).prune)(near.view(), &Table::unwritten(device, 0, degree)?, 0, &mut links)?;
    Ok((Matrix::from_buffer(links.buffer, shape), crowded))
}

impl<'a> Plan<'a> {
    fn new(rows: Vectors<'a>, config: Config, twins: Option<Twins>) -> Result<Self> {
        let (device, grid) = (rows.device(), Grid::fit(rows, config, Fit::Tight)?);
        // The codes come last, and until then their memory is the steps'.
        let to_come = grid.as_ref().map_or(0, |grid| grid.row_bytes(device)) + PARENT_BYTES;
        let values = if config.host_originals && !device.is_cpu() { 0 } else { rows.bytes().columns() };
        let spare = rows.rows() * (to_come + (values + ID_BYTES + 4 * config.degree + to_come) / SPARE_SHARE);
        Ok(Self { rows, config, twins, grid, spare })
    }

    /// Empty, or whether each row is a copy of another.
    fn is_copy(&self) -> &[bool] {
        self.twins.as_ref().map_or(&[], |twins| &twins.is_copy)
    }

    /// The most rows of a part.
    fn capacity(&self) -> usize {
        room(self.rows, self.config).capacity(self.spare)
    }

    /// Fills the `links`, which start as padding. Returns a few rows of each crowd, ascending.
    fn choose_links(&self, links: &mut Table<u32>, listener: Listener<'_>) -> Result<Vec<u32>> {
        let Self { rows, config, .. } = *self;
        let division = Division {
            metric: near::distance(config.metric),
            k: config.intermediate_degree,
            has_guests: config.metric.is_similarity(),
            capacity: self.capacity(),
            coverage: COVERAGE,
            left_out: self.is_copy(),
            seed: config.seed,
        };
        let (mut crowded, mut rounds) = (Vec::new(), 0);
        for (part, [from, to]) in Partition::new(rows.device(), rows, &division)?.in_turn() {
            let mut overall = |progress: &Progress| {
                let mut overall = progress.clone();
                rounds = progress.rounds.max(rounds);
                (overall.done, overall.rounds) =
                    (to.min(from * (1.0 - progress.done) + to * progress.done).max(from), rounds);
                listener(&overall)
            };
            let (chosen, some) = part.with_rows(rows.device(), rows, |rows| {
                pruned(rows, near::among(rows, config, &mut overall)?, config)
            })?;
            let some = some.into_iter().map(|place| place as usize).filter(|&place| part.turns[place] == 0);
            try_extend(&mut crowded, some.map(|place| part.members[place]))?;
            // A row's earlier parts weigh as many as they are, and a guest keeps the links of its own parts.
            const { assert!(GUEST == FIRST_ONLY) };
            blend_into(links, &part.members, chosen, Some(&part.turns))?;
        }
        crowded.sort_unstable();
        Ok(crowded)
    }

    /// Makes a graph of the links that the rows have chosen.
    fn connect(self, mut links: Table<u32>, crowded: &[u32]) -> Result<Graph> {
        let (rows, config, device, mut can_bridge) = (self.rows, self.config, self.rows.device(), true);
        let (mut parents, entries, codes) = loop {
            self.add_reverse_links(&mut links)?;
            let (parents, entries) = self.reach_all(&mut links)?;
            let codes = self.grid.clone().map(|grid| Codes::of(grid, rows)).transpose()?;
            let probe = Probe { rows, links: &links, codes: codes.as_ref(), config };
            if let Cover::Entries(covering) = probe.cover_new(&entries, 0, can_bridge)? {
                let entries = covering.unwrap_or(entries);
                break (parents, probe.cover_rows(&entries, crowded)?.unwrap_or(entries), codes);
            }
            drop((parents, codes));
            bridges::blend_in(rows, &mut links, (self.capacity(), self.is_copy()), config)?;
            can_bridge = false;
        };
        self.twins.iter().try_for_each(|twins| twins.chain(&mut links, &mut parents))?;
        Ok(Graph {
            layout: Default::default(),
            spare_grid: None,
            links,
            parents: Table { buffer: Buffer::from_vec(device, parents)?, columns: 1 },
            entries,
            codes,
        })
    }

    /// A stretch of rows at a time takes its offers. Heads never change, so later rows miss only some of the least offers.
    fn add_reverse_links(&self, links: &mut Table<u32>) -> Result<()> {
        let (device, degree) = (self.rows.device(), links.columns);
        // A row's new list, and a key for each place behind its head.
        let row_bytes = 4 * degree + 8 * degree.div_ceil(2);
        for takers in batches(self.rows.rows(), self.spare / row_bytes) {
            check_interrupt()?;
            let mut lists = Table::unwritten(device, takers.len(), degree)?;
            (Backend::of(device).reverse)(links, takers.start, &mut lists)?;
            links.buffer.copy_from(takers.start * degree, &lists.buffer, 0..lists.buffer.len())?;
        }
        Ok(())
    }

    /// Chooses entries, and makes every row but the copies reachable from those. Returns each row's parent too.
    fn reach_all(&self, links: &mut Table<u32>) -> Result<(Vec<u32>, Entries)> {
        let (rows, config, is_copy) = (self.rows, self.config, self.is_copy());
        let (device, mut roots) = (rows.device(), entries::choose(rows, config)?);
        if let Some(twins) = &self.twins {
            // Where most rows are copies, few of those entries are left.
            let distinct = twins.distinct()?;
            roots.retain(|&root| !is_copy[root as usize]);
            let lacking = distinct.len().isqrt().saturating_sub(roots.len());
            try_extend(
                &mut roots,
                sample_of(0..distinct.len(), lacking, config.seed).map(|place| distinct[place as usize]),
            )?;
            roots.sort_unstable();
            roots.dedup();
        }
        let mut keys = keys_of_roots(device, 0..rows.rows(), &roots)?;
        (Backend::of(device).reach)(links, 0..rows.rows(), &mut keys)?;
        let mut parents = parents_in(keys)?;
        // A copy is not lost: it gets its parent when it is chained.
        let copies = parents.iter_mut().zip(0..).zip(is_copy).filter(|&(_, &is_copy)| is_copy);
        copies.for_each(|((parent, row), _)| *parent = row);
        let mending = repair(links, &Table::unwritten(device, 0, 1)?, 0, &mut parents, &mut roots)?;
        links.apply(&mending.links)?;
        Ok((parents, Entries::new(rows, roots)?))
    }
}
