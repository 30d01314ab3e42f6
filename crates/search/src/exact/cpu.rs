//! Exact search on the CPU.

use std::ops::Range;

use warpnear_core::internal::{Mapping, Spare, check_interrupt, piece_rows};
use warpnear_tensor::internal::{Staging, batches};

use super::scan::Scan;
use crate::cpu::bits::BitScanner;
use crate::cpu::{
    Frame, Query, QueryCost, RowPanel, Scanner, Seeker, Sharing, centre_of, floats, packed_shares,
    panel_rows, share_out, shares, stint,
};
use crate::goal::Goal;
use crate::scratch::Scratch;
use crate::{Result, Vectors};

/// Among fewer rows than this, a lone query would measure too many of them anyway.
const LEAST_PACKED_ROWS: usize = 256;

pub(super) fn search(
    scratch: Scratch<'_>,
    scan: Scan<'_>,
    queries: Vectors<'_>,
    mut goal: Goal<'_>,
) -> Result<()> {
    let (device, Scan { base, metric, .. }) = (scratch.device, scan);
    let (dim, panel) = (base.dim(), panel_rows(base.dim()));
    let allowed = scan.filter.map(|filter| move |row: u64| filter.allows(row as i64));
    let (mut staging, mut buffer) = (Staging::default(), Spare::with_capacity(dim));
    let cost = QueryCost::new(dim, goal.out.k().min(base.rows()), queries.staged_row_bytes(device));
    // Half of the budget is for queries, and half for rows that are fetched from a card.
    let most_rows = (scratch.bytes / 2).checked_div(base.staged_row_bytes(device)).unwrap_or(usize::MAX);
    // A mapped index is read a piece at a time, and none of it stays resident.
    let piece = piece_rows(base.rows(), base.bytes().columns());
    let is_mapped =
        piece < base.rows() && base.device().is_cpu() && Mapping::holding(base.bytes().host_span()).is_some();
    let most_rows = if is_mapped { piece } else { most_rows };
    scratch.for_each_batch(queries, scratch.short(cost.most_queries(scratch) / 2), |batch, queries| {
        cost.check(batch.len())?;
        let values = floats(queries, 0..batch.len(), &mut buffer);
        let seeker = |query| Seeker::new(metric, query, &goal).among(allowed.as_ref());
        let seekers = Seeker::each(values, dim, seeker);
        // Kept panels are used whole.
        let unit = if scan.packed.is_some() { panel } else { 1 };
        for part in batches(base.rows().div_ceil(unit), most_rows.min(stint(values.len())) / unit) {
            let part = in_rows(part, unit, base.rows());
            let rows = base.slice_rows(part.clone())?.on(device, &mut staging)?;
            match metric.reads_bits() {
                true => offer_bits(&seekers, queries, rows, part.start),
                false => offer(scan, &seekers, rows, part.start, unit),
            }
            if is_mapped {
                rows.bytes().let_go();
            }
            check_interrupt()?;
        }
        Seeker::write_all(&seekers, metric, goal.slice(batch), |_, row| row as i64);
        Ok(())
    })
}

fn in_rows(units: Range<usize>, unit: usize, rows: usize) -> Range<usize> {
    units.start * unit..rows.min(units.end * unit)
}

/// `rows` are those of the scan from `first` on.
fn offer(scan: Scan<'_>, seekers: &[Seeker<'_>], rows: Vectors<'_>, first: usize, unit: usize) {
    let (metric, dim, multiplies) =
        (scan.metric, rows.dim(), Scanner::multiplies(scan.metric, seekers.len()));
    // Few queries gain by the packed rows only where those are the smaller.
    let is_smaller = rows.element_type().size() > 1 && scan.base.rows() >= LEAST_PACKED_ROWS;
    let packed = scan.packed.filter(|_| Scanner::has_bytes(metric, dim) && (multiplies || is_smaller));
    let centre: &[f32] = match packed {
        Some(packed) => packed.centre.get_or_init(|| centre_of(scan.base, metric)),
        None if multiplies => &centre_of(rows, metric),
        None => &Spare::filled(0.0, dim),
    };
    let row_bytes = if packed.is_some() { dim } else { rows.bytes().columns() };
    let sharing = Sharing::of(seekers.len() * rows.rows() * row_bytes, [seekers.len(), dim]);
    let wanted = if sharing.is_shared { 8 * rayon::current_num_threads() } else { 1 };
    let shares = match packed {
        Some(_) => Spare::of(wanted, packed_shares(seekers.len(), rows.rows(), dim, wanted)),
        None => Spare::of(wanted, shares(seekers.len(), rows.rows(), dim, wanted)),
    };
    share_out(&shares, sharing, |(scanner, buffer): &mut (Scanner, Vec<f32>), share| {
        let seekers = seekers[share.queries].iter().map(|seeker| (seeker, first as u64));
        let mut share =
            in_rows(share.rows.start.div_ceil(unit)..share.rows.end.div_ceil(unit), unit, rows.rows());
        if let Some(packed) = packed {
            let panel = |frame: Frame<'_>, tile: Range<usize>, spare: &mut RowPanel| {
                let kept = &packed.panels[(first + tile.start) / unit];
                let kept = RowPanel::kept(kept, frame, tile.len(), || floats(rows, tile.clone(), buffer));
                kept.or_else(|| {
                    spare.load(frame, floats(rows, tile, buffer));
                    None
                })
            };
            let key = |query: &Query<'_>, row, buffer: &mut _| query.key(floats(rows, row..row + 1, buffer));
            share = scanner.scan_bytes::<false>((metric, centre), seekers.clone(), (share, unit), panel, key);
        }
        match rows.downcast::<f32>().filter(|_| Scanner::streams(seekers.len())) {
            _ if share.is_empty() => {}
            Some(rows) => scanner.scan_in_place(seekers, share, |row| rows.host_row(row)),
            None => {
                scanner.scan(metric, centre, seekers, share, |tile, visit| visit(floats(rows, tile, buffer)))
            }
        }
    });
}

/// The same for packed bits, which are read as they lie.
fn offer_bits(seekers: &[Seeker<'_>], queries: Vectors<'_>, rows: Vectors<'_>, first: usize) {
    let wanted = 8 * rayon::current_num_threads();
    let shares = Spare::of(wanted, shares(seekers.len(), rows.rows(), rows.dim(), wanted));
    let sharing = Sharing::of(seekers.len() * rows.rows() * rows.dim(), [seekers.len(), rows.dim()]);
    share_out(&shares, sharing, |scanner: &mut BitScanner, share| {
        let own = queries.bytes().slice_rows(share.queries.clone()).expect("each seeker has a query");
        scanner.scan((&seekers[share.queries], own), (rows.bytes(), share.rows), first);
    });
}
