//! Rows that are kept as they were given, in the order of their adding, with their ids.

mod change;
mod file;
mod fit;
mod selection;

use std::collections::HashMap;

use warpnear_core::internal::{Buffer, Mapping, reserved, try_collect, try_reserve};
use warpnear_kernels::search::wanted::REMOVED;
use warpnear_search::internal::cpu::simd;
use warpnear_search::internal::{Goal, Journal, PackedCopy, Picked, Scan, Scratch, Table, rename};
use warpnear_tensor::{ElementType, MatrixView};

pub use self::change::Change;
pub use self::file::write_matrix;
pub use self::fit::RowShape;
pub use self::selection::Wanted;
use crate::change::no_such_id;
use crate::files::unless_changed;
use crate::id_map::IdMap;
use crate::numbering::Numbering;
use crate::originals::Comparison;
use crate::{Device, Filter, Matrix, Metric, Result, Vectors};

/// How many rows from all over are compared with originals, and how many of the last, which may have replaced others.
const SPREAD_ROWS: usize = 64;
const RECENT_ROWS: usize = 32;

/// A removed row is hidden, and keeps its number until the store is compacted. Work on a card may still be queued when a
/// method returns.
pub struct RowStore {
    /// Words, so that rows are aligned for every element type.
    words: Table<u32>,
    /// The rows in a mapped file, without padding. Until one is added, there are then no words.
    filed: Option<Buffer<u8>>,
    /// Whether a card keeps the words in the host's memory. A store on the CPU remembers it for its copies.
    stays_on_host: bool,
    /// `REMOVED` for a hidden row.
    ids: Table<i64>,
    dim: usize,
    element: ElementType,
    /// New rows are written behind this many, and count once their change is applied.
    count: usize,
    hidden: usize,
    /// How many were hidden when a compaction last failed for want of memory.
    hidden_when_short: usize,
    numbering: Numbering,
    id_map: IdMap,
    journal: Journal,
    /// Allows every id. It keeps what searches without a filter prepare.
    no_filter: Filter,
}

#[allow(missing_docs)] // as in the trait
impl RowStore {
    pub fn new(device: &Device, dim: usize, element: ElementType) -> Result<Self> {
        Ok(Self {
            words: Table::unwritten(device, 0, (dim * element.size()).div_ceil(4))?,
            filed: None,
            stays_on_host: false,
            ids: Table::unwritten(device, 0, 1)?,
            dim,
            element,
            count: 0,
            hidden: 0,
            hidden_when_short: 0,
            numbering: Numbering::default(),
            id_map: IdMap::default(),
            journal: Journal::default(),
            no_filter: Filter::all(),
        })
    }

    /// Says where an empty store is to keep its rows.
    #[must_use]
    pub fn staying_on_host(self, stays_on_host: bool) -> Self {
        assert_eq!(self.words.capacity(), 0);
        Self { stays_on_host, ..self }
    }

    pub fn stays_on_host(&self) -> bool {
        self.stays_on_host
    }

    pub fn device(&self) -> &Device {
        self.words.device()
    }

    pub fn dim(&self) -> usize {
        self.dim
    }

    pub fn element(&self) -> ElementType {
        self.element
    }

    /// The rows that are not hidden.
    pub fn visible(&self) -> usize {
        self.count - self.hidden
    }

    pub fn hidden(&self) -> usize {
        self.hidden
    }

    pub fn numbering(&self) -> Numbering {
        self.numbering
    }

    pub fn bytes(&self) -> usize {
        self.words.buffer.device_bytes() + self.ids.buffer.device_bytes()
    }

    /// The file that it reads, if it is mapped.
    pub fn mapping(&self) -> Option<&Mapping> {
        self.filed.as_ref().and_then(Buffer::mapping).or(self.ids.buffer.mapping())
    }

