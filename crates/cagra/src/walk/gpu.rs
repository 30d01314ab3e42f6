//! Walks on a card: a block for each query, and a large one where the queries are few.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_index::internal::Wanted;
use warpnear_kernels::cagra::beam::{MOST_PARENTS, Shape};
use warpnear_kernels::cagra::grid::Grid;
use warpnear_kernels::cagra::sketched::Sketched;
use warpnear_kernels::cagra::starts::{self, Nearest, QUERIES, TILE_QUERIES};
use warpnear_kernels::cagra::task::Task;
use warpnear_kernels::cagra::walk::{self, Starts};
use warpnear_kernels::cagra::{NEAREST_ENTRIES, WALK_BITS, WALK_EXACT, WALK_LONG, WALK_SHORT, WALK_SKETCH};
use warpnear_kernels::search::id_set::IdSet;
use warpnear_kernels::search::wanted;
use warpnear_kernels::simt::Global;
use warpnear_search::internal::Scan;
use warpnear_search::internal::gpu::{Sink, kernel_metric, kernel_rows, multiprocessors, search_matrix};
use warpnear_tensor::{MatrixView, Result, Vectors};

use super::{Ends, Extras, Walk};
use crate::codes::Codes;

/// A beam takes 16 bytes for each row, and no card has more shared memory than this needs.
const MOST_WIDTH: usize = 1 << 14;

/// A step follows the links of one row in so many of the beam, up to so many links, by whichever rule gives more. Few
/// of the widest beams fit a multiprocessor, so each needs more loads in flight.
const PARENT_RULES: [(usize, usize); 2] = [(16, 256), (64, 768)];

/// The most words of codes that count as short.
const SHORT_WORDS: usize = 64;

/// A beam on a sketch holds one more row for this many, which makes up for the few that its error loses.
const ROWS_PER_SPARE: usize = 32;

/// With up to this many starts and entries, their codes pick the nearest. An exact search gains on more.
const FEW_STARTS: usize = 8;
const FEW_ENTRIES: usize = 4096;

/// The threads that keep a multiprocessor busy.
const CROWD: usize = 768;

fn shape(walk: &Walk<'_>, peers: usize) -> Shape {
    let (width, degree) = (walk.width, walk.links.columns);
    let by_rule = PARENT_RULES.map(|(share, links)| (width / share).min(links / degree));
    let parents = by_rule.into_iter().fold(1, usize::max).min(MOST_PARENTS as usize);
    // A walk meets about half as many rows as it follows links, and a slot holds two.
    let slots = (width * degree / 2).clamp(256, 4096).max(walk.rows.rows() / 0xfffe + 1);
    let sketched_width = walk.sketch.map(|_| width + width / ROWS_PER_SPARE);
    Shape {
        width: sketched_width.unwrap_or(width) as u32,
        parents: parents as u32,
        proposals: (parents * degree).max(walk.starts() + peers).max(sketched_width.unwrap_or(0)) as u32,
        table_bits: slots.next_power_of_two().ilog2(),
    }
}

fn shared_bytes(walk: &Walk<'_>, shape: Shape) -> u32 {
    let of_codes = || walk.codes.map_or(0, |codes| codes.table.columns as u32);
    shape.bytes() + 4 * walk.sketch.map_or_else(of_codes, |sketch| sketch.kernel_grid().words)
}

/// The most shared memory of a block.
fn room(walk: &Walk<'_>) -> u32 {
    walk.rows.device().properties().map_or(0, |card| card.shared_bytes)
}

pub(super) fn fits(walk: &Walk<'_>, peers: usize) -> bool {
    walk.width <= MOST_WIDTH && shared_bytes(walk, shape(walk, peers)) <= room(walk)
}

/// The field of a job, valid while its arguments live.
pub(super) fn task(walk: &Walk<'_>, queries: Vectors<'_>, ends: &mut Ends) -> Result<Task> {
    let no_grid = Grid { centre: Global::NULL, inverse_step: 0.0, words: 0, unsigned: false };
    let all = wanted::Wanted { ids: Global::NULL, set: IdSet::ALL };
    Ok(Task {
        links: walk.links.buffer.global(),
        degree: walk.links.columns as u32,
        rows: kernel_rows(walk.rows),
        codes: walk.codes.map_or(Global::NULL, |codes| codes.table.buffer.global()),
        grid: walk.codes.map_or(no_grid, Codes::kernel_grid),
        queries: kernel_rows(queries),
        metric: kernel_metric(walk.metric.ranking()),
        entries: walk.entries.on_device.global(),
        wanted: walk.wanted.map_or(Ok(all), Wanted::for_kernel)?,
        scrutiny: walk.scrutiny,
        candidates: ends.candidates.buffer.global(),
        kept: walk.kept as u32,
        counts: ends.counts.global(),
    })
}

