//! Lists on a card: chains of pages in an arena. Nothing moves when a list grows.

mod append;
mod arena;
mod bands;
mod bytes;
mod change;
mod doubt;
mod drift;
mod extent;
mod halves;
mod plan;
mod rank;
mod read;
mod search;
mod visits;

use std::ops::Range;

use warpnear_core::internal::Buffer;
use warpnear_index::internal::Group;
use warpnear_kernels::ivf::change::Move;
use warpnear_kernels::ivf::pages::{Layout, Pages};
use warpnear_kernels::ivf::{coded, flat, rabitq};
use warpnear_kernels::search::rows::Plain;
use warpnear_kernels::search::screen::TILE_ROWS;
use warpnear_kernels::simt::Global;
use warpnear_quant::internal::{Coder, Decoding};
use warpnear_search::internal::gpu::{Frame, PackedRows};
use warpnear_search::internal::{Goal, Picked, Scratch};
use warpnear_search::{Filter, NeighborsMut};
use warpnear_tensor::{Matrix, MatrixView, Result, Vectors};

use self::arena::Arena;
use self::extent::Extent;
use self::search::ListScan;
use super::{Candidates, Naming, Payload, Shift, Shortfall};
use crate::ids::NewIds;
use crate::marks::Marks;
use crate::model::{Encoding, Model};
use crate::scope::Scope;

/// A page has a tile of rows, or fewer where those would take more than this.
const PAGE_BYTES: usize = 128 << 10;

/// The lengths and page table that kernels see. An append makes a new one.
struct Directory {
    /// Where each list starts in `table`, where the last ends, each list's length, and what clamping cost the append.
    counts: Buffer<u32>,
    table: Buffer<u64>,
}

impl Directory {
    fn lists(&self) -> usize {
        self.counts.len() / 2 - 1
    }

    fn pages(&self, layout: Layout) -> Pages {
        let first_pages = self.counts.global();
        Pages {
            layout,
            first_pages,
            lengths: first_pages.offset(self.lists() as u64 + 1),
            table: self.table.global(),
        }
    }
}

/// The host's copy of the lengths, and the sums over them that plans need.
#[derive(Default)]
struct Census {
    lengths: Vec<u32>,
    rows: usize,
    /// The pages that hold rows.
    pages: usize,
    tiles: usize,
    most_tiles: usize,
    /// The length of the list that the average row is in.
    typical_length: usize,
}

impl Census {
    fn new(lengths: Vec<u32>, layout: Layout) -> Self {
        let (mut census, mut squares) = (Self::default(), 0);
        for &length in &lengths {
            let tiles = length.div_ceil(TILE_ROWS) as usize;
            census.rows += length as usize;
            census.pages += layout.pages_for(length) as usize;
            census.tiles += tiles;
            census.most_tiles = census.most_tiles.max(tiles);
            squares += u64::from(length).pow(2);
        }
        Self { typical_length: squares as usize / census.rows.max(1), lengths, ..census }
    }
}

struct CardLists {
    layout: Layout,
    arena: Arena,
    directory: Directory,
    census: Census,
    /// What batches of queries and the rows that they visit are packed with, unless the rows have drifted.
    frame: Frame,
    centroids: PackedRows,
}

pub(super) fn page_rows(row_bytes: usize) -> usize {
    1 << (PAGE_BYTES / row_bytes).clamp(1, TILE_ROWS as usize).ilog2()
}

pub(super) fn new(model: &Model) -> Result<Box<dyn super::Lists>> {
    let row_bytes = model.coder().map_or(model.code_bytes(), Coder::padded_bytes);
    let id_bytes = model.id_storage.list_bytes();
    let row_shift = page_rows(row_bytes + id_bytes).ilog2();
    let ids_offset = (row_bytes << row_shift).next_multiple_of(16);
    let layout = Layout {
        row_shift,
        row_bytes: row_bytes as u32,
        ids_offset: ids_offset as u32,
        id_bytes: id_bytes as u32,
    };
    let (device, centroids) = (&model.device, model.centroids.matrix().into());
    let frame = Frame::new(device, centroids, model.metric())?;
    Ok(Box::new(CardLists {
        layout,
        arena: Arena::new(device, (ids_offset + (id_bytes << row_shift)).next_multiple_of(128))?,
        directory: Directory {
            counts: Buffer::filled(device, 2 * model.lists() + 2, 0)?,
            table: Buffer::unwritten(device, 0)?,
        },
        census: Census::new(vec![0; model.lists()], layout),
        centroids: frame.pack_rows(centroids)?,
        frame,
    }))
}

