//! The steps on a card.

use warpnear_core::internal::{Buffer, Launch};
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::nndescent::join::{self, Join, Spans, THREADS};
use warpnear_kernels::nndescent::merge::{Merge, SHORT_SHIFT, TALLIES};
use warpnear_kernels::nndescent::pack::{Compact, Pack};
use warpnear_kernels::nndescent::results::{Export, Finish};
use warpnear_kernels::nndescent::rules::ACTIVE;
use warpnear_kernels::nndescent::sample::{Label, REVERSE_LANES, Sample};
use warpnear_kernels::nndescent::{self as kernels, joins};
use warpnear_kernels::simt::Global;
use warpnear_kernels::tensor::matrix::SEARCHERS;
use warpnear_tensor::internal::batches;
use warpnear_tensor::internal::gpu::{
    Grouped, Ordered, Request, Rooms, kernel_metric, kernel_output, kernel_rows, kernel_slice, scratch_bytes,
    tune,
};
use warpnear_tensor::{Matrix, MatrixView, Metric, NeighborsMut, Result, Vectors};

use crate::lists::{Layout, Lists, Prepared, Sets, Steps, Tally, Visits};
use crate::space::Space;
use crate::{Draft, GraphParams};

/// Which kernel joins, and whether it reads f32 values. docs/graphs.md has the same as a table.
fn join_kernel(space: &Space) -> (&'static Kernel<Join>, bool) {
    match (space.metric, space.needs_floats) {
        (Metric::InnerProduct, _) => (&joins::DOT, false),
        (_, true) => (&joins::FLOATS, true),
        (Metric::L1, false) => (&joins::L1, false),
        (_, false) => (&joins::DOT, false),
    }
}

struct Card {
    kernel: &'static Kernel<Join>,
    compact: Compact,
    _values: Buffer<[u32; 4]>,
}

/// Sorts `rows`, which are on the card, by their cells in `homes`, and makes their compact copy.
pub(crate) fn prepare<'a>(
    rows: Vectors<'a>,
    space: Space,
    homes: &Buffer<u32>,
    cells: usize,
) -> Result<Prepared<'a>> {
    let (device, (kernel, wide)) = (homes.device(), join_kernel(&space));
    // SAFETY: each row has one of the cells, or none.
    let grouped = unsafe { Grouped::new(homes, cells)? };
    let (Ordered { starts, order }, sizes) = (grouped.ordered()?, grouped.sizes);
    let count = sizes.to_vec()?.iter().sum::<u32>() as usize;
    let pieces = 2 * rows.dim().div_ceil(if wide { 8 } else { 16 });
    let (values, terms) = (Buffer::unwritten(device, count * pieces)?, Buffer::unwritten(device, count)?);
    let (slots, centre) =
        (Buffer::filled(device, rows.rows(), 0xff)?, Buffer::from_slice(device, &space.centre)?);
    let compact =
        Compact { values: values.global(), pieces: pieces as u32, wide, metric: kernel_metric(space.metric) };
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
    // SAFETY: the order has `count` rows, and each buffer has room for those.
    unsafe { device.launch(&kernels::PACK, Launch::covering(32 * count), &job)? };
    Ok((
        Box::new(Card { kernel, compact, _values: values }),
        Layout { count, order, slots, starts, sizes },
        terms,
    ))
}

