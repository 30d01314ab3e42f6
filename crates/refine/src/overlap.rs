//! Choosing candidates and ranking them, batch after batch.
//!
//! Where a card chooses and the host ranks, each works on a batch of its own.

use std::ops::Range;

use warpnear_core::internal::{interruptible, try_extend};
use warpnear_search::internal::Scratch;
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::{Device, MatrixView, Result, Vectors};

use crate::doubt::Doubt;

/// The queries of a refined search.
#[derive(Clone, Copy)]
pub struct Refinement<'a> {
    /// Of the device that chooses.
    pub scratch: Scratch<'a>,
    /// The device that has the originals.
    pub holder: &'a Device,
    /// On any device.
    pub queries: Vectors<'a>,
    /// How many a batch may have.
    pub most: usize,
    /// What the results are held to, if the last candidates are its witnesses.
    pub doubt: Option<Doubt>,
}

/// Whether the candidates of two batches are held at once.
pub fn overlaps(chooser: &Device, holder: &Device) -> bool {
    holder.is_cpu() && !chooser.is_cpu()
}

impl Refinement<'_> {
    /// Has `choose` find each batch's candidates, and `rank` write its results, from input on any device. Both are told the
    /// batch's numbers. Returns the queries that are left in doubt. Without a [`Doubt`], `review` names those of a batch, from
    /// its candidates, whatever came with them, and its results.
    pub fn run<Extra>(
        self,
        out: NeighborsMut<'_>,
        choose: impl FnMut(Range<usize>, Vectors<'_>) -> Result<(Neighbors, Extra)>,
        rank: impl Fn(Range<usize>, Vectors<'_>, MatrixView<'_, i64>, NeighborsMut<'_>) -> Result<()> + Sync,
        mut review: impl FnMut((Neighbors, Extra), NeighborsMut<'_>) -> Result<Vec<usize>>,
    ) -> Result<Vec<u32>> {
        let mut doubted = Vec::new();
        self.each_batch(out, choose, &rank, |batch, chosen, out| {
            let queries = self.queries.slice_rows(batch.clone())?;
            let rank =
                |ids: MatrixView<'_, i64>, out: NeighborsMut<'_>| rank(batch.clone(), queries, ids, out);
            let some = match self.doubt {
                Some(doubt) => doubt.queries(chosen.0.ids.view(), &out, rank)?,
                None => review(chosen, out)?,
            };
            try_extend(&mut doubted, some.into_iter().map(|query| (batch.start + query) as u32))
        })?;
        Ok(doubted)
    }

    fn each_batch<Extra>(
        self,
        mut out: NeighborsMut<'_>,
        mut choose: impl FnMut(Range<usize>, Vectors<'_>) -> Result<(Neighbors, Extra)>,
        rank: impl Fn(Range<usize>, Vectors<'_>, MatrixView<'_, i64>, NeighborsMut<'_>) -> Result<()> + Sync,
        mut review: impl FnMut(Range<usize>, (Neighbors, Extra), NeighborsMut<'_>) -> Result<()>,
    ) -> Result<()> {
        let Self { scratch, holder, queries, most, .. } = self;
        if !overlaps(scratch.device, holder) {
            return scratch.for_each_batch(queries, most, |batch, queries| {
                let chosen = choose(batch.clone(), queries)?;
                rank(batch.clone(), queries, chosen.0.ids.view(), out.slice(batch.clone()))?;
                review(batch.clone(), chosen, out.slice(batch))
            });
        }
        let rank_earlier = |batch: &Range<usize>, found: &Neighbors, out: &mut NeighborsMut<'_>| {
            rank(
                batch.clone(),
                queries.slice_rows(batch.clone())?,
                found.ids.view(),
                out.slice(batch.clone()),
            )
        };
        let mut waiting: Option<(Range<usize>, (Neighbors, Extra))> = None;
        scratch.for_each_batch(queries, most, |batch, queries| {
            let Some((earlier, older)) = waiting.take() else {
                waiting = Some((batch.clone(), choose(batch, queries)?));
                return Ok(());
            };
            // Another thread copies the candidates and the results, on its own stream.
            let (mut ranked, found) = (scratch.device.synchronize(), &older.0);
            let chosen = rayon::in_place_scope(|scope| {
                if ranked.is_ok() {
                    scope.spawn(|_| ranked = rank_earlier(&earlier, found, &mut out));
                }
                // Whoever interrupts may also fork, and must not find other threads at work.
                interruptible(|| false, || choose(batch.clone(), queries))
            });
            waiting = Some((batch, ranked.and(chosen)?));
            review(earlier.clone(), older, out.slice(earlier))
        })?;
        let Some((last, chosen)) = waiting else { return Ok(()) };
        rank_earlier(&last, &chosen.0, &mut out)?;
        review(last.clone(), chosen, out.slice(last))
    }
}
