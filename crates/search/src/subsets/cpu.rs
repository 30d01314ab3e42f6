//! A search of subsets on the CPU, whose threads share out all of them at once.

use std::ops::Range;

use warpnear_core::internal::{check_interrupt, try_collect, try_extend};

use super::{Subset, SubsetRows, SubsetScan};
use crate::cpu::bits::BitScanner;
use crate::cpu::{
    QueryCost, Scanner, Seeker, Share, Sharing, centre_of, floats, share_out, shares, stint, widen,
};
use crate::goal::Goal;
use crate::picked::redo;
use crate::scratch::Scratch;
use crate::{MatrixView, NeighborsMut, Result, Vectors};

/// Rows of bits are gathered this many at a time.
const BITS_TILE: usize = 256;

impl SubsetRows<'_> {
    #[inline]
    fn host_row(&self, position: usize) -> usize {
        match self {
            Self::Listed(numbers) => numbers.host()[position] as usize,
            Self::Run(rows) => rows.start + position,
        }
    }
}

pub(super) fn run(
    scratch: Scratch<'_>,
    scan: SubsetScan<'_>,
    subsets: &[Subset<'_>],
    queries: Vectors<'_>,
    out: &mut NeighborsMut<'_>,
) -> Result<()> {
    let (dim, k) = (queries.dim(), out.k());
    let cost = QueryCost::new(dim, k.min(scan.base.rows()), queries.bytes().columns() + 12 * k);
    let (most_queries, most_pairs) = (scratch.short(cost.most_queries(scratch)).max(1), stint(dim));
    let (mut round, mut count, mut pairs) = (Vec::new(), 0, 0);
    for Subset { rows, queries: numbers } in subsets {
        for numbers in numbers.chunks((most_pairs / rows.len().max(1)).clamp(1, most_queries)) {
            if count + numbers.len() > most_queries || pairs > most_pairs {
                answer(scan, &std::mem::take(&mut round), (queries, cost), out)?;
                (count, pairs) = (0, 0);
            }
            try_extend(&mut round, [Subset { rows: rows.clone(), queries: numbers }])?;
            (count, pairs) = (count + numbers.len(), pairs + numbers.len() * rows.len());
        }
    }
    answer(scan, &round, (queries, cost), out)
}

fn answer(
    scan: SubsetScan<'_>,
    subsets: &[Subset<'_>],
    (queries, cost): (Vectors<'_>, QueryCost),
    out: &mut NeighborsMut<'_>,
) -> Result<()> {
    check_interrupt()?;
    let SubsetScan { base, ids, metric } = scan;
    let chosen = try_collect(subsets.iter().flat_map(|subset| subset.queries).copied())?;
    let rows_of = try_collect(subsets.iter().flat_map(|subset| subset.queries.iter().map(|_| &subset.rows)))?;
    cost.check(chosen.len())?;
    redo(queries, &chosen, out, |queries, out| {
        let (goal, mut buffer) = (Goal::nearest(out), Vec::new());
        let values = floats(queries, 0..queries.rows(), &mut buffer);
        let seekers = Seeker::each(values, base.dim(), |query| Seeker::new(metric, query, &goal));
        let multiplies = subsets.iter().any(|subset| Scanner::multiplies(metric, subset.queries.len()));
        let centre = if multiplies { centre_of(base, metric) } else { vec![0.0; base.dim()] };
        let pairs: usize = rows_of.iter().map(|rows| rows.len()).sum();
        let sharing = Sharing::of(pairs * base.bytes().columns(), [seekers.len(), base.dim()]);
        share_out(&shares_of(subsets, base.dim())?, sharing, |buffers: &mut Buffers, share| {
            let (rows, seekers) = (rows_of[share.queries.start], &seekers[share.queries.clone()]);
            if metric.reads_bits() {
                let own = queries.bytes().slice_rows(share.queries).expect("each seeker has a query");
                return buffers.offer_bits((seekers, own), base, rows, share.rows);
            }
            buffers.offer(scan, (seekers, &centre), rows, share.rows);
        });
        Seeker::write_all(&seekers, metric, goal, |query, position| {
            ids.host()[rows_of[query].host_row(position as usize)]
        });
        Ok(())
    })
}

/// Their queries are numbered on from one subset to the next. A subset is cut up only if it is much of the work.
fn shares_of(subsets: &[Subset<'_>], dim: usize) -> Result<Vec<Share>> {
    let pairs = |subset: &Subset<'_>| subset.queries.len() * subset.rows.len();
    let each = subsets.iter().map(pairs).sum::<usize>().div_ceil(8 * rayon::current_num_threads()).max(1);
    let (mut all, mut first) = (Vec::new(), 0);
    for subset in subsets {
        let own = shares(subset.queries.len(), subset.rows.len(), dim, pairs(subset).div_ceil(each));
        let renumber =
            |Share { queries, rows }| Share { queries: first + queries.start..first + queries.end, rows };
        try_extend(&mut all, own.map(renumber))?;
        first += subset.queries.len();
    }
    Ok(all)
}

/// One thread's. Rows are tagged with their positions in their subset.
#[derive(Default)]
struct Buffers {
    scanner: Scanner,
    values: Vec<f32>,
    bit_scanner: BitScanner,
    bytes: Vec<u8>,
}

impl crate::cpu::Buffers for Buffers {
    fn restart(&mut self) {
        self.scanner.restart();
    }
}

impl Buffers {
    fn offer(
        &mut self,
        SubsetScan { base, metric, .. }: SubsetScan<'_>,
        (seekers, centre): (&[Seeker<'_>], &[f32]),
        rows: &SubsetRows<'_>,
        positions: Range<usize>,
    ) {
        let (streams, seekers) = (Scanner::streams(seekers.len()), seekers.iter().map(|seeker| (seeker, 0)));
        if let Some(base) = base.downcast::<f32>().filter(|_| streams) {
            return self.scanner.scan_in_place(seekers, positions, |at| base.host_row(rows.host_row(at)));
        }
        self.scanner.scan(metric, centre, seekers, positions, |tile, visit| {
            self.values.resize(tile.len() * base.dim(), 0.0);
            for (position, to) in tile.zip(self.values.chunks_exact_mut(base.dim())) {
                widen(base.element_type(), base.bytes().host_row(rows.host_row(position)), to);
            }
            visit(&self.values);
        });
    }

    fn offer_bits(
        &mut self,
        seekers: (&[Seeker<'_>], MatrixView<'_, u8>),
        base: Vectors<'_>,
        rows: &SubsetRows<'_>,
        positions: Range<usize>,
    ) {
        for start in positions.clone().step_by(BITS_TILE) {
            let tile = start..positions.end.min(start + BITS_TILE);
            self.bytes.clear();
            tile.clone()
                .for_each(|at| self.bytes.extend_from_slice(base.bytes().host_row(rows.host_row(at))));
            let gathered = MatrixView::from_slice(&self.bytes, [tile.len(), base.dim()]);
            self.bit_scanner.scan(seekers, (gathered.expect("they are whole rows"), 0..tile.len()), start);
        }
    }
}
