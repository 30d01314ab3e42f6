//! What training decides, and both back ends' lists work from.

use warpnear_quant::internal::Centroids;
use warpnear_tensor::internal::cpu::widen;
use warpnear_tensor::{Device, ElementType, Metric};

use crate::IdStorage;

/// How a row is stored.
pub(crate) enum Encoding {
    /// As it is, in this type, also under `cosine`. If the type is `f32`, rows of any type are widened to it.
    Flat(ElementType),
}

pub(crate) struct Model {
    /// The index's device, with its scratch budget.
    pub device: Device,
    pub centroids: Centroids,
    pub encoding: Encoding,
    pub id_storage: IdStorage,
}

impl Model {
    pub fn dim(&self) -> usize {
        self.centroids.matrix().columns()
    }

    pub fn lists(&self) -> usize {
        self.centroids.matrix().rows()
    }

    pub fn metric(&self) -> Metric {
        self.centroids.metric()
    }

    /// The size of a stored row, without padding.
    pub fn code_bytes(&self) -> usize {
        match &self.encoding {
            Encoding::Flat(element) => self.dim() * element.size(),
        }
    }

    /// The type that a code's bytes can be read as.
    pub fn code_element(&self) -> ElementType {
        match &self.encoding {
            Encoding::Flat(element) => *element,
        }
    }

    /// Decodes aligned codes without padding, from the list that has this centroid, on the host.
    pub fn decode(&self, codes: &[u8], _centroid: &[f32], out: &mut [f32]) {
        match &self.encoding {
            Encoding::Flat(element) => widen(*element, codes, out),
        }
    }
}
