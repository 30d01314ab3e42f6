//! The values that a Faiss file is made of.

use std::path::Path;

use bytemuck::Pod;
use warpnear_core::internal::Form;
use warpnear_ivf::internal::Transform;
use warpnear_search::internal::cpu::{floats, simd};
use warpnear_store::internal::Draft;
use warpnear_tensor::{Error, Metric, Result, Vectors};

use crate::numbers::{LAST_PLAIN_METRIC, METRICS};

/// What an index's header says.
#[derive(Clone, Copy)]
pub struct Shape {
    pub dim: usize,
    pub rows: usize,
    pub metric: Metric,
}

impl Shape {
    /// The number of the metric that ranks alike in Faiss, given unit vectors under `cosine`; and its flat tag.
    fn faiss_metric(self) -> Result<(i32, &'static [u8; 4])> {
        let alike = match self.metric.form() {
            Form::Squares => Metric::L2,
            Form::Product | Form::Angle => Metric::InnerProduct,
            Form::Gaps => Metric::L1,
            Form::Bits => return Err(refuse_bits(self.metric)),
        };
        let &(number, _, tag) =
            METRICS.iter().find(|(_, known, _)| *known == alike).expect("Faiss has the rest");
        Ok((number, tag))
    }
}

/// Faiss keeps bits in indexes and files of another family.
pub fn refuse_bits(metric: Metric) -> Error {
    Error::InvalidInput(format!(
        "an index under {metric} cannot be written as a Faiss file; save it in warpnear's own format, \
         or add its rows to one of Faiss's binary indexes"
    ))
}

pub struct Output(Draft);

impl Output {
    /// Replaces `path` by what `fill` writes.
    pub fn save(path: &Path, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut output = Self(Draft::new(path)?);
        fill(&mut output)?;
        output.0.publish()
    }

    pub fn values<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        self.0.write(bytemuck::cast_slice(values))
    }

    pub fn sizes(&mut self, sizes: &[usize]) -> Result<()> {
        sizes.iter().try_for_each(|&size| self.values(&[size as u64]))
    }

    pub fn flag(&mut self, flag: bool) -> Result<()> {
        self.values(&[u8::from(flag)])
    }

    pub fn array<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        self.sizes(&[values.len()])?;
        self.values(values)
    }

    pub fn header(&mut self, tag: &[u8; 4], shape: Shape) -> Result<()> {
        let (metric, _) = shape.faiss_metric()?;
        self.values(tag)?;
        self.values(&[shape.dim as i32])?;
        self.sizes(&[shape.rows, 1 << 20, 1 << 20])?;
        self.flag(true)?;
        self.values(&[metric])?;
        if metric > LAST_PLAIN_METRIC { self.values(&[0f32]) } else { Ok(()) }
    }

    /// Host rows as `f32`, and at unit length under `cosine`.
    pub fn vectors(&mut self, rows: Vectors<'_>, metric: Metric) -> Result<()> {
        let (mut buffer, mut values) = (Vec::new(), Vec::new());
        (0..rows.rows()).try_for_each(|row| {
            floats(rows, row..row + 1, &mut buffer).clone_into(&mut values);
            // A row that came from Faiss has that length, and keeps its bits.
            if metric.normalizes() && (simd::squared_norm(&values) - 1.0).abs() > 1e-6 {
                simd::normalize(&mut values);
            }
            self.values(&values)
        })
    }

    /// A flat index of host rows.
    pub fn flat(&mut self, rows: Vectors<'_>, metric: Metric) -> Result<()> {
        self.flat_header(Shape { dim: rows.dim(), rows: rows.rows(), metric })?;
        self.vectors(rows, metric)
    }

    /// All of a flat index but its rows.
    pub fn flat_header(&mut self, shape: Shape) -> Result<()> {
        self.header(shape.faiss_metric()?.1, shape)?;
        self.sizes(&[shape.rows * shape.dim])
    }

    /// Opens an `IndexPreTransform` around the index that is written next, if there are transforms.
    pub fn transforms(&mut self, shape: Shape, transforms: &[Transform]) -> Result<()> {
        if transforms.is_empty() {
            return Ok(());
        }
        self.header(b"IxPT", shape)?;
        self.values(&[transforms.len() as i32])?;
        let mut dim = shape.dim;
        transforms.iter().try_for_each(|transform| {
            let input = dim;
            if let Transform::Linear { matrix, bias } = transform {
                let has_bias = bias.iter().any(|&value| value != 0.0);
                self.values(b"LTra")?;
                self.flag(has_bias)?;
                self.array(matrix)?;
                self.array(if has_bias { bias } else { &[] })?;
                dim = bias.len();
            } else {
                self.values(b"VNrm")?;
                self.values(&[2f32])?;
            }
            self.values(&[input as i32, dim as i32])?;
            self.flag(true)
        })
    }

    /// What `fill` writes, in an `IndexIDMap2` unless the ids are its row numbers.
    pub fn with_ids(
        &mut self,
        shape: Shape,
        ids: &[i64],
        fill: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if ids.iter().copied().eq(0..ids.len() as i64) {
            return fill(self);
        }
        self.header(b"IxM2", shape)?;
        fill(self)?;
        self.array(ids)
    }
}