    /// The hidden ones too.
    pub fn rows(&self) -> Vectors<'_> {
        self.rows_and(0)
    }

    /// The same, and `more` that were written behind them.
    fn rows_and(&self, more: usize) -> Vectors<'_> {
        let (rows, row_bytes) = (self.count + more, self.dim * self.element.size());
        let bytes = match &self.filed {
            Some(filed) => MatrixView::of_buffer(filed, [rows, row_bytes]),
            None => self.words.view(rows).bytes().slice_columns(0..row_bytes).expect("the words hold a row"),
        };
        Vectors::from_bytes(bytes, self.element)
    }

    /// A column with the id of each of [`rows`](Self::rows).
    pub fn row_ids(&self) -> MatrixView<'_, i64> {
        self.ids.view(self.count)
    }

    pub fn ids(&self) -> Result<Vec<i64>> {
        let mut ids = unless_changed(self.mapping(), || self.row_ids().to_vec())?;
        ids.retain(|&id| id != REMOVED);
        Ok(ids)
    }

    pub fn contains(&self, id: i64) -> Result<bool> {
        self.id_map.contains(id, || unless_changed(self.mapping(), || self.entries()))
    }

    fn entries(&self) -> Result<Vec<(i64, i64)>> {
        try_collect(self.row_ids().to_vec()?.into_iter().zip(0..).filter(|&(id, _)| id != REMOVED))
    }

    /// The rows that have one of these ids, ascending.
    fn rows_with(&self, ids: &[i64]) -> Result<Vec<u32>> {
        let rows = match self.id_map.pays(self.device(), ids.len(), self.count) {
            true => self.id_map.places(ids, || self.entries())?,
            false => self.select(Some(&Filter::allow(ids)?))?.rows_below(self.count)?,
        };
        try_collect(rows.into_iter().map(|row| row as u32))
    }

    /// The first row of each id.
    pub fn vectors_of(&self, ids: &[i64]) -> Result<Matrix<f32>> {
        let (rows, mut row_of, mut numbers) = (self.rows_with(ids)?, HashMap::new(), Vec::new());
        reserved::<(i64, u32)>(row_of.try_reserve(rows.len()), rows.len())?;
        row_of.extend(self.ids.read(&rows)?.into_iter().zip(rows).rev());
        try_reserve(&mut numbers, ids.len())?;
        for id in ids {
            numbers.push(*row_of.get(id).ok_or_else(|| no_such_id(*id))?);
        }
        Matrix::from_vec(
            self.device(),
            Picked::new(self.rows(), &numbers)?.to_floats()?,
            [ids.len(), self.dim],
        )
    }

    /// Compares each query with every visible row that the filter allows. `packed` is kept for searches without one.
    pub fn scan(
        &self,
        scratch: Scratch<'_>,
        what: (Metric, Option<&Filter>, Option<&PackedCopy>),
        queries: Vectors<'_>,
        mut goal: Goal<'_>,
    ) -> Result<()> {
        self.scan_rows(scratch, what, queries, goal.reborrow())?;
        self.name(&mut goal.out)
    }

    /// The same, with row numbers for ids.
    pub fn scan_rows(
        &self,
        scratch: Scratch<'_>,
        (metric, filter, packed): (Metric, Option<&Filter>, Option<&PackedCopy>),
        queries: Vectors<'_>,
        goal: Goal<'_>,
    ) -> Result<()> {
        let rows = (filter.is_some() || self.hidden > 0).then(|| self.selected(filter)).transpose()?;
        let scan = Scan {
            base: self.rows(),
            metric,
            filter: rows.as_deref(),
            packed: packed.filter(|_| filter.is_none() && self.filed.is_none()),
        };
        scan.run(scratch, queries, goal)
    }

    /// Those of these rows that are not hidden.
    pub fn visible_among(&self, rows: &[u32]) -> Result<Vec<i64>> {
        let each = rows.iter().zip(self.ids.read(rows)?);
        try_collect(each.filter(|&(_, id)| id != REMOVED).map(|(&row, _)| row.into()))
    }

    /// Replaces row numbers with ids.
    pub fn name(&self, found: &mut crate::NeighborsMut<'_>) -> Result<()> {
        rename(found, &self.ids.buffer)
    }

    pub fn check_originals(&self, metric: Metric, originals: Vectors<'_>) -> Result<()> {
        let spread = (0..self.count).step_by(self.count.div_ceil(SPREAD_ROWS).max(1));
        let rows =
            Vec::from_iter((0..self.count).rev().take(RECENT_ROWS).chain(spread).map(|row| row as u32));
        let named =
            rows.iter().zip(self.ids.read(&rows)?).filter(|&(_, id)| (id as u64) < originals.rows() as u64);
        let (rows, ids): (Vec<i64>, Vec<i64>) = named.map(|(&row, id)| (i64::from(row), id)).unzip();
        let read = |vectors, numbers: &[i64]| {
            let mut values = Picked::new(vectors, numbers)?.to_floats()?;
            values
                .chunks_mut(self.dim)
                .filter(|_| metric.normalizes())
                .for_each(|row| _ = simd::normalize(row));
            Result::<_>::Ok(values)
        };
        let (stored, given) = (read(self.rows(), &rows)?, read(originals, &ids)?);
        let comparison = Comparison {
            ids: &ids,
            stored: &stored,
            given: &given,
            reencoded: &given,
            lengths: &Vec::from_iter(given.chunks(self.dim).map(|row| simd::squared_norm(row).sqrt())),
            elements: [originals.element_type(), self.element],
            slack: 0.0,
        };
        comparison.refuse(&comparison.misfits())
    }
}
