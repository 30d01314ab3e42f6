//! The choice of an index.

use std::fmt;

use warpnear_index::Index;
use warpnear_index::internal::{Fields, RowStore};
use warpnear_ivf::{Codec, Originals};
use warpnear_tensor::ElementType;

use crate::{CollectionParams, Device, Error, Result};

/// Up to this many rows, exact search is about as quick as a walk.
const FLAT_ROWS_ON_CPU: usize = 8_192;
const FLAT_ROWS_ON_CARD: usize = 100_000;

/// A graph's links, and a row's parent and id.
const LINK_BYTES: usize = 32 * 4 + 12;

/// The rows that a packed copy's last tile may leave empty.
const SPARE_ROWS: usize = 256;

/// The most rows and bytes in a page. Each list's last may be nearly empty.
const PAGE_ON_CPU: [usize; 2] = [256, 64 << 10];
const PAGE_ON_CARD: [usize; 2] = [128, 128 << 10];

/// What an index takes whatever its size.
const FIXED_BYTES: usize = 16 << 10;

/// A kind of index and its options. Each keeps the rows as they were given.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    Flat,
    Graph,
    /// A card holds only codes and links.
    GraphOfHostRows,
    /// Under a codec, the rows are in host memory.
    Lists(Codec),
}

/// The quickest first, and the most compact last.
const ON_CPU: [Layout; 3] = [Layout::Flat, Layout::Graph, Layout::Lists(Codec::Flat)];
const ON_CARD: [Layout; 7] = [
    Layout::Flat,
    Layout::Graph,
    Layout::GraphOfHostRows,
    Layout::Lists(Codec::rq(4)),
    Layout::Lists(Codec::Sq4),
    Layout::Lists(Codec::rq(2)),
    Layout::Lists(Codec::rq(1)),
];

/// What an index is wanted for.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'a> {
    pub device: &'a Device,
    pub params: &'a CollectionParams,
    pub dim: usize,
    pub element: ElementType,
    pub rows: usize,
}

impl Demand<'_> {
    /// The quickest layout within the memory limit.
    pub fn choose(self) -> Result<Layout> {
        let is_possible = |layout: &Layout| match layout {
            Layout::Lists(codec) => codec.check(self.dim, self.params.metric).is_ok(),
            _ => true,
        };
        let all =
            if self.device.is_cpu() { &ON_CPU[..] } else { &ON_CARD }.iter().copied().filter(is_possible);
        // A flat index of many rows is slow, but may be the only one that fits.
        let mut fitting = all.clone().filter(|&layout| self.fits(layout));
        fitting.clone().find(|&layout| self.is_quick(layout)).or_else(|| fitting.next()).ok_or_else(|| {
            Error::InvalidInput(format!(
                "{} rows need a memory limit of {} bytes on {}, and it is {}; remove rows, or make a collection with a \
                 higher one",
                self.rows,
                all.map(|layout| self.bytes(layout)).min().unwrap_or(0),
                self.device,
                self.params.memory_limit.unwrap_or(usize::MAX)
            ))
        })
    }

    /// Whether an index of this layout may stay.
    pub fn is_met_by(self, layout: Layout) -> bool {
        self.fits(layout) && self.is_quick(layout)
    }

    fn is_quick(self, layout: Layout) -> bool {
        let usual = if self.device.is_cpu() { FLAT_ROWS_ON_CPU } else { FLAT_ROWS_ON_CARD };
        layout != Layout::Flat
            || self.rows <= self.params.most_flat_rows.unwrap_or(usual)
            || self.params.recall == 1.0
    }

    fn fits(self, layout: Layout) -> bool {
        self.rows == 0 || self.params.memory_limit.is_none_or(|limit| self.bytes(layout) <= limit)
    }

    /// The most that it takes on the device: with room to grow, and with removed rows that are still there.
    fn bytes(self, layout: Layout) -> usize {
        let Self { rows, dim, element, device, params } = self;
        let (row, padded, roots) =
            ((dim * element.size()).next_multiple_of(4), dim.next_multiple_of(128), rows.isqrt() + 1);
        let (held, codes) = (rows + rows / 2, dim.next_multiple_of(32) * 3 / 2 + LINK_BYTES);
        let packed =
            if device.is_cpu() && !params.metric.reads_bits() { 4 * padded } else { 2 * padded } + 32;
        FIXED_BYTES
            + match layout {
                Layout::Flat => held * (row + 8) + (held + SPARE_ROWS) * packed,
                Layout::Graph => held * (row + codes) + 8 * roots * (row + padded),
                Layout::GraphOfHostRows => held * codes + 8 * roots * (row + padded),
                Layout::Lists(codec) => {
                    let code = if codec == Codec::Flat { row } else { codec.code_bytes(dim) }
                        .next_multiple_of(16)
                        + 8;
                    let [page_rows, page_bytes] = if device.is_cpu() { PAGE_ON_CPU } else { PAGE_ON_CARD };
                    let page_rows = (page_bytes / (code - 8)).clamp(1, page_rows);
                    (rows + rows / 4 + roots * page_rows) * code + roots * 8 * padded
                }
            }
    }
}

