//! What training decides, and both back ends' lists work from.

use warpnear_core::internal::Buffer;
use warpnear_quant::internal::{Batch, Centroids, Coder, Planes, Rotator};
use warpnear_search::internal::cpu::{simd, widen};
use warpnear_tensor::{Device, ElementType, Matrix, MatrixView, Metric, Result, Vectors};

use crate::IdStorage;
use crate::transform::{self, Transform};

/// How a row is stored.
pub(crate) enum Encoding {
    /// As it is, in this type, also under `cosine`. If the type is `f32`, rows of any type are widened to it.
    Flat(ElementType),
    /// As the code of what [`Model::batch`] makes of it. The coder's codec is not `Flat`.
    Coded {
        coder: Coder,
        /// Whether the code is of the row less its list's centroid.
        residual: bool,
    },
}

pub(crate) struct Model {
    /// The index's device, with its scratch budget.
    pub device: Device,
    /// Rows and queries pass through these and then the rotator, so the lists never meet either.
    pub transforms: Vec<Transform>,
    pub rotator: Option<Rotator>,
    pub centroids: Centroids,
    pub encoding: Encoding,
    pub id_storage: IdStorage,
}

impl Model {
    pub fn dim(&self) -> usize {
        self.centroids.matrix().columns()
    }

    /// The length of the caller's vectors.
    pub fn input_dim(&self) -> usize {
        self.transforms.iter().rfold(self.dim(), |dim, transform| transform.input_dim(dim))
    }

    /// Whether [`rotate`](Self::rotate) makes a copy.
    pub fn changes_input(&self) -> bool {
        self.rotator.is_some() || !self.transforms.is_empty()
    }

    pub fn lists(&self) -> usize {
        self.centroids.matrix().rows()
    }

    pub fn metric(&self) -> Metric {
        self.centroids.metric()
    }

    pub fn coder(&self) -> Option<&Coder> {
        match &self.encoding {
            Encoding::Flat(_) => None,
            Encoding::Coded { coder, .. } => Some(coder),
        }
    }

    /// The layout of the codes, if their scores are estimates and not those of the decoded rows.
    pub fn planes(&self) -> Option<Planes> {
        self.coder().and_then(|coder| coder.codec().planes(self.dim()))
    }

    pub fn is_rotated_rabitq(&self) -> bool {
        self.planes().is_some() && self.rotator.is_some()
    }

    pub fn is_residual(&self) -> bool {
        matches!(self.encoding, Encoding::Coded { residual: true, .. })
    }

    /// The size of a stored row, without padding.
    pub fn code_bytes(&self) -> usize {
        match &self.encoding {
            Encoding::Flat(element) => self.dim() * element.size(),
            Encoding::Coded { coder, .. } => coder.code_bytes(),
        }
    }

    /// The type that a code's bytes can be read as, to tell whether it stands for a finite row.
    pub fn code_element(&self) -> ElementType {
        match &self.encoding {
            Encoding::Flat(element) => *element,
            Encoding::Coded { coder, .. } => coder.element(),
        }
    }

    /// What the coder encodes for rows on the device that go to these lists.
    pub fn batch<'a>(&'a self, rows: Vectors<'a>, lists: &'a Buffer<u32>) -> Batch<'a> {
        batch(&self.centroids, self.is_residual(), rows, lists)
    }

    /// `rows` in the space of the centroids: themselves, or a rotated copy on the device that `copy` keeps.
    pub fn rotate<'a>(&self, rows: Vectors<'a>, copy: &'a mut Option<Matrix<f32>>) -> Result<Vectors<'a>> {
        if self.changes_input() { Ok(copy.insert(self.changed(rows)?).view().into()) } else { Ok(rows) }
    }

    /// The same, for a model that [changes its input](Self::changes_input).
    pub fn changed(&self, rows: Vectors<'_>) -> Result<Matrix<f32>> {
        let transformed = || transform::apply(&self.transforms, &self.device, rows, self.dim());
        match &self.rotator {
            Some(rotator) if self.transforms.is_empty() => rotator.apply(rows),
            Some(rotator) => rotator.apply(&transformed()?),
            None => transformed(),
        }
    }

    /// The memory that [`rotate`](Self::rotate) takes for each row.
    pub fn rotated_row_bytes(&self) -> usize {
        if self.changes_input() { self.dim() * size_of::<f32>() } else { 0 }
    }

    /// The most memory that a stored row takes while it is copied out and decoded, with its id.
    pub fn copied_row_bytes(&self) -> usize {
        let decoding = self.coder().map_or(0, |coder| coder.padded_bytes() + self.dim() * size_of::<f32>());
        self.code_bytes() + decoding + size_of::<i64>()
    }

    /// Decodes aligned codes without padding, from the list that has this centroid, on the host.
    pub fn decode(&self, codes: &[u8], centroid: &[f32], out: &mut [f32]) {
        match &self.encoding {
            Encoding::Flat(element) => widen(*element, codes, out),
            Encoding::Coded { coder, .. } => coder.decode_host(codes, coder.code_bytes(), out),
        }
        if self.is_residual() {
            simd::vectorized(
                #[inline(always)]
                || {
                    for row in out.chunks_exact_mut(centroid.len()) {
                        row.iter_mut().zip(centroid).for_each(|(value, offset)| *value += offset);
                    }
                },
            );
        }
    }

    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let mut centroids = Centroids::new(self.centroids.matrix().to_device(device)?, self.metric())?;
        centroids.set_probe_metric(self.centroids.probe_metric());
        Ok(Self {
            device: device.clone(),
            transforms: self.transforms.clone(),
            rotator: self.rotator.as_ref().map(|rotator| rotator.to_device(device)).transpose()?,
            centroids,
            encoding: match self.encoding {
                Encoding::Flat(element) => Encoding::Flat(element),
                Encoding::Coded { ref coder, residual } => {
                    Encoding::Coded { coder: coder.to_device(device)?, residual }
                }
            },
            id_storage: self.id_storage,
        })
    }
}

/// Rows at unit length under `cosine`, and less their lists' centroids if `residual`.
pub(crate) fn batch<'a>(
    centroids: &'a Centroids,
    residual: bool,
    rows: Vectors<'a>,
    lists: &'a Buffer<u32>,
) -> Batch<'a> {
    let batch = Batch::new(rows).under(centroids.metric());
    if residual {
        batch.minus(centroids.matrix().view(), MatrixView::of_buffer(lists, [rows.rows(), 1]))
    } else {
        batch
    }
}
