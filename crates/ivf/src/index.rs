//! The index, and what it tells about itself.

use std::fmt;
use std::sync::OnceLock;

use warpnear_core::internal::try_collect;
use warpnear_index::internal::Numbering;
use warpnear_quant::internal::{Coder, Rotator};
use warpnear_quant::{Codec, Quantizer};
use warpnear_tensor::internal::Revision;
pub(crate) use warpnear_tensor::internal::finished;
use warpnear_tensor::{Device, ElementType, Matrix, Metric, Result};

use crate::IdStorage;
use crate::lists::{self, Lists};
use crate::model::{Encoding, Model};
use crate::originals::{RecentRows, Witnesses};
use crate::params::check_probes;
use crate::range::RangeFit;
use crate::scope::Occupancy;

/// An inverted-file index on one device.
///
/// Searches take `&self` and run side by side. A call that fails leaves the index as it was.
pub struct Index {
    pub(crate) model: Model,
    pub(crate) lists: Box<dyn Lists>,
    /// Each list's ids under [`IdStorage::Host`]; otherwise empty.
    pub(crate) host_ids: Vec<Vec<i64>>,
    pub(crate) len: usize,
    pub(crate) probes: Option<usize>,
    pub(crate) history: History,
    pub(crate) cache: Cache,
}

/// What the index remembers of the calls that changed it.
#[derive(Clone, Default)]
pub(crate) struct History {
    pub numbering: Numbering,
    pub range_fit: RangeFit,
    pub recent: RecentRows,
}

/// What searches have worked out from the rows, until those change.
#[derive(Default)]
pub(crate) struct Cache {
    pub revision: Revision,
    pub occupancy: OnceLock<Occupancy>,
    pub witnesses: OnceLock<Witnesses>,
}

/// The value in `cell`. Threads may each make it, so that none waits for one that rayon has given other work.
pub(crate) fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

/// Where a change that puts a new index in place of the old keeps the old, in case it fails later.
pub(crate) type Former = Option<Box<Index>>;

impl Index {
    /// An empty index. Work on the device may still be queued.
    pub(crate) fn new(model: Model) -> Result<Self> {
        let host_lists = if model.id_storage == IdStorage::Host { model.lists() } else { 0 };
        Ok(Self {
            lists: lists::new(&model)?,
            model,
            host_ids: try_collect((0..host_lists).map(|_| Vec::new()))?,
            len: 0,
            probes: None,
            history: History::default(),
            cache: Cache::default(),
        })
    }

    /// An index without rows that has this model, and all else of this one.
    pub(crate) fn emptied(&self, model: Model) -> Result<Self> {
        Ok(Self { probes: self.probes, history: self.history.clone(), ..Self::new(model)? })
    }

    /// Runs a change and waits for it. If it fails, whatever it has appended is taken back.
    pub(crate) fn all_or_nothing<T>(
        &mut self,
        change: impl FnOnce(&mut Self, &mut Former) -> Result<T>,
    ) -> Result<T> {
        let (device, lengths) = (self.device().clone(), try_collect(self.lists.lengths().iter().copied())?);
        let (history, mut former) = (self.history.clone(), None);
        self.cache = Cache::default();
        finished(&device, change(self, &mut former)).or_else(|error| {
            if let Some(former) = former {
                *self = *former;
            }
            self.truncate(&lengths);
            self.history = history;
            finished(&device, Err(error))
        })
    }

    /// Cuts the lists to these lengths.
    pub(crate) fn truncate(&mut self, lengths: &[u32]) {
        self.lists.truncate(lengths);
        self.host_ids.iter_mut().zip(lengths).for_each(|(ids, &length)| ids.truncate(length as usize));
        self.len = lengths.iter().map(|&length| length as usize).sum();
    }

    /// Where the index lives.
    pub fn device(&self) -> &Device {
        &self.model.device
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The length of each vector.
    pub fn dim(&self) -> usize {
        self.model.input_dim()
    }

    /// How nearness is measured.
    pub fn metric(&self) -> Metric {
        self.model.metric()
    }

    /// The number of lists.
    pub fn lists(&self) -> usize {
        self.model.lists()
    }

    /// The number of rows in each list.
    pub fn list_lengths(&self) -> Vec<usize> {
        self.lists.lengths().iter().map(|&length| length as usize).collect()
    }

    /// A row for each list. If the codec has a rotation, these are the centroids of rotated rows.
    pub fn centroids(&self) -> &Matrix<f32> {
        self.model.centroids.matrix()
    }

    /// How rows are stored.
    pub fn codec(&self) -> Codec {
        self.model.coder().map_or(Codec::Flat, Coder::codec)
    }

    /// Whether a code stands for a row's difference from its list's centroid.
    pub fn is_residual(&self) -> bool {
        self.model.is_residual()
    }

    /// A copy of the trained codec on the index's device, unless the index is flat. An [`add`](Self::add) may change
    /// the range of the index's own.
    pub fn quantizer(&self) -> Result<Option<Quantizer>> {
        let rotation = self.model.rotator.as_ref().map(Rotator::matrix);
        let copy = |coder: &Coder| {
            Quantizer::from_parameters(
                self.device(),
                coder.codec(),
                coder.dim(),
                coder.parameters(),
                rotation,
            )
        };
        self.model.coder().map(copy).transpose()
    }

    /// What the rows of a flat index are stored as.
    pub fn element_type(&self) -> Option<ElementType> {
        match self.model.encoding {
            Encoding::Flat(element) => Some(element),
            Encoding::Coded { .. } => None,
        }
    }

    /// The size of one row's code in bytes.
    pub fn code_bytes(&self) -> usize {
        self.model.code_bytes()
    }

    /// Where ids are kept.
    pub fn id_storage(&self) -> IdStorage {
        self.model.id_storage
    }

    /// The id that [`add`](Self::add) gives next: past all rows that were ever offered, and all ids ever held.
    pub fn next_id(&self) -> i64 {
        self.history.numbering.next()
    }

    /// Says that the rows so far are from a file that knows nothing of how they were numbered.
    #[doc(hidden)]
    pub fn forget_numbering(&mut self, offered: usize) -> Result<()> {
        self.history.numbering = Numbering::of_unknown_origin(offered)?.past(self.next_id() - 1);
        Ok(())
    }

    /// How many lists a search reads if its parameters do not say, unless that is left to the index.
    pub fn probes(&self) -> Option<usize> {
        self.probes
    }

    /// Sets the [`probes`](Self::probes). Files and copies of the index keep them.
    pub fn set_probes(&mut self, probes: Option<usize>) -> Result<()> {
        self.probes = probes.map(check_probes).transpose()?;
        Ok(())
    }

    /// The bytes that the lists and centroids take on the device, spare room included.
    pub fn memory_bytes(&self) -> usize {
        self.lists.bytes() + self.centroids().buffer().bytes()
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Index")
            .field("rows", &self.len)
            .field("dim", &self.dim())
            .field("lists", &self.lists())
            .field("metric", &self.metric())
            .field("codec", &self.codec())
            .field("device", self.device())
            .finish_non_exhaustive()
    }
}
