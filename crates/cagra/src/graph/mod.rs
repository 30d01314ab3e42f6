//! The links between rows, where walks enter them, and the codes that walks read.

mod adopt;
mod backend;
mod blend;
mod blind_spots;
mod bridges;
mod cpu;
mod crowds;
mod entries;
mod filed;
mod gpu;
mod growth;
mod in_parts;
mod near;
mod probe;
mod repair;
mod twins;

use std::ops::{ControlFlow, Range};

use rayon::prelude::*;
use warpnear_core::internal::{Buffer, check_brevity, try_collect, try_vec};
use warpnear_kernels::cagra::link::head;
use warpnear_kernels::search::key::position;
use warpnear_nndescent::Progress;
use warpnear_nndescent::internal::Room;
use warpnear_search::internal::{Patch, Picked, Table, set_bits};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Device, Matrix, MatrixView, Result, Vectors};

use self::backend::Backend;
use self::blind_spots::Cover;
use self::crowds::Neighborhoods;
use self::probe::Probe;
use self::repair::{Mending, repair};
use self::twins::Twins;
use crate::codes::{Codes, Fit, Grid};
use crate::link_codes::Layout;
use crate::params::Config;
use crate::walk::Entries;

/// So many keys come to the host at a time.
const KEYS_AT_ONCE: usize = 1 << 21;

pub(crate) type Listener<'a> = &'a mut dyn FnMut(&Progress) -> ControlFlow<()>;

/// Every row can be reached from an entry, along the links from parents to their children. Work on a card may still
/// be queued when a method returns.
pub(crate) struct Graph {
    /// `degree` distinct other rows for each row, padded at the end.
    pub links: Table<u32>,
    /// For each row, one that links to it and always will. An entry needs none, and may name itself.
    parents: Table<u32>,
    pub entries: Entries,
    pub codes: Option<Codes>,
    /// Empty until the graph is [laid out](Self::lay_out).
    pub layout: Layout,
    /// That of the codes which a [mapped](Self::mapped) graph goes without.
    pub spare_grid: Option<Grid>,
}

/// The rows that are joining a graph, and the older ones that are offered links to them.
struct Joining<'a> {
    new: Range<usize>,
    /// The rows that the new ones chose among, and the links that they chose.
    near: MatrixView<'a, u32>,
    pruned: &'a Table<u32>,
    /// The older rows that may get an offer, ascending, with their links.
    before: &'a Patch<u32>,
    parents: &'a Table<u32>,
}

/// Which rows are searched for once new ones are linked.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Review {
    /// Those, and each group that is missed gets an entry.
    New,
    /// The same for the older ones too.
    Older,
    /// The older ones too. If many groups are missed, the new rows are turned away: the graph needs bridges.
    All,
}

/// What is left to do once new rows are linked. It needs no memory.
struct Connected {
    /// Of the new rows.
    parents: Vec<u32>,
    mending: Mending,
    /// All of them, if there are new ones.
    entries: Option<Entries>,
}

impl Graph {
    fn empty(rows: Vectors<'_>, degree: usize) -> Result<Self> {
        let (device, count) = (rows.device(), rows.rows());
        let (links, parents) =
            (Table::unwritten(device, count, degree)?, Table::unwritten(device, count, 1)?);
        Ok(Self {
            links,
            parents,
            entries: Entries::new(rows, [])?,
            codes: None,
            spare_grid: None,
            layout: Layout::default(),
        })
    }

    /// Links finite rows, on their device.
    pub fn build(rows: Vectors<'_>, config: Config, listener: Listener<'_>) -> Result<Self> {
        check_brevity()?;
        if !room(rows, config).holds_all() {
            return in_parts::build(rows, config, listener);
        }
        let mut build =
            |rows: Vectors<'_>| Self::from_neighbors(rows, near::among(rows, config, listener)?, config);
        let Some(twins) = Twins::find(rows, config.degree)? else { return build(rows) };
        let distinct = twins.distinct()?;
        let graph = build(Picked::new(rows, &distinct)?.vectors())?;
        twins.complete(graph, &distinct, rows, config)
    }

    /// `near` is on the device. It has distinct other rows for each row: the nearest first, and padded.
    pub fn from_neighbors(rows: Vectors<'_>, near: Matrix<u32>, config: Config) -> Result<Self> {
        if !room(rows, config).holds_all() {
            return in_parts::from_neighbors(rows, near, config);
        }
        let mut graph = Self::empty(rows, config.degree)?;
        if rows.rows() > 0 {
            if graph.join(rows, 0, near.view(), config, Review::All)?.is_none() {
                let mut near = Table::of(near);
                bridges::blend_in(rows, &mut near, (rows.rows(), &[]), config)?;
                graph.join(rows, 0, near.view(rows.rows()), config, Review::New)?;
            }
            graph.codes = Codes::fit(rows, config, Fit::Tight)?;
        }
        Ok(graph)
    }

    /// A graph with these links, which are in host memory and name only rows. So do the entries.
    pub fn restore(
        rows: Vectors<'_>,
        links: MatrixView<'_, u32>,
        entries: &[u32],
        codes: Option<Codes>,
    ) -> Result<Self> {
        let device = rows.device();
        let parents =
            Table { buffer: Buffer::from_vec(device, filed::parents(links, entries)?)?, columns: 1 };
        Ok(Self {
            links: filed::copy_links(device, links)?,
            parents,
            entries: Entries::new(rows, entries.iter().copied())?,
            codes,
            layout: Layout::default(),
            spare_grid: None,
        })
    }