fn kernel_lists(lists: &Lists) -> kernels::Lists {
    kernels::Lists {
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
    /// # Safety
    ///
    /// The sets or visits must be live, name slots of these lists, and have work for this many blocks.
    unsafe fn join(
        &self,
        lists: &mut Lists,
        sets: kernels::Sets,
        visits: join::Visits,
        blocks: usize,
    ) -> Result<()> {
        let job = Join { lists: kernel_lists(lists), compact: self.compact, sets, visits };
        // SAFETY: the compact copy has a row for each slot, and the caller vouches for the rest.
        unsafe {
            lists.device().launch(self.kernel, Launch::new(blocks, THREADS).shared(job.shared_bytes()), &job)
        }
    }
}

impl Steps for Card {
    fn join_cells(&self, lists: &mut Lists, visits: Visits<'_>) -> Result<()> {
        let narrowed;
        let (labels, first, per_row, mutual) = match visits {
            Visits::Home(homes) => (homes, 0, 1, false),
            Visits::Away { first, cells } => {
                narrowed = labels(cells)?;
                (&narrowed, first, cells.columns(), true)
            }
        };
        let layout = &lists.layout;
        // SAFETY: each label is one of the cells, or none.
        let grouped = unsafe { Grouped::new(labels, layout.sizes.len())? };
        let ordered = grouped.ordered()?;
        let visits = join::Visits {
            labels: labels.global(),
            per_row: per_row as u32,
            slots: layout.slots.global().offset(first as u64),
            order: ordered.order.global(),
            visitors: Spans { starts: ordered.starts.global(), sizes: grouped.sizes.global() },
            residents: Spans { starts: layout.starts.global(), sizes: layout.sizes.global() },
            cells: layout.sizes.len() as u32,
            most: layout.most_visited(),
            mutual,
        };
        // SAFETY: the visits are sorted, and by rows that the layout has.
        unsafe { self.join(lists, kernels::Sets::NONE, visits, labels.len().div_ceil(ACTIVE as usize)) }
    }

    fn join_sets(&self, lists: &mut Lists, sets: &Sets) -> Result<()> {
        // SAFETY: there is a set of slots for each slot.
        unsafe { self.join(lists, kernel_sets(sets), join::Visits::NONE, lists.layout.count) }
    }

    fn sample(&self, lists: &mut Lists, active: u32) -> Result<Sets> {
        let (sets, device, count) = (lists.room_for_sets()?, lists.device(), lists.layout.count);
        let job = Sample { lists: kernel_lists(lists), sets: kernel_sets(&sets), active };
        // SAFETY: entries name slots, and the sets have room for a list's share and a whole inbox.
        unsafe {
            device.launch(&kernels::REVERSE, Launch::covering(REVERSE_LANES as usize * count), &job.lists)?;
            device.launch(&kernels::SAMPLE, Launch::covering(32 * count), &job)?;
        }
        Ok(sets)
    }

    fn merge(&self, lists: &mut Lists, wanted: usize, renew: bool) -> Result<Tally> {
        let tallies = Buffer::<u64>::filled(lists.device(), TALLIES as usize, 0)?;
        let job =
            Merge { lists: kernel_lists(lists), wanted: wanted as u32, renew, tallies: tallies.global() };
        let shape = Launch::new(lists.layout.count.div_ceil(4), 128).shared(4 * job.warp_bytes());
        // SAFETY: each warp has its shared memory, and touches only its slot's parts of the lists.
        unsafe { lists.device().launch(&kernels::MERGE, shape, &job)? };
        Ok(tallies.to_vec()?.into_iter().fold(Tally::default(), |sum, tally| Tally {
            changes: sum.changes + tally % (1 << SHORT_SHIFT),
            short: sum.short + (tally >> SHORT_SHIFT),
        }))
    }

    fn export(&self, lists: &Lists, picks: Option<&Buffer<u32>>, width: usize) -> Result<Matrix<u32>> {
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

/// Measures each row's candidates exactly, and writes the best. Everything is on the card.
pub(crate) fn finish(
    rows: Vectors<'_>,
    draft: &Draft,
    params: &GraphParams<'_>,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let (device, width) = (draft.candidates.device(), draft.candidates.columns());
    let request = Request {
        device,
        kernels: &SEARCHERS,
        source: kernel_slice(rows, 0),
        queries: rows,
        metric: params.metric,
        kept: width.min(out.k()),
        carried: Global::NULL,
        output: kernel_output(&mut out),
    };
    let threads = if width <= 64 { tune("RESCORE_THREADS", 64) as u32 } else { 128 };
    for batch in batches(rows.rows(), scratch_bytes(device) / Rooms::block_bytes(request.kept).max(8)) {
        let rooms = Rooms::new(device, request.kept, batch.len(), threads)?;
        let job = Finish {
            search: request.search(&rooms),
            candidates: draft.candidates.view().global(),
            width: width as u32,
            order: draft.order.as_ref().map_or(Global::NULL, Buffer::global),
            first: batch.start as u32,
            selves: params.include_self.into(),
        };
        let shape = Launch::new(batch.len(), threads).shared(rooms.room.shared_bytes());
        // SAFETY: the candidates and the output have a row for each row, and `rooms` is sized for this grid.
        unsafe { device.launch(&kernels::FINISH, shape, &job)? };
    }
    Ok(())
}