impl Layout {
    /// An empty store for the rows of an index on `device`.
    pub fn store(self, device: &Device, dim: usize, element: ElementType) -> Result<RowStore> {
        let host = Device::cpu().with_scratch_budget(device.scratch_budget());
        let holder = if matches!(self, Self::Lists(_)) && !device.is_cpu() { &host } else { device };
        Ok(RowStore::new(holder, dim, element)?.staying_on_host(self == Self::GraphOfHostRows))
    }

    /// An index of the rows in its [`store`](Self::store).
    pub fn build(
        self,
        device: &Device,
        store: RowStore,
        params: &CollectionParams,
    ) -> Result<Box<dyn Index>> {
        let &CollectionParams { metric, seed, .. } = params;
        Ok(match self {
            Self::Flat => Box::new(warpnear_flat::Index::of(metric, store)?),
            Self::Graph | Self::GraphOfHostRows => Box::new(warpnear_cagra::Index::of(
                store,
                // Link codes can double a graph's memory.
                &warpnear_cagra::IndexParams::new()
                    .metric(metric)
                    .seed(seed)
                    .link_codes(params.memory_limit.is_none()),
            )?),
            Self::Lists(codec) => {
                // With lists of our choosing, it never trains again by itself.
                let params =
                    warpnear_ivf::IndexParams::new().metric(metric).seed(seed).lists(store.visible().isqrt());
                let params = params.codec(codec).originals(Originals::Host).element_type(store.element());
                Box::new(warpnear_ivf::Index::build_with_ids(device, store.rows(), store.row_ids(), &params)?)
            }
        })
    }

    /// Reads the layout and the index of a file.
    pub fn read(device: &Device, fields: &Fields<'_>, name: &str) -> Result<(Self, Box<dyn Index>)> {
        let layout = fields.choice(name, ON_CPU.into_iter().chain(ON_CARD).map(|layout| (layout, layout)))?;
        let index: Box<dyn Index> = match layout {
            Self::Flat => Box::new(warpnear_flat::Index::from_fields(device, fields)?),
            Self::Graph | Self::GraphOfHostRows => {
                Box::new(warpnear_cagra::Index::from_fields(device, fields)?)
            }
            Self::Lists(_) => Box::new(warpnear_ivf::Index::from_fields(device, fields)?),
        };
        Ok((layout, index))
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flat => formatter.write_str("flat"),
            Self::Graph => formatter.write_str("cagra"),
            Self::GraphOfHostRows => formatter.write_str("cagra-host"),
            Self::Lists(codec) => write!(formatter, "ivf-{codec}"),
        }
    }
}