    /// A copy for the same rows on another device.
    pub fn copy_for(&self, rows: Vectors<'_>) -> Result<Self> {
        let (device, count) = (rows.device(), rows.rows());
        Ok(Self {
            links: Table::from_view(device, self.links.view(count))?,
            parents: Table::from_view(device, self.parents.view(count))?,
            entries: Entries::new(rows, self.entries.rows.iter().copied())?,
            codes: self.codes.as_ref().map(|codes| codes.to_device(device, count)).transpose()?,
            layout: self.layout.without_codes(),
            spare_grid: None,
        })
    }

    pub fn bytes(&self) -> usize {
        let codes = self.codes.as_ref().map_or(0, Codes::bytes);
        self.links.buffer.device_bytes()
            + self.parents.buffer.bytes()
            + self.entries.bytes()
            + codes
            + self.layout.bytes()
    }

    fn device(&self) -> &Device {
        self.links.device()
    }

    /// Links in the rows from `first` on, for which there is room, given their `near` rows. It returns all other rows whose
    /// links may have changed. If it fails, or the `review` turns the new rows away, the older rows' links are as they were.
    fn join(
        &mut self,
        rows: Vectors<'_>,
        first: usize,
        near: MatrixView<'_, u32>,
        config: Config,
        review: Review,
    ) -> Result<Option<[Buffer<u32>; 2]>> {
        let (device, degree, new) = (self.device().clone(), config.degree, first..rows.rows());
        let mut pruned = Table::padded(&device, new.len(), degree)?;
        (Backend::of(&device).prune)(near, &self.links, first, &mut pruned)?;

        let before = self.links.copy_of(&touched(&pruned, first)?)?;
        let joining = Joining { new, near, pruned: &pruned, before: &before, parents: &self.parents };
        match connect(&joining, &mut self.links, rows, &self.entries, config, review) {
            Ok(Some(Connected { parents, mending, entries })) => {
                self.parents.buffer.write(first, &parents)?;
                self.links.apply(&mending.links)?;
                self.parents.apply(&mending.older_parents)?;
                if let Some(entries) = entries {
                    self.entries = entries;
                }
                Ok(Some([before.rows, mending.links.rows]))
            }
            Ok(None) => self.links.apply(&before).map(|()| None),
            Err(error) => self.links.apply(&before).and(Err(error)),
        }
    }
}

/// The memory for a search for the near rows.
fn room(rows: Vectors<'_>, config: Config) -> Room<'_> {
    Room { device: rows.device(), rows, k: config.intermediate_degree }
}

/// The rows before `first` that are in the head of a new row's list, ascending; or all, if most are.
fn touched(pruned: &Table<u32>, first: usize) -> Result<Vec<u32>> {
    let ranks = head(pruned.columns as u32) as usize;
    if pruned.capacity() * ranks >= first {
        return try_collect(0..first as u32);
    }
    let bits = (Backend::of(pruned.device()).touched)(pruned, first)?;
    try_collect(set_bits(&bits).map(|row| row as u32))
}

/// A key for each new row, where a search for parents starts: those of the `roots` name themselves.
fn keys_of_roots(device: &Device, new: Range<usize>, roots: &[u32]) -> Result<Buffer<u64>> {
    let mut keys = Table::<u64>::padded(device, new.len(), 1)?;
    let places = try_collect(roots.iter().filter_map(|root| root.checked_sub(new.start as u32)))?;
    let own_rows = try_collect(places.iter().map(|&place| new.start as u64 + u64::from(place)))?;
    keys.apply(&keys.patch(&places, own_rows)?).map(|()| keys.buffer)
}

/// What that search has found.
fn parents_in(keys: Buffer<u64>) -> Result<Vec<u32>> {
    let mut parents = try_vec(keys.len())?;
    for batch in batches(keys.len(), KEYS_AT_ONCE) {
        let each = parents[batch.clone()].par_iter_mut().zip(keys.read(batch)?).with_min_len(1 << 16);
        each.for_each(|(parent, key)| *parent = position(key));
    }
    Ok(parents)
}

/// Writes the links to and from the new rows. `None` if the `review` turns them away.
fn connect(
    joining: &Joining<'_>,
    links: &mut Table<u32>,
    rows: Vectors<'_>,
    entries: &Entries,
    config: Config,
    review: Review,
) -> Result<Option<Connected>> {
    let (new, mut roots) =
        (joining.new.clone(), entries::choose_more(rows, joining.new.start, entries.rows.len(), config)?);
    let mut keys = keys_of_roots(rows.device(), new.clone(), &roots)?;
    (Backend::of(rows.device()).link)(joining, links, &mut keys)?;
    let mut parents = parents_in(keys)?;
    let mending = repair(links, joining.parents, new.start, &mut parents, &mut roots)?;

    let with_roots = entries.rows.iter().chain(&roots).copied();
    let mut extended = (!roots.is_empty()).then(|| Entries::new(rows, with_roots)).transpose()?;
    let (probe, can_bridge) = (Probe { rows, links, codes: None, config }, review == Review::All);
    let cover = probe.cover_new(extended.as_ref().unwrap_or(entries), new.start, can_bridge)?;
    let Cover::Entries(covering) = cover else { return Ok(None) };
    extended = covering.or(extended);
    if review != Review::New && new.start > 0 {
        let cover = probe.cover_groups(extended.as_ref().unwrap_or(entries), can_bridge)?;
        let Cover::Entries(covering) = cover else { return Ok(None) };
        extended = covering.or(extended);
    }
    let crowded =
        Neighborhoods { rows, first: new.start, near: joining.near, metric: config.metric }.some_crowded()?;
    let covering = probe.cover_rows(extended.as_ref().unwrap_or(entries), &crowded)?;
    Ok(Some(Connected { parents, mending, entries: covering.or(extended) }))
}
