//! Searching the lists: probing, and then query-major for a few queries or list-major for a batch.

use warpnear_core::internal::Buffer;
use warpnear_kernels::ivf::change::Marks;
use warpnear_kernels::ivf::fused::Fused;
use warpnear_kernels::ivf::probed::{Grain, Probed, Probes};
use warpnear_kernels::kernel::Kernel;
use warpnear_kernels::search::job::Searchers;
use warpnear_kernels::search::output::Output;
use warpnear_kernels::search::rows::Format;
use warpnear_kernels::simt::Global;
use warpnear_quant::internal::ByteGrid;
use warpnear_search::internal::gpu::{
    Entries, Frame, PackedRows, Pass, Sink, search_matrix, search_packed, worth_screening,
};
use warpnear_search::internal::{Goal, Scratch};
use warpnear_tensor::internal::batches;
use warpnear_tensor::{Error, Result, Vectors};

use super::extent::{Extent, SHARED_VISITS, Way};
use super::visits::{Counts, Probing};
use super::{bytes, drift};

/// What multiplies a batch's rows: the grid of their codes, or the frame and the packed queries of halves.
#[derive(Clone, Copy)]
pub(super) enum Screening<'a> {
    Bytes(&'a ByteGrid),
    Halves(&'a Frame, &'a PackedRows),
}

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
        let screening = match (way, &packed) {
            (Way::Bytes(grid), _) => Screening::Bytes(grid),
            (Way::Halves, Some(packed)) => Screening::Halves(frame, packed),
            // SAFETY: the lists are borrowed, and the output has a row for each query.
            _ => return unsafe { pass.scan(self.extent.most_positions()) },
        };
        let has_room = |tiles, visits| self.has_room(screening, probing.probes.grain, tiles, visits);
        // Where there is room for the worst case, the card need not wait for the host.
        if matches!(way, Way::Bytes(_)) && has_room(probing.most_entry_tiles(), probing.items()) {
            return self.screen(screening, &pass, &probing, None);
        }
        let counts = probing.count()?;
        if has_room(counts.entry_tiles, counts.visits()) {
            return self.screen(screening, &pass, &probing, Some(&counts));
        }
        match self.bands(screening, &probing, &counts).filter(|_| counts.mean < 4 * SHARED_VISITS) {
            Some(bands) => return self.by_bands(screening, &pass, (&probing, &counts), &bands),
            None if count == 1 => return self.screen(screening, &pass, &probing, Some(&counts)),
            None => {}
        }
        drop((probing, packed, drifted));
        batches(count, count.div_ceil(2)).try_for_each(|half| {
            self.search_batch(queries.slice_rows(half.clone())?, output.skip(half.start))
        })
    }

    /// Whether the budget holds these tiles of entries, and what so many visits take besides.
    pub(super) fn has_room(
        &self,
        screening: Screening<'_>,
        grain: Grain,
        entry_tiles: usize,
        visits: usize,
    ) -> bool {
        let entries = entry_tiles * Entries::tile_bytes(grain.group);
        match screening {
            Screening::Bytes(_) => {
                entries + visits * bytes::visit_bytes(self.extent.model.dim()) <= self.scratch.bytes / 8 * 5
            }
            Screening::Halves(..) => entries <= self.scratch.bytes / 8 * 5,
        }
    }

    /// Without `counts`, it makes room for the worst case or waits for them.
    pub(super) fn screen(
        &self,
        screening: Screening<'_>,
        pass: &Pass<'_, Probed<F>>,
        probing: &Probing<'_>,
        counts: Option<&Counts>,
    ) -> Result<()> {
        match (screening, counts) {
            (Screening::Bytes(grid), _) => self.by_bytes(pass, (probing, counts), grid),
            (Screening::Halves(frame, queries), Some(counts)) => {
                self.by_halves(pass, (probing, counts), frame, queries)
            }
            (_, None) => self.screen(screening, pass, probing, Some(&probing.count()?)),
        }
    }
}
