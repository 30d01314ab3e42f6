//! The steps on a card.

mod finish;

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::nndescent::join::{Join, THREADS};
use warpnear_kernels::nndescent::merge::{Merge, SHORT_SHIFT, TALLIES};
use warpnear_kernels::nndescent::pack::{Compact, Pack, Precision};
use warpnear_kernels::nndescent::ranking::Ranking;
use warpnear_kernels::nndescent::results::Export;
use warpnear_kernels::nndescent::rules::ACTIVE;
use warpnear_kernels::nndescent::sample::{REVERSE_LANES, Sample};
use warpnear_kernels::nndescent::visits::{self, Hosts, Label, Spans};
use warpnear_kernels::nndescent::{self as kernels, joins};
use warpnear_kernels::simt::Global;
use warpnear_kernels::simt::warp::LANES;
use warpnear_search::internal::gpu::{Grouped, Ordered, kernel_metric, kernel_rows};
use warpnear_tensor::{Device, MAX_ROWS, Matrix, MatrixView, Metric, Result, Vectors};

pub(crate) use self::finish::finish;
use crate::cells::Cells;
use crate::lists::{Layout, MergeCounts, NeighborLists, Prepared, Sets, Steps, Visits};
use crate::space::Space;

/// A row looks for its nearest cells among this many that are nearest to its own, or a share of all if that is more.
const SHORTLIST: usize = 512;
const SHORTLIST_SHARE: usize = 16;

/// Which kernel joins.
fn join_kernel(space: &Space) -> &'static Kernel<Join> {
    match (space.precision, space.metric.has_product_bound()) {
        _ if space.metric.reads_bits() => &joins::BITS,
        (Precision::Bytes, false) => &joins::L1_BYTES,
        (Precision::Bytes, true) => &joins::DOT_BYTES,
        (Precision::Halves, false) => &joins::L1_HALVES,
        (Precision::Halves, true) => &joins::DOT_HALVES,
        (Precision::Floats, _) => &joins::FLOATS,
    }
}

struct Card {
    kernel: &'static Kernel<Join>,
    /// The rows by slot, and after them the centroids.
    compact: Compact,
    _values: Buffer<[u32; 4]>,
}

/// Sorts `rows`, which are on the card, by their cells in `homes`, and makes their compact copy.
pub(crate) fn prepare<'a>(
    rows: Vectors<'a>,
    space: Space,
    homes: &Buffer<u32>,
    cells: &Cells,
) -> Result<Prepared<'a>> {
    let (device, kernel, precision) = (homes.device(), join_kernel(&space), space.precision);
    // SAFETY: each row has one of the cells, or none.
    let grouped = unsafe { Grouped::new(homes, cells.count())? };
    let (Ordered { starts, order }, sizes) = (grouped.ordered()?, grouped.sizes);
    let count = sizes.to_vec()?.iter().sum::<u32>() as usize;
    let (pieces, lines) = (2 * (rows.dim() * precision as usize).div_ceil(32), count + cells.count());
    let (values, terms) = (Buffer::unwritten(device, lines * pieces)?, Buffer::unwritten(device, lines)?);
    let (slots, centre) =
        (Buffer::filled(device, rows.rows(), 0xff)?, Buffer::from_slice(device, &space.centre)?);
    let compact = Compact {
        values: values.global(),
        pieces: pieces as u32,
        precision,
        metric: kernel_metric(space.metric),
    };
    let job = Pack {
        rows: kernel_rows(rows),
        order: order.global(),
        count: count as u32,
        centre: centre.global(),
        scale: space.scale,
        compact,
        terms: terms.global(),
        slots: slots.global(),
    };
    let centroids = Pack {
        rows: kernel_rows(cells.centroids()),
        order: Global::NULL,
        count: cells.count() as u32,
        compact: Compact { values: compact.values.offset((count * pieces) as u64), ..compact },
        terms: job.terms.offset(count as u64),
        ..job
    };
    let pack = if space.metric.reads_bits() { &kernels::PACK_BITS } else { &kernels::PACK };
    for job in [job, centroids] {
        // SAFETY: the order has `count` rows, and each buffer has room for those and the centroids.
        unsafe { device.launch(pack, Launch::covering(32 * job.count as usize), &job)? };
    }
    Ok((
        Box::new(Card { kernel, compact, _values: values }),
        Layout { count, order, slots, starts, sizes },
        terms,
    ))
}

