//! Exact search on the CPU.

use warpnear_core::internal::check_interrupt;
use warpnear_core::{Device, Metric, Result};

use crate::cpu::{QueryCost, Scanner, Seeker, centre_of, floats, share_out, shares, stint};
use crate::vectors::{Staging, batches, short_batches};
use crate::{Filter, NeighborsMut, Vectors};

pub(super) fn search(
    device: &Device,
    base: Vectors<'_>,
    filter: Option<&Filter>,
    queries: Vectors<'_>,
    metric: Metric,
    mut out: NeighborsMut<'_>,
) -> Result<()> {
    let (dim, k) = (base.dim(), out.k());
    let allowed = filter.map(|filter| move |row: u64| filter.allows(row as i64));
    let (mut query_staging, mut base_staging, mut buffer) =
        (Staging::default(), Staging::default(), Vec::new());
    let cost = QueryCost::new(dim, k.min(base.rows()), queries.staged_row_bytes(device));
    // Half of the budget is for queries, and half for rows that are fetched from a card.
    let most_queries = cost.most_queries(device) / 2;
    let most_rows = (device.scratch_budget() / 2).checked_div(base.staged_row_bytes(device));
    for batch in short_batches(device, queries.rows(), most_queries) {
        let batch = batch?;
        cost.check(batch.len())?;
        let queries = queries.slice_rows(batch.clone())?.on(device, &mut query_staging)?;
        let values = floats(queries, 0..batch.len(), &mut buffer);
        let seekers: Vec<_> = values
            .chunks_exact(dim)
            .map(|query| Seeker::new(metric, query, &out).among(allowed.as_ref()))
            .collect();
        for part in batches(base.rows(), most_rows.unwrap_or(usize::MAX).min(stint(values.len()))) {
            let rows = base.slice_rows(part.clone())?.on(device, &mut base_staging)?;
            scan(metric, &seekers, rows, part.start as u64);
            check_interrupt()?;
        }
        Seeker::write_all(seekers, metric, out.slice(batch), |_, row| row as i64);
    }
    Ok(())
}

fn scan(metric: Metric, seekers: &[Seeker<'_>], rows: Vectors<'_>, first_row: u64) {
    let centre = if Scanner::multiplies(metric, seekers.len()) {
        centre_of(rows, metric)
    } else {
        vec![0.0; rows.dim()]
    };
    let shares: Vec<_> =
        shares(seekers.len(), rows.rows(), rows.dim(), 8 * rayon::current_num_threads()).collect();
    share_out(shares, |(scanner, buffer): &mut (Scanner, Vec<f32>), share| {
        let seekers = seekers[share.queries].iter().map(|seeker| (seeker, first_row));
        if let Some(rows) = rows.downcast::<f32>().filter(|_| Scanner::streams(seekers.len())) {
            return scanner.scan_in_place(seekers, share.rows, |row| rows.host_row(row));
        }
        scanner.scan(metric, &centre, seekers, share.rows, |tile, visit| visit(floats(rows, tile, buffer)));
    });
}
