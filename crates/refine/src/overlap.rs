//! Choosing candidates and ranking them, batch after batch.
//!
//! Where a card chooses and the host ranks, each works on a batch of its own. No batch is cut for that: a smaller one
//! shares each list among fewer queries, which costs the card more than the overlap saves.

use std::ops::Range;

use warpnear_core::internal::{check_interrupt, interruptible};
use warpnear_search::internal::Scratch;
use warpnear_search::{Neighbors, NeighborsMut};
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Device, MatrixView, Result, Vectors};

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
}

/// Whether the candidates of two batches are held at once.
pub fn overlaps(chooser: &Device, holder: &Device) -> bool {
    holder.is_cpu() && !chooser.is_cpu()
}

impl Refinement<'_> {
    /// Has `choose` find each batch's candidates, and `rank` write its results, from input on any device. `review` then
    /// gets the candidates and whatever came with them, and the results. Each is told the batch's numbers.
    pub fn run<Extra>(
        self,
        mut out: NeighborsMut<'_>,
        mut choose: impl FnMut(Range<usize>, Vectors<'_>) -> Result<(Neighbors, Extra)>,
        rank: impl Fn(Range<usize>, Vectors<'_>, MatrixView<'_, i64>, NeighborsMut<'_>) -> Result<()> + Sync,
        mut review: impl FnMut(Range<usize>, (Neighbors, Extra), NeighborsMut<'_>) -> Result<()>,
    ) -> Result<()> {
        let (Self { scratch, holder, queries, most }, k) = (self, out.k());
        if !overlaps(scratch.device, holder) {
            return scratch.for_each_batch(queries, most, |batch, queries| {
                let chosen = choose(batch.clone(), queries)?;
                rank(batch.clone(), queries, chosen.0.ids.view(), out.slice(batch.clone()))?;
                review(batch.clone(), chosen, out.slice(batch))
            });
        }
        let mut finish = |(batch, chosen): (Range<usize>, (Neighbors, Extra)),
                          meanwhile: Option<&mut dyn FnMut()>| {
            let (mut staging, mut copy, mut ranked) = (Staging::default(), None, None);
            let queries = queries.slice_rows(batch.clone())?.on(holder, &mut staging)?;
            let candidates = chosen.0.ids.view().on(holder, &mut copy)?;
            let mut work = || {
                let fill = |out: NeighborsMut<'_>| rank(batch.clone(), queries, candidates, out);
                ranked = Some(Neighbors::filled_by(holder, [batch.len(), k], fill));
            };
            match meanwhile {
                None => work(),
                // Whoever interrupts may also fork, and must not find other threads at work.
                Some(meanwhile) => rayon::in_place_scope(|scope| {
                    scope.spawn(|_| work());
                    interruptible(|| false, meanwhile);
                }),
            }
            let (ranked, mut out) = (ranked.expect("the work was done")?, out.slice(batch.clone()));
            out.write_ids(ranked.ids.buffer().host())?;
            out.write_distances(ranked.distances.buffer().host())?;
            review(batch, chosen, out)
        };
        let mut waiting = None;
        scratch.for_each_batch(queries, most, |batch, queries| {
            let mut chosen = None;
            let mut work = || chosen = Some(choose(batch.clone(), queries));
            match waiting.take() {
                None => work(),
                Some(earlier) => finish(earlier, Some(&mut work))?,
            }
            waiting = Some((batch, chosen.expect("the work was done")?));
            Ok(())
        })?;
        check_interrupt()?;
        waiting.map_or(Ok(()), |last| finish(last, None))
    }
}
