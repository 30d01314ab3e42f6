//! A search of subsets on a card: three launches for as many as the scratch budget holds scores of.

use warpnear_core::internal::{Buffer, Form, Launch, check_interrupt, try_extend};
use warpnear_kernels::search::distance::TEAM;
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::subsets::{
    BUNDLE, Bundle, GAPS, PRODUCTS, RANK, RANK_BITS, SCORING_THREADS, SQUARES, STEP, Subsets, TURN_ROWS,
    WIDEN,
};
use warpnear_kernels::simt::warp::LANES;

use super::{Subset, SubsetRows, SubsetScan};
use crate::gpu::{Heaps, kernel_metric, kernel_output, kernel_rows, multiprocessors, ranking_threads};
use crate::scratch::Scratch;
use crate::{Device, NeighborsMut, Result, Vectors};

/// A block takes at most this many turns, and fewer unless that leaves each multiprocessor `BLOCKS` blocks.
const MOST_TURNS: usize = 8;
const BLOCKS: usize = 16;

/// With this many queries for each multiprocessor, a warp for each ranks a few results twice as quickly as a block.
const MANY_QUERIES: usize = 16;

/// The bundles of one round of launches.
#[derive(Default)]
struct Round {
    bundles: Vec<Bundle>,
    slots: Vec<[u32; 2]>,
    scores: usize,
    bytes: usize,
}

pub(super) fn run(
    scratch: Scratch<'_>,
    scan: SubsetScan<'_>,
    subsets: &[Subset<'_>],
    queries: Vectors<'_>,
    out: &mut NeighborsMut<'_>,
) -> Result<()> {
    let kept = subsets.iter().map(|subset| subset.rows.len()).max().unwrap_or(0).min(out.k());
    let (output, is_scored) = (kernel_output(out), !scan.metric.reads_bits());
    let slot_bytes = 4 * (queries.dim() + STEP as usize) + Heaps::block_bytes(kept) + 2 * size_of::<Bundle>();
    let mut round = Round::default();
    for Subset { rows, queries: numbers } in subsets {
        let (address, first_row) = match rows {
            SubsetRows::Listed(numbers) => (numbers.global().address(), 0),
            SubsetRows::Run(rows) => (0, rows.start as u32),
        };
        let scores = if is_scored { rows.len() } else { 0 };
        let query_bytes = slot_bytes + scores * size_of::<f32>() + scores / 4;
        let most = (scratch.bytes / query_bytes).clamp(1, BUNDLE);
        for numbers in numbers.chunks(numbers.len().div_ceil(numbers.len().div_ceil(most).max(1)).max(1)) {
            if round.bytes + numbers.len() * query_bytes > scratch.bytes {
                std::mem::take(&mut round).launch(scratch.device, scan, queries, (output, kept))?;
            }
            let bundle = Bundle {
                numbers: address,
                scores: round.scores as u64,
                first_row,
                rows: rows.len() as u32,
                first_slot: round.slots.len() as u32,
                queries: numbers.len() as u32,
            };
            let place = round.bundles.len() as u32;
            try_extend(&mut round.slots, numbers.iter().map(|&number| [number, place]))?;
            try_extend(&mut round.bundles, [bundle])?;
            round.scores += numbers.len() * scores;
            round.bytes += numbers.len() * query_bytes;
        }
    }
    round.launch(scratch.device, scan, queries, (output, kept))
}

impl Round {
    /// The rows of a tile, and the tiles. Those of a subset's bundles take turns, so that they meet in the cache.
    fn tiles(&self, device: &Device) -> Result<(u32, Vec<[u32; 2]>)> {
        let turns: usize = self.bundles.iter().map(|bundle| bundle.rows.div_ceil(TURN_ROWS) as usize).sum();
        let tile_rows = TURN_ROWS * (turns / (BLOCKS * multiprocessors(device))).clamp(1, MOST_TURNS) as u32;
        let rows_of = |bundle: &Bundle| (bundle.numbers, bundle.first_row, bundle.rows);
        let (mut tiles, mut first) = (Vec::new(), 0);
        for alike in self.bundles.chunk_by(|a, b| rows_of(a) == rows_of(b)) {
            let places = first..first + alike.len() as u32;
            for start in (0..alike[0].rows).step_by(tile_rows as usize) {
                try_extend(&mut tiles, places.clone().map(|place| [place, start]))?;
            }
            first = places.end;
        }
        Ok((tile_rows, tiles))
    }

    fn launch(
        self,
        device: &Device,
        scan: SubsetScan<'_>,
        queries: Vectors<'_>,
        (output, kept): (Output, usize),
    ) -> Result<()> {
        if self.slots.is_empty() {
            return Ok(());
        }
        check_interrupt()?;
        let scoring = match scan.metric.form() {
            Form::Squares => Some(&SQUARES),
            Form::Product | Form::Angle => Some(&PRODUCTS),
            Form::Gaps => Some(&GAPS),
            Form::Bits => None,
        };
        let (tile_rows, tiles) = scoring.map_or(Ok(Default::default()), |_| self.tiles(device))?;
        let (count, longest) =
            (self.slots.len(), self.bundles.iter().fold(0, |most, own| own.rows.max(most)));
        let threads = match count >= MANY_QUERIES * multiprocessors(device) && kept <= LANES as usize {
            true => LANES,
            false => ranking_threads(device, count, longest as usize, kept),
        };
        let heaps = Heaps::new(device, kept, count, threads)?;
        let padded_dim = scoring.map_or(0, |_| queries.dim().next_multiple_of(STEP as usize));
        let (bundles, slots) =
            (Buffer::from_vec(device, self.bundles)?, Buffer::from_vec(device, self.slots)?);
        let (tiles, scores) = (Buffer::from_vec(device, tiles)?, Buffer::unwritten(device, self.scores)?);
        let (widened, squares) =
            (Buffer::unwritten(device, count * padded_dim)?, Buffer::unwritten(device, count)?);
        let job = Subsets {
            base: kernel_rows(scan.base),
            ids: scan.ids.global(),
            queries: kernel_rows(queries),
            metric: kernel_metric(scan.metric),
            bundles: bundles.global(),
            slots: slots.global(),
            slot_count: count as u32,
            tiles: tiles.global(),
            tile_rows,
            widened: widened.global(),
            squares: squares.global(),
            scores: scores.global(),
            heap: heaps.heap,
            output,
        };
        let ranking = if scoring.is_some() { &RANK } else { &RANK_BITS };
        // SAFETY: the scratch buffers are sized for these bundles, each slot names a query with a row of the output, and
        // the subsets name rows of the matrix.
        unsafe {
            if let Some(scoring) = scoring {
                device.launch(&WIDEN, Launch::covering(count * TEAM as usize), &job)?;
                device.launch(scoring, Launch::new(tiles.len(), SCORING_THREADS), &job)?;
            }
            device.launch(ranking, Launch::new(count, threads).shared(heaps.heap.shared_bytes()), &job)
        }
    }
}
