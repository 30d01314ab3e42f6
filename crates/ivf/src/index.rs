//! The index, and what it tells about itself.

use std::fmt;

use warpnear_quant::internal::{Coder, Rotator};
use warpnear_quant::{Codec, Quantizer};
use warpnear_tensor::internal::Revision;
pub(crate) use warpnear_tensor::internal::finished;
use warpnear_tensor::{Device, ElementType, Error, Matrix, Metric, Result};

use crate::IdStorage;
use crate::lists::{self, Lists};
use crate::model::{Encoding, Model};

/// An inverted-file index on one device.
///
/// Searches take `&self` and run side by side. A call that fails leaves the index as it was.
pub struct Index {
    pub(crate) model: Model,
    pub(crate) lists: Box<dyn Lists>,
    /// Each list's ids under [`IdStorage::Host`]; otherwise empty.
    pub(crate) host_ids: Vec<Vec<i64>>,
    pub(crate) len: usize,
    /// How many rows were ever offered.
    pub(crate) next_id: i64,
    pub(crate) revision: Revision,
}

impl Index {
    /// An empty index. Work on the device may still be queued.
    pub(crate) fn new(model: Model) -> Result<Self> {
        let host_ids = vec![Vec::new(); if model.id_storage == IdStorage::Host { model.lists() } else { 0 }];
        Ok(Self {
            lists: lists::new(&model)?,
            model,
            host_ids,
            len: 0,
            next_id: 0,
            revision: Revision::default(),
        })
    }

    /// Runs a change and waits for it. If it fails, whatever it has appended is taken back.
    pub(crate) fn all_or_nothing<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (device, lengths, next_id) = (self.device().clone(), self.lists.lengths().to_vec(), self.next_id);
        self.revision = Revision::default();
        finished(&device, change(self)).or_else(|error| {
            self.truncate(&lengths);
            self.next_id = next_id;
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

    /// A copy of the trained codec on the index's device, unless the index is flat.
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

    /// The id that [`add`](Self::add) gives next: the number of rows that were ever offered.
    pub fn next_id(&self) -> i64 {
        self.next_id
    }

    /// Restores [`next_id`](Self::next_id) in an index that is being loaded.
    #[doc(hidden)]
    pub fn set_next_id(&mut self, id: i64) -> Result<()> {
        // With room above it, so that no count of offered rows can overflow it.
        Error::check_range("the next id", id as usize, 0..=usize::MAX >> 2)?;
        self.next_id = id;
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
