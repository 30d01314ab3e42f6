//! The original vectors, which a compressed index may keep to rank its candidates.
//!
//! They are an index of their own, flat or of 8-bit codes, whose rows have the same places and ids as their codes.

mod bound;
mod check;
mod search;

use std::fmt;
use std::str::FromStr;

use warpnear_core::internal::Buffer;
use warpnear_quant::Codec;
use warpnear_quant::internal::{Batch, Centroids, Coder};
use warpnear_search::internal::Picked;
use warpnear_tensor::internal::Staging;
use warpnear_tensor::{Device, ElementType, Error, Matrix, Metric, Result, Vectors};

pub(crate) use self::check::{RecentRows, Witnesses};
use crate::ids::NewIds;
use crate::lists::{Copies, Payload};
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

/// The one codec of a byte a value that has no range for later rows to leave. Originals go without its rotation.
pub(crate) const BYTES: Codec = Codec::rq(8);

/// Checks that originals in this place can be kept in this codec.
pub(crate) fn check_codec(place: Option<Originals>, codec: Codec, metric: Metric) -> Result<()> {
    let problem = match (place, codec) {
        (_, Codec::Flat) | (Some(_), Codec::F16 | Codec::Bf16) => return Ok(()),
        (None, _) => "the index keeps none; set `originals` too",
        (Some(_), BYTES) if !metric.has_product_bound() => "it cannot measure this metric; use f16 or bf16",
        (Some(Originals::Host), BYTES) => return Ok(()),
        (Some(_), BYTES) => "only the host ranks those; keep them there, or use f16 or bf16",
        (Some(_), _) => "they can be flat, f16, bf16 or rq8; use one of those",
    };
    Err(Error::InvalidInput(format!("the originals cannot be kept as {codec}: {problem}")))
}

pub(crate) struct Kept {
    pub place: Originals,
    pub codec: Codec,
    pub rows: Box<Index>,
    /// Rounds rows to halves, on the index's device.
    narrower: Option<Coder>,
}

impl Kept {
    /// Empty lists beside those of `model`. Flat ones are of this `element`.
    fn new(model: &Model, place: Originals, codec: Codec, element: ElementType) -> Result<Self> {
        check_codec(Some(place), codec, model.metric())?;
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
        let coder = |device, codec| Coder::untrained(device, codec, model.input_dim(), 0);
        let (encoding, narrower) = match codec {
            Codec::Flat => (Encoding::Flat(element), None),
            BYTES => {
                (Encoding::Coded { coder: coder(&device, Codec::unrotated_rq(8))?, residual: true }, None)
            }
            halves => {
                coder(&model.device, halves).map(|coder| (Encoding::Flat(coder.element()), Some(coder)))?
            }
        };
        let own = Model { device, transforms: Vec::new(), rotator: None, centroids, encoding, id_storage };
        Ok(Self { place, codec, rows: Box::new(Index::new(own)?), narrower })
    }

    /// What the stored bytes can be read as.
    pub fn element(&self) -> ElementType {
        self.rows.model.code_element()
    }

    /// Appends rows whose codes have just gone to these lists. They are `given` on any device and `staged` on the
    /// index's, and errors count them from `first_row`.
    pub fn store_new(
        &mut self,
        [given, staged]: [Vectors<'_>; 2],
        first_row: usize,
        lists: &Buffer<u32>,
        ids: NewIds<'_>,
    ) -> Result<()> {
        let Some(coder) = self.narrower.as_ref().filter(|_| staged.element_type() != self.element()) else {
            let rows = if given.device() == self.rows.device() { given } else { staged };
            return self.append(rows, false, lists, ids);
        };
        coder.check(Batch::new(staged), first_row)?;
        let halves = coder.encode(Batch::new(staged))?;
        let halves = Vectors::from_bytes(halves.view().slice_columns(0..coder.code_bytes())?, self.element());
        self.append(halves, false, lists, ids)
    }

    /// The same for originals as they are stored. All may be on any device.
    pub fn store(&mut self, stored: Vectors<'_>, lists: &Buffer<u32>, ids: NewIds<'_>) -> Result<()> {
        self.append(stored, self.codec == BYTES, lists, ids)
    }

    fn append(
        &mut self,
        rows: Vectors<'_>,
        are_codes: bool,
        lists: &Buffer<u32>,
        ids: NewIds<'_>,
    ) -> Result<()> {
        let (device, mut staging) = (self.rows.device().clone(), Staging::default());
        let moved =
            (lists.device() != &device).then(|| Buffer::from_vec(&device, lists.to_vec()?)).transpose()?;
        let rows = rows.on(&device, &mut staging)?;
        let rows = if are_codes { Payload::Codes(rows.bytes()) } else { Payload::Rows(rows) };
        self.rows.len += lists.len() - self.rows.store(rows, moved.as_ref().unwrap_or(lists), ids)?.skipped;
        self.rows.cache = Default::default();
        Ok(())
    }

    /// The rows that the `stored` originals of these places stand for, unless they are flat and so are those rows.
    pub fn decode(&self, places: &Buffer<i64>, stored: &Picked) -> Result<Option<Matrix<f32>>> {
        if self.codec != BYTES {
            return Ok(None);
        }
        let Index { model, lists, .. } = &*self.rows;
        lists.decode(model, &Buffer::from_vec(&model.device, places.to_vec()?)?, stored)
    }

    /// The originals at these places, on their device.
    pub fn copies(&self, places: &[i64]) -> Result<Copies> {
        self.rows.copies(&Buffer::from_slice(self.rows.device(), places)?)
    }
}

impl Index {
    /// Where the index keeps its original vectors, if it does. The lists of a flat one need none.
    pub fn originals(&self) -> Option<Originals> {
        self.originals.as_ref().map(|kept| kept.place)
    }

    /// How it keeps them.
    pub fn originals_codec(&self) -> Option<Codec> {
        self.originals.as_ref().map(|kept| kept.codec)
    }

    /// Has an empty index keep the originals of its rows, unless its lists hold those.
    #[doc(hidden)]
    pub fn keep_originals(&mut self, place: Originals, element: ElementType) -> Result<()> {
        self.keep_originals_as(place, Codec::Flat, element)
    }

    pub(crate) fn keep_originals_as(
        &mut self,
        place: Originals,
        codec: Codec,
        element: ElementType,
    ) -> Result<()> {
        assert!(self.len == 0, "the rows so far would have no originals");
        if warpnear_index::Index::is_lossy(self) {
            self.originals = Some(Kept::new(&self.model, place, codec, element)?);
        }
        Ok(())
    }

    /// The flat index that has the rows as they were given, or as halves: this one or its originals, if either.
    pub(crate) fn true_rows(&self) -> Option<&Self> {
        let own = (!warpnear_index::Index::is_lossy(self)).then_some(self);
        own.or(self.originals.as_ref().filter(|kept| kept.codec != BYTES).map(|kept| &*kept.rows))
    }
}