fn kernel_lists(lists: &NeighborLists) -> kernels::NeighborLists {
    kernels::NeighborLists {
        entries: lists.entries.global(),
        inboxes: lists.inboxes.global(),
        known: lists.known.global(),
        terms: lists.terms.global(),
        count: lists.layout.count as u32,
        kept: lists.kept as u32,
        words: lists.words as u32,
        salt: lists.salt,
    }
}

fn kernel_sets(sets: &Sets) -> kernels::Sets {
    kernels::Sets { members: sets.members.global(), sizes: sets.sizes.global(), width: sets.width as u32 }
}

/// Cells as a counting sort takes them.
fn labels(cells: MatrixView<'_, i64>) -> Result<Buffer<u32>> {
    let labels = Buffer::unwritten(cells.device(), cells.rows() * cells.columns())?;
    let job = Label {
        probes: cells.global(),
        stride: cells.stride() as u32,
        per_row: cells.columns() as u32,
        labels: labels.global(),
        count: labels.len() as u32,
    };
    // SAFETY: there is a label for each element of the view.
    unsafe { cells.device().launch(&kernels::LABEL, Launch::covering(labels.len()), &job)? };
    Ok(labels)
}

impl Card {
    fn job(&self, lists: &NeighborLists) -> Join {
        let (sets, visits, ranking) = (kernels::Sets::NONE, visits::Visits::NONE, Ranking::NONE);
        Join { lists: kernel_lists(lists), compact: self.compact, sets, visits, ranking }
    }

    /// # Safety
    ///
    /// The job's parts must be live, name lines of the compact copy, and have work for this many blocks.
    unsafe fn join(&self, device: &Device, job: Join, blocks: usize) -> Result<()> {
        // SAFETY: the caller vouches for the job.
        unsafe { device.launch(self.kernel, Launch::new(blocks, THREADS).shared(job.shared_bytes()), &job) }
    }

    /// `hosts` has a row for each cell, of lines from the given one on.
    fn visit(
        &self,
        lists: &mut NeighborLists,
        visits: Visits<'_>,
        hosts: Option<(MatrixView<'_, i64>, usize)>,
        ranking: Ranking,
    ) -> Result<()> {
        let narrowed;
        let (labels, first, per_row, mutual) = match visits {
            Visits::Home(homes) => (homes, 0, 1, false),
            Visits::Away { first, cells } => {
                narrowed = labels(cells)?;
                (&narrowed, first, cells.columns(), hosts.is_none())
            }
        };
        let layout = &lists.layout;
        // SAFETY: each label is one of the cells, or none.
        let grouped = unsafe { Grouped::new(labels, layout.sizes.len())? };
        let ordered = grouped.ordered()?;
        let visits = visits::Visits {
            labels: labels.global(),
            per_row: per_row as u32,
            slots: layout.slots.global().offset(first as u64),
            order: ordered.order.global(),
            visitors: Spans { starts: ordered.starts.global(), sizes: grouped.sizes.global() },
            residents: Spans { starts: layout.starts.global(), sizes: layout.sizes.global() },
            cells: layout.sizes.len() as u32,
            hosts: hosts.map_or(Hosts::NONE, |(ids, first)| Hosts {
                ids: ids.global(),
                stride: ids.stride() as u32,
                first: first as u32,
            }),
            most: hosts.map_or(layout.most_visited(), |(ids, _)| ids.columns() as u32),
            mutual,
        };
        let job = Join { visits, ranking, ..self.job(lists) };
        // SAFETY: the visits are sorted, and by rows that the layout has. A ranking has room for every row.
        unsafe { self.join(lists.device(), job, labels.len().div_ceil(ACTIVE as usize)) }
    }
}

impl Steps for Card {
    fn join_cells(
        &self,
        lists: &mut NeighborLists,
        visits: Visits<'_>,
        hosts: Option<&Matrix<i64>>,
    ) -> Result<()> {
        self.visit(lists, visits, hosts.map(|hosts| (hosts.view(), 0)), Ranking::NONE)
    }