/// The centroids if rows are stored as residuals, else null.
fn origins(model: &Model) -> Global<f32> {
    if model.is_residual() { model.centroids.matrix().view().global() } else { Global::NULL }
}

impl CardLists {
    fn pages(&self) -> Pages {
        self.directory.pages(self.layout)
    }

    /// Pages that seem to have no ids give places.
    fn pages_for(&self, naming: Naming) -> Pages {
        let id_bytes = if naming == Naming::Ids { self.layout.id_bytes } else { 0 };
        self.directory.pages(Layout { id_bytes, ..self.layout })
    }
}

impl super::Lists for CardLists {
    fn lengths(&self) -> &[u32] {
        &self.census.lengths
    }

    fn reserve(&mut self, rows: usize) -> Result<()> {
        append::reserve(self, rows)
    }

    fn append(
        &mut self,
        model: &Model,
        payload: Payload<'_>,
        lists: &Buffer<u32>,
        ids: NewIds<'_>,
    ) -> Result<Shortfall> {
        append::append(self, model, payload, lists, ids)
    }

    fn mark(&self, model: &Model, filter: &Filter) -> Result<Marks> {
        change::mark(self, &model.device, filter)
    }

    fn prepare_shift<'a>(&'a mut self, model: &'a Model, moves: &'a [Move]) -> Result<Shift<'a>> {
        Ok(Box::new(change::prepare_shift(&model.device, [self.pages(); 2], moves)?))
    }

    fn truncate(&mut self, lengths: &[u32]) {
        if lengths != self.census.lengths {
            // A copy into memory that exists fails only once the card is lost, and then so does every later call.
            let _ = self.directory.counts.write(lengths.len() + 1, lengths);
            self.census = Census::new(lengths.to_vec(), self.layout);
        }
        // Without the memory for this, the index is right but larger, and the next removal tries again.
        let _ = change::tidy(self);
    }

    fn run(&self, model: &Model, rows: Range<usize>, step: usize) -> Result<(Buffer<i64>, Buffer<u32>)> {
        read::run(self, model, rows, step)
    }

    fn places_of(&self, model: &Model, groups: &[Group<'_>]) -> Result<Buffer<i64>> {
        read::places_of(model, groups)
    }

    fn codes(&self, model: &Model, places: &Buffer<i64>) -> Result<Picked> {
        read::codes(self, model, places)
    }

    fn ids(&self, model: &Model, places: &Buffer<i64>) -> Result<Buffer<i64>> {
        read::ids(self, model, places)
    }

    fn add_origins(&self, model: &Model, places: &Buffer<i64>, rows: &mut Matrix<f32>) -> Result<()> {
        read::add_origins(model, places, rows)
    }

    fn most_queries(&self, model: &Model, scope: &Scope, scratch: Scratch<'_>, sizes: [usize; 2]) -> usize {
        Extent { lists: self, model, scope }.most_queries(scratch, sizes)
    }

    fn search(
        &self,
        model: &Model,
        scope: &Scope,
        scratch: Scratch<'_>,
        queries: Vectors<'_>,
        goal: Goal<'_>,
    ) -> Result<()> {
        let (extent, origins) = (Extent { lists: self, model, scope }, origins(model));
        match &model.encoding {
            Encoding::Flat(element) => {
                let format =
                    Plain::new(model.dim() as u32, element.for_kernels(), self.layout.row_bytes.into());
                let (kernels, fused) = (&flat::SEARCHERS, &flat::hopper::FUSED);
                ListScan { extent, scratch, kernels, fused, format, origins }.search(queries, goal)
            }
            Encoding::Coded { coder, .. } => match coder.decoding() {
                Decoding::Tables(format) => {
                    let (kernels, fused) = (&coded::SEARCHERS, &coded::hopper::FUSED);
                    ListScan { extent, scratch, kernels, fused, format, origins }.search(queries, goal)
                }
                Decoding::Planes(format) => {
                    let (kernels, fused) = (&rabitq::SEARCHERS, &rabitq::hopper::FUSED);
                    ListScan { extent, scratch, kernels, fused, format, origins }.search(queries, goal)
                }
            },
        }
    }

    fn rank(
        &self,
        model: &Model,
        queries: Vectors<'_>,
        places: MatrixView<'_, i64>,
        naming: Naming,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        rank::rank(self, model, queries, places, naming, out)
    }

    fn doubts(&self, model: &Model, candidates: Candidates<'_>, ranked: NeighborsMut<'_>) -> Result<Vec<u8>> {
        doubt::doubts(self, model, candidates, ranked)
    }

    fn bytes(&self) -> usize {
        self.arena.bytes() + self.directory.counts.bytes() + self.directory.table.bytes()
    }
}