/// For each query, the places among the entries where its walk starts.
fn nearest_entries(walk: &Walk<'_>, queries: Vectors<'_>, task: Task) -> Result<Buffer<u32>> {
    let (device, count, starts) = (walk.rows.device(), queries.rows(), walk.starts());
    let mut places = Buffer::<u32>::unwritten(device, count * starts)?;
    let (shared, entries) = (starts::shared_bytes(task.grid.words), walk.entries.rows.len());
    let are_few = starts <= FEW_STARTS && entries <= FEW_ENTRIES && shared <= room(walk);
    if are_few && walk.codes.is_some() && !task.grid.unsigned {
        // While the card has room for them, smaller blocks finish sooner.
        let each =
            if count <= TILE_QUERIES as usize * multiprocessors(device) { TILE_QUERIES } else { QUERIES };
        let job = Nearest {
            task,
            queries: count as u32,
            each,
            entries: entries as u32,
            places: places.global(),
            starts: starts as u32,
        };
        let launch = Launch::new(count.div_ceil(each as usize), starts::THREADS).shared(shared);
        // SAFETY: the entries are rows, which have codes, and there are places for each query.
        unsafe { device.launch(&NEAREST_ENTRIES, launch, &job)? };
    } else {
        let entries = Scan::new(walk.entries.vectors(), walk.metric.ranking());
        search_matrix(walk.inner(), entries, queries, Sink::positions(&mut places, starts, count))?;
    }
    Ok(places)
}

pub(super) fn run(
    walk: &Walk<'_>,
    queries: Vectors<'_>,
    Extras { peers, left_out }: Extras<'_>,
    ends: &mut Ends,
) -> Result<()> {
    let (device, count, starts) = (walk.rows.device(), queries.rows(), walk.starts());
    let task = task(walk, queries, ends)?;
    let nearest = nearest_entries(walk, queries, task)?;
    let nearest_entries = Starts { numbers: nearest.global(), count: starts as u32 };

    let listed = |rows: Option<MatrixView<'_, u32>>| Starts {
        numbers: rows.map_or(Global::NULL, |rows| rows.global()),
        count: rows.map_or(0, |rows| rows.columns() as u32),
    };
    let peer_rows = listed(peers.map(|peers| peers.numbers));
    let job = walk::Walk {
        shape: shape(walk, peer_rows.count as usize),
        task,
        nearest_entries,
        peers: peer_rows,
        first_peer: peers.map_or(0, |peers| peers.first as u32),
        left_out: listed(left_out),
    };
    let (shared, proposals) = (shared_bytes(walk, job.shape), job.shape.proposals as usize);
    // Few blocks to a multiprocessor, for want of queries or of shared memory, need more threads each.
    let resident = count.div_ceil(multiprocessors(device)).min((room(walk) / shared) as usize).max(1);
    let launch = |least_threads: usize| {
        let threads = 1 << (CROWD / resident).min(8 * proposals).clamp(least_threads, 512).ilog2();
        Launch::new(count, threads).shared(shared)
    };
    // A warp measures 24 short rows at once, and about half of the proposals are fresh.
    let for_short_rows = (proposals / 2).clamp(32, 256);
    if let Some(sketch) = walk.sketch {
        assert!(peers.is_none() && left_out.is_none());
        let (grid, unit) = (sketch.kernel_grid(), sketch.unit);
        let job = Sketched { walk: job, sketch: sketch.table.buffer.global(), grid, unit };
        // SAFETY: links and entries are rows of the graph and of the sketch, and `ends` has a row for each query.
        return unsafe { device.launch(&WALK_SKETCH, launch(for_short_rows), &job) };
    }
    let (kernel, least_threads) = match walk.codes {
        Some(codes) if codes.table.columns <= SHORT_WORDS => (&WALK_SHORT, for_short_rows),
        Some(_) => (&WALK_LONG, proposals.clamp(64, 256)),
        None if walk.metric.reads_bits() => (&WALK_BITS, 32),
        None => (&WALK_EXACT, proposals.clamp(64, 256)),
    };
    // SAFETY: links, entries and peers are rows of the graph, and `ends` has a row for each query.
    unsafe { device.launch(kernel, launch(least_threads), &job) }
}
