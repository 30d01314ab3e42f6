//! An IVF index as Faiss's IVF-Flat, IVF-SQ, IVF-PQ or Flat.

use std::path::Path;

use warpnear_core::internal::warn;
use warpnear_ivf::internal::Transform;
use warpnear_ivf::{Codec, Index};
use warpnear_quant::Quantizer;
use warpnear_tensor::{Device, ElementType, Error, MatrixView, Metric, Result, Vectors};

use super::ExportParams;
use super::output::{Output, Shape};
use super::rewrite::rewrite;
use crate::numbers::SCALAR_CODECS;

/// Writes an index for Faiss's `read_index`, with the same codes and ids in the same lists.
///
/// A flat index with one list becomes an `IndexFlat`. Under `euclidean` Faiss reports squared distances, and
/// under `cosine` the inner products of unit vectors.
pub fn export_ivf(index: &Index, path: impl AsRef<Path>, params: &ExportParams) -> Result<()> {
    if let Some(layout) = &params.layout {
        return rewrite(index, path.as_ref(), layout);
    }
    check(index)?;
    if index.originals().is_some() {
        warn(
            "the Faiss file has the index's codes, but not its originals; there, wrap it in an IndexRefineFlat",
        );
    }
    let (quantizer, probes) = (index.quantizer()?, index.probes_for(params.probes)?);
    let stored = Shape { dim: index.centroids().columns(), rows: index.len(), metric: index.metric() };
    let outer = Shape { dim: index.dim(), ..stored };
    let mut transforms = index.transforms().to_vec();
    if stored.metric.normalizes() && transforms.last() != Some(&Transform::Normalize) {
        transforms.push(Transform::Normalize);
    }
    let rotation = quantizer.as_ref().and_then(Quantizer::rotation_matrix);
    transforms.extend(
        rotation.map(|matrix| Transform::Linear { matrix: matrix.into(), bias: vec![0.0; stored.dim] }),
    );

    Output::save(path.as_ref(), |out| {
        if let (1, Some(element)) = (index.lists(), index.element_type()) {
            let list = index.read_list(0)?;
            return out.with_ids(outer, &list.ids, |out| {
                out.transforms(outer, &transforms)?;
                as_vectors(&list.codes, stored.dim, element, |rows| out.flat(rows, stored.metric))
            });
        }
        out.transforms(outer, &transforms)?;
        write_model(out, index, stored, probes, quantizer.as_ref())?;
        write_lists(out, index, |_| {})
    })
}

fn check(index: &Index) -> Result<()> {
    let (codec, dim) = (index.codec(), index.centroids().columns());
    let problem = match codec {
        _ if codec != Codec::Flat && index.is_untrained() => {
            format!("{codec} that has had too few rows to train on; add more, or build with the flat codec")
        }
        Codec::Pq { codes, .. } if !dim.is_multiple_of(codes) => {
            format!("{codec} in {dim} dimensions; build with a number of codes that divides {dim}")
        }
        _ if codec != Codec::Flat && index.metric() == Metric::L1 => {
            format!("{codec} under the l1 metric; build with the flat codec")
        }
        Codec::Flat | Codec::Pq { .. } => return Ok(()),
        _ if SCALAR_CODECS.contains(&codec) => return Ok(()),
        Codec::Rq { .. } => {
            format!("{codec} without factors that warpnear does not keep; build with another codec")
        }
        _ => format!("{codec}; build with another codec"),
    };
    Err(Error::InvalidInput(format!("Faiss cannot express {problem}")))
}

fn write_model(
    out: &mut Output,
    index: &Index,
    shape: Shape,
    probes: usize,
    quantizer: Option<&Quantizer>,
) -> Result<()> {
    let (codec, parameters) = (index.codec(), quantizer.map_or(&[][..], Quantizer::parameters));
    let tag = match codec {
        Codec::Flat => b"IwFl",
        Codec::Pq { .. } => b"IwPQ",
        _ => b"IwSq",
    };
    out.header(tag, shape)?;
    out.sizes(&[index.lists(), probes])?;
    // Residuals count on the centroids as they are, so those are not scaled.
    let probe_metric = match index.probe_metric() {
        Metric::Cosine if index.is_residual() => Metric::InnerProduct,
        metric => metric,
    };
    out.flat((&index.centroids().to_device(&Device::cpu())?).into(), probe_metric)?;
    // No direct map.
    out.values(&[0u8])?;
    out.array::<i64>(&[])?;
    if let Codec::Pq { codes, bits, .. } = codec {
        out.flag(index.is_residual())?;
        out.sizes(&[index.code_bytes(), shape.dim, codes, bits as usize])?;
        out.array(parameters)?;
    } else if let Some(kind) = SCALAR_CODECS.iter().position(|&known| known == codec) {
        out.values(&[kind as u32, 0, 0])?;
        out.sizes(&[shape.dim, index.code_bytes()])?;
        out.array(parameters)?;
        out.sizes(&[index.code_bytes()])?;
        out.flag(index.is_residual())?;
    }
    Ok(())
}

/// Writes each list, with the ids that `rename` leaves it.
pub fn write_lists(out: &mut Output, index: &Index, mut rename: impl FnMut(&mut [i64])) -> Result<()> {
    out.values(b"ilar")?;
    out.sizes(&[index.lists(), index.codec().code_bytes(index.centroids().columns())])?;
    out.values(b"full")?;
    out.sizes(&[index.lists()])?;
    out.sizes(&index.list_lengths())?;
    (0..index.lists()).try_for_each(|list| {
        let mut list = index.read_list(list)?;
        write_codes(out, index, &list.codes)?;
        rename(&mut list.ids);
        out.values(&list.ids)
    })
}

pub fn write_codes(out: &mut Output, index: &Index, codes: &[u8]) -> Result<()> {
    let Some(element) = index.element_type() else { return out.values(codes) };
    as_vectors(codes, index.centroids().columns(), element, |rows| out.vectors(rows, index.metric()))
}

/// Lends `write` the rows of a flat list.
fn as_vectors(
    codes: &[u8],
    dim: usize,
    element: ElementType,
    write: impl FnOnce(Vectors<'_>) -> Result<()>,
) -> Result<()> {
    let shape = [codes.len() / (dim * element.size()), dim * element.size()];
    write(Vectors::from_any_bytes(MatrixView::from_slice(codes, shape)?, element, &mut Vec::new())?)
}
