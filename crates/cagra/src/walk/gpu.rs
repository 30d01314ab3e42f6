//! Walks on a card: a block for each query, and a large one where the queries are few.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::cagra::beam::{MOST_PARENTS, Shape};
use warpnear_kernels::cagra::grid::Grid;
use warpnear_kernels::cagra::walk::{self, FirstEntries, Starts};
use warpnear_kernels::cagra::{FIRST_ENTRIES, WALK_EXACT, WALK_LONG, WALK_SHORT, wanted};
use warpnear_kernels::simt::Global;
use warpnear_kernels::tensor::id_set::IdSet;
use warpnear_kernels::tensor::output::Output;
use warpnear_tensor::internal::gpu::{
    Grouped, kernel_metric, kernel_rows, multiprocessors, search_matrix, tune,
};
use warpnear_tensor::{Result, Vectors};

use super::{Ends, Peers, Walk, Wanted};
use crate::codes::Codes;

/// A beam takes 16 bytes for each row, and no card has more shared memory than this needs.
const MOST_WIDTH: usize = 1 << 14;

/// The most proposals that a step is widened to.
const AMPLE_PROPOSALS: usize = 256;

/// The most words of codes that a team reads at once.
const SHORT_WORDS: usize = 64;

fn shape(walk: &Walk<'_>, peers: usize) -> Shape {
    let (width, degree) = (walk.width, walk.links.columns);
    let parents = (width / tune("PARENT_SHARE", 16))
        .min(tune("AMPLE", AMPLE_PROPOSALS) / degree)
        .clamp(1, MOST_PARENTS as usize);
    // A walk meets about half as many rows as it follows links, and a slot holds two.
    let slots = (width * degree / tune("TABLE_SHARE", 2))
        .clamp(256, tune("TABLE_MOST", 4096))
        .max(walk.rows.rows() / 0xfffe + 1);
    Shape {
        width: width as u32,
        parents: parents as u32,
        proposals: (parents * degree).max(walk.starts() + peers) as u32,
        table_bits: slots.next_power_of_two().ilog2(),
    }
}

fn shared_bytes(walk: &Walk<'_>, shape: Shape) -> u32 {
    shape.bytes() + 4 * walk.codes.map_or(0, |codes| codes.table.columns as u32)
}

pub(super) fn fits(walk: &Walk<'_>, peers: usize) -> bool {
    let room = walk.rows.device().properties().map_or(0, |card| card.shared_bytes);
    walk.width <= MOST_WIDTH && shared_bytes(walk, shape(walk, peers)) <= room
}

impl Wanted<'_> {
    /// The field of a job, valid while the filter lives.
    pub(crate) fn for_kernel(self) -> Result<wanted::Wanted> {
        let set = self.filter.map_or(Ok(IdSet::ALL), |filter| filter.on(self.ids.device()))?;
        Ok(wanted::Wanted { ids: self.ids.buffer.global(), set })
    }
}

/// The queries in the order of their nearest entries. Walks that start together then share rows in the cache.
fn order(walk: &Walk<'_>, nearest_entries: Starts, queries: usize) -> Result<Buffer<u32>> {
    let device = walk.rows.device();
    let firsts = Buffer::unwritten(device, queries)?;
    let job = FirstEntries { nearest_entries, queries: queries as u32, firsts: firsts.global() };
    // SAFETY: each query has its nearest entries and a first one, which is a place among the entries.
    unsafe {
        device.launch(&FIRST_ENTRIES, Launch::covering(queries), &job)?;
        Ok(Grouped::new(&firsts, walk.entries.rows.len())?.ordered()?.order)
    }
}

pub(super) fn run(
    walk: &Walk<'_>,
    queries: Vectors<'_>,
    peers: Option<Peers<'_>>,
    ends: &mut Ends,
) -> Result<()> {
    let (device, count, starts) = (walk.rows.device(), queries.rows(), walk.starts());
    let nearest = Buffer::<u32>::unwritten(device, count * starts)?;
    let output = Output { positions: nearest.global(), ..Output::of(starts as u32) };
    // SAFETY: `nearest` has a row for each query.
    unsafe { search_matrix(device, walk.entries.vectors(), queries, walk.ranking(), output)? };

    let nearest_entries = Starts { numbers: nearest.global(), count: starts as u32 };
    let is_crowded = count >= tune("ORDER", 4) * walk.entries.rows.len();
    let order = is_crowded.then(|| order(walk, nearest_entries, count)).transpose()?;

    let no_grid = Grid { centre: Global::NULL, inverse_step: 0.0, words: 0, unsigned: false };
    let all = wanted::Wanted { ids: Global::NULL, set: IdSet::ALL };
    let peer_count = peers.map_or(0, |peers| peers.numbers.columns());
    let job = walk::Walk {
        shape: shape(walk, peer_count),
        links: walk.links.buffer.global(),
        degree: walk.links.columns as u32,
        rows: kernel_rows(walk.rows),
        codes: walk.codes.map_or(Global::NULL, |codes| codes.table.buffer.global()),
        grid: walk.codes.map_or(no_grid, Codes::kernel_grid),
        queries: kernel_rows(queries),
        order: order.as_ref().map_or(Global::NULL, Buffer::global),
        prefetch: tune("PREFETCH", 0) as u32,
        metric: kernel_metric(walk.ranking()),
        entries: walk.entries.on_device.global(),
        nearest_entries,
        peers: Starts {
            numbers: peers.map_or(Global::NULL, |peers| peers.numbers.global()),
            count: peer_count as u32,
        },
        first_peer: peers.map_or(0, |peers| peers.first as u32),
        wanted: walk.wanted.map_or(Ok(all), Wanted::for_kernel)?,
        candidates: ends.candidates.buffer.global(),
        kept: walk.kept as u32,
        counts: ends.counts.global(),
    };
    let shared = shared_bytes(walk, job.shape);
    // Few blocks to a multiprocessor, for want of queries or of shared memory, need more threads each.
    let room = device.properties().map_or(0, |card| card.shared_bytes);
    let resident = count.div_ceil(multiprocessors(device)).min((room / shared) as usize).max(1);
    let threads = (tune("WALK_CROWD", 768) / resident).clamp(tune("WALK_THREADS", 64), 512);
    let threads = 1 << threads.min(8 * job.shape.proposals as usize).max(32).ilog2();
    let kernel = match walk.codes {
        None => &WALK_EXACT,
        Some(_) if tune("PAIR", 0) == 1 => &warpnear_kernels::cagra::WALK_PAIR,
        Some(codes) if codes.table.columns <= tune("SHORT_WORDS", SHORT_WORDS) => &WALK_SHORT,
        Some(_) => &WALK_LONG,
    };
    // SAFETY: links, entries and peers are rows of the graph, and `ends` has a row for each query.
    unsafe { device.launch(kernel, Launch::new(count, threads).shared(shared), &job) }
}