    fn rank_cells(
        &self,
        lists: &mut NeighborLists,
        cells: &Cells,
        homes: &Buffer<u32>,
        probes: usize,
    ) -> Result<Option<Matrix<i64>>> {
        let (count, centroids) = (lists.layout.count, cells.centroids());
        // Under `ip`, centroids have unit length and rows any, so one compact copy cannot hold both.
        if self.compact.metric == kernel_metric(Metric::InnerProduct)
            || probes > 1 + LANES as usize
            || count + cells.count() > MAX_ROWS
        {
            return Ok(None);
        }
        let listed = SHORTLIST.max((cells.count() / SHORTLIST_SHARE).next_multiple_of(128));
        let shortlists = cells.nearest(centroids, 0..cells.count(), cells.count().min(1 + listed))?;
        let hosts = shortlists.view().slice_columns(1..shortlists.columns())?;
        let keys = Buffer::<i64>::filled(homes.device(), homes.len() * probes, 0xff)?;
        let ranking = Ranking {
            keys: keys.global().offset(1u32).cast(),
            stride: probes as u32,
            count: probes as u32 - 1,
            order: lists.layout.order.global(),
        };
        self.visit(lists, Visits::Home(homes), Some((hosts, count)), ranking)?;
        Ok(Some(Matrix::from_buffer(keys, [homes.len(), probes])))
    }

    fn join_sets(&self, lists: &mut NeighborLists, sets: &Sets) -> Result<()> {
        // SAFETY: there is a set of slots for each slot.
        unsafe {
            self.join(lists.device(), Join { sets: kernel_sets(sets), ..self.job(lists) }, lists.layout.count)
        }
    }

    fn sample(&self, lists: &mut NeighborLists, active: u32) -> Result<Sets> {
        let (sets, device, count) = (lists.room_for_sets()?, lists.device(), lists.layout.count);
        let job = Sample { lists: kernel_lists(lists), sets: kernel_sets(&sets), active };
        // SAFETY: entries name slots, and the sets have room for a list's share and a whole inbox.
        unsafe {
            device.launch(&kernels::REVERSE, Launch::covering(REVERSE_LANES as usize * count), &job.lists)?;
            device.launch(&kernels::SAMPLE, Launch::covering(32 * count), &job)?;
        }
        Ok(sets)
    }

    fn merge(&self, lists: &mut NeighborLists, wanted: usize, renew: bool) -> Result<MergeCounts> {
        let tallies = Buffer::<u64>::filled(lists.device(), TALLIES as usize, 0)?;
        let job =
            Merge { lists: kernel_lists(lists), wanted: wanted as u32, renew, tallies: tallies.global() };
        let shape = Launch::new(lists.layout.count.div_ceil(4), 128).shared(4 * job.warp_bytes());
        // SAFETY: each warp has its shared memory, and touches only its slot's parts of the lists.
        unsafe { lists.device().launch(&kernels::MERGE, shape, &job)? };
        Ok(tallies.to_vec()?.into_iter().fold(MergeCounts::default(), |sum, tally| MergeCounts {
            changes: sum.changes + tally % (1 << SHORT_SHIFT),
            short: sum.short + (tally >> SHORT_SHIFT),
        }))
    }

    fn export(
        &self,
        lists: &NeighborLists,
        picks: Option<&Buffer<u32>>,
        width: usize,
    ) -> Result<Matrix<u32>> {
        assert!(width <= lists.kept);
        let count = picks.unwrap_or(&lists.layout.slots).len();
        let positions = Matrix::unwritten(lists.device(), [count, width])?;
        let job = Export {
            lists: kernel_lists(lists),
            order: lists.layout.order.global(),
            slots: lists.layout.slots.global(),
            picks: picks.map_or(Global::NULL, Buffer::global),
            count: count as u32,
            positions: positions.view().global(),
            width: width as u32,
        };
        // SAFETY: the picks are rows, and `positions` has a row for each.
        unsafe { lists.device().launch(&kernels::EXPORT, Launch::covering(32 * count), &job)? };
        Ok(positions)
    }
}
