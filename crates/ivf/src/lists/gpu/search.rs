//! Searching the lists: probing, and then query-major for a few queries or list-major for a batch.

use warpnear_core::internal::Buffer;
use warpnear_kernels::ivf::change::Marks;
use warpnear_kernels::ivf::fused::Fused;
use warpnear_kernels::ivf::probed::{Probed, Probes};
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::search::job::Searchers;
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::rows::Format;
use warpnear_kernels::simt::Global;
use warpnear_search::internal::gpu::{PackedRows, Pass, Sink, search_matrix, search_packed, worth_screening};
use warpnear_search::internal::{Goal, Scratch};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Error, Result, Vectors};

use super::drift;
use super::extent::{Extent, Way};
use super::visits::Probing;

/// A search of lists whose rows have the format `F`.
pub(super) struct ListScan<'a, F: 'static> {
    pub extent: Extent<'a>,
    pub scratch: Scratch<'a>,
    pub kernels: &'static Searchers<Probed<F>>,
    pub fused: &'static Kernel<Fused<F>>,
    pub format: F,
    pub origins: Global<f32>,
}

impl<F: Format> ListScan<'_, F> {
    pub fn search(&self, queries: Vectors<'_>, mut goal: Goal<'_>) -> Result<()> {
        let positions = self.extent.most_positions();
        Error::check_range("the number of rows that one query probes", positions, 0..=u32::MAX as usize)?;
        let sink = Sink::of(self.extent.model.metric(), &mut goal);
        self.search_batch(queries, sink.output(self.scratch.device, queries))
    }

    pub fn source(&self, probes: Probes) -> Probed<F> {
        let allowed =
            self.extent.scope.selection.as_ref().map_or(Marks::ALL, |rows| Marks(rows.marks.global()));
        Probed {
            pages: self.extent.lists.pages_for(self.extent.scope.naming),
            probes,
            allowed,
            origins: self.origins,
            format: self.format,
        }
    }

    /// Each query's nearest lists, and their distances if the cutoff needs those. The queries may be `packed` already, in the lists' own frame.
    fn choose_lists(
        &self,
        queries: Vectors<'_>,
        packed: Option<&PackedRows>,
    ) -> Result<(Buffer<u32>, Buffer<f32>)> {
        let Extent { lists: stored, model, scope } = self.extent;
        let mut lists = Buffer::unwritten(self.scratch.device, queries.rows() * scope.probes)?;
        let is_ranked = scope.ranking_of(queries).is_some();
        let cuts = scope.cutoff.varies() && !is_ranked;
        let mut distances = Buffer::unwritten(self.scratch.device, if cuts { lists.len() } else { 0 })?;
        if is_ranked {
            return Ok((lists, distances));
        }
        let sink = Sink::positions(&mut lists, scope.probes, queries.rows()).with_distances(&mut distances);
        let scan = scope.probing(model);
        match packed.filter(|_| scan.filter.is_none() && scan.metric == model.metric().ranking()) {
            Some(packed) => search_packed(
                self.scratch,
                (scan.base, &stored.centroids),
                (queries, packed),
                scan.metric,
                sink,
            )?,
            None => search_matrix(self.scratch, scan, queries, sink)?,
        }
        Ok((lists, distances))
    }

    fn search_batch(&self, queries: Vectors<'_>, output: Output) -> Result<()> {
        let (device, count, kept) =
            (self.scratch.device, queries.rows(), self.extent.kept(output.k as usize));
        let (way, model) = (self.extent.way(count), self.extent.model);
        let (packs, drifted) = match way {
            Way::Direct => (false, None),
            Way::Bytes(grid) => {
                self.load_byte_kernels(grid, queries)?;
                (worth_screening(device, count, model.lists(), 4 * model.dim()), None)
            }
            Way::Halves => {
                self.load_half_kernels()?;
                (true, drift::frame(self.extent.lists, model)?)
            }
        };
        let frame = drifted.as_ref().unwrap_or(&self.extent.lists.frame);
        let packed = packs.then(|| frame.pack(queries)).transpose()?;
        let lists = self.choose_lists(queries, packed.as_ref().filter(|_| drifted.is_none()))?;
        let grain = (!matches!(way, Way::Direct)).then(|| self.extent.grain(kept, count, way));
        let probing = Probing::new(self.extent, count, lists, self.extent.scope.ranking_of(queries), grain)?;
        let (kernels, source, metric) =
            (self.kernels, self.source(probing.probes), self.extent.model.metric());
        let pass = Pass {
            scratch: self.scratch,
            kernels,
            source,
            queries,
            metric,
            kept,
            carried: Global::NULL,
            output,
        };
        let is_done = match (way, &packed) {
            (Way::Bytes(grid), _) => self.by_bytes(&pass, &probing, grid)?,
            (Way::Halves, Some(packed)) => self.by_halves(&pass, &probing, frame, packed)?,
            // SAFETY: the lists are borrowed, and the output has a row for each query.
            _ => return unsafe { pass.scan(self.extent.most_positions()) },
        };
        if is_done {
            return Ok(());
        }
        drop((probing, packed, drifted));
        batches(count, count.div_ceil(2)).try_for_each(|half| {
            self.search_batch(queries.slice_rows(half.clone())?, output.skip(half.start))
        })
    }
}
