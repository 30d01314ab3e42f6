//! The original vectors, which a compressed index may keep to rank its candidates.
//!
//! They are a flat index of their own, whose rows have the same places and ids as their codes.

mod bound;
mod check;
mod search;

use std::fmt;
use std::str::FromStr;

use warpnear_core::internal::Buffer;
use warpnear_quant::internal::Centroids;
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Device, ElementType, Error, Matrix, Result, Vectors};

pub(crate) use self::check::{RecentRows, Witnesses};
use crate::ids::NewIds;
use crate::lists::Payload;
use crate::model::{Encoding, Model};
use crate::{IdStorage, Index};

/// Where an index keeps its original vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Originals {
    /// In host memory, where the CPU ranks the candidates.
    Host,
    /// On the index's device.
    Device,
}

impl fmt::Display for Originals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(if *self == Self::Host { "host" } else { "device" })
    }
}

impl FromStr for Originals {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [Self::Host, Self::Device].into_iter().find(|place| place.to_string() == name);
        known.ok_or_else(|| {
            Error::InvalidInput(format!("unknown place for originals `{name}`; use host or device"))
        })
    }
}

warpnear_core::serde_as_name!(Originals);

pub(crate) struct Kept {
    pub place: Originals,
    pub rows: Box<Index>,
}

impl Kept {
    /// Empty lists beside those of `model`.
    fn new(model: &Model, place: Originals, element: ElementType) -> Result<Self> {
        let device = match place {
            Originals::Host if !model.device.is_cpu() => {
                Device::cpu().with_scratch_budget(model.device.scratch_budget())
            }
            _ => model.device.clone(),
        };
        let centroids = match &model.rotator {
            // Those cannot be undone, so a search of these lists reads them all.
            _ if !model.transforms.is_empty() => Matrix::zeros(&device, [model.lists(), model.input_dim()])?,
            Some(rotator) => rotator.invert(model.centroids.matrix())?.to_device(&device)?,
            None => model.centroids.matrix().to_device(&device)?,
        };
        let mut centroids = Centroids::new(centroids, model.metric())?;
        centroids.set_probe_metric(model.centroids.probe_metric());
        let id_storage =
            if model.id_storage == IdStorage::Host { IdStorage::Device64 } else { model.id_storage };
        let encoding = Encoding::Flat(element);
        let flat = Model { device, transforms: Vec::new(), rotator: None, centroids, encoding, id_storage };
        Ok(Self { place, rows: Box::new(Index::new(flat)?) })
    }

    pub fn element(&self) -> ElementType {
        self.rows.model.code_element()
    }

    /// Appends rows whose codes have just gone to these lists. All may be on any device.
    pub fn store(&mut self, rows: Vectors<'_>, lists: &Buffer<u32>, ids: NewIds<'_>) -> Result<()> {
        let (device, mut staging) = (self.rows.device().clone(), Staging::default());
        let moved =
            (lists.device() != &device).then(|| Buffer::from_vec(&device, lists.to_vec()?)).transpose()?;
        let rows = Payload::Rows(rows.on(&device, &mut staging)?);
        self.rows.len += lists.len() - self.rows.store(rows, moved.as_ref().unwrap_or(lists), ids)?.skipped;
        self.rows.cache = Default::default();
        Ok(())
    }
}

impl Index {
    /// Where the index keeps its original vectors, if it does. The lists of a flat one need none.
    pub fn originals(&self) -> Option<Originals> {
        self.originals.as_ref().map(|kept| kept.place)
    }

    /// Has an empty index keep the originals of its rows, unless its lists hold those.
    #[doc(hidden)]
    pub fn keep_originals(&mut self, place: Originals, element: ElementType) -> Result<()> {
        assert!(self.len == 0, "the rows so far would have no originals");
        if warpnear_index::Index::is_lossy(self) {
            self.originals = Some(Kept::new(&self.model, place, element)?);
        }
        Ok(())
    }

    /// The flat index that has the rows as they were given: this one or its originals, if either.
    pub(crate) fn true_rows(&self) -> Option<&Self> {
        let own = (!warpnear_index::Index::is_lossy(self)).then_some(self);
        own.or(self.originals.as_ref().map(|kept| &*kept.rows))
    }
}
