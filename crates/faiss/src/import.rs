//! Makes an index of a parsed file.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use warpnear_core::internal::{try_collect, try_reserve};
use warpnear_index::internal::RowStore;
use warpnear_ivf::internal::Transform;
use warpnear_ivf::{Codec, Index, IndexParams, Originals, SearchParams};
use warpnear_quant::Quantizer;
use warpnear_quant::internal::NO_CLUSTER;
use warpnear_search::internal::Picked;
use warpnear_search::internal::cpu::{centre_of, simd};
use warpnear_store::internal::{read_file, values_of};
use warpnear_tensor::internal::finished;
use warpnear_tensor::{Device, ElementType, Error, Matrix, MatrixView, Metric, Result};

use crate::layout::Layout;
use crate::rabitq::Converter;
use crate::read::{Graph, Parsed, Refinement, Rows, is_faiss, parse};
use crate::write::{ExportParams, parameters_of};

/// Rows are appended in pieces of about this many bytes.
const PIECE_BYTES: usize = 64 << 20;

/// What a Faiss file held.
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported<I = Index> {
    /// The same codes and ids in the same lists. Under [`import`], an index without lists gets a single one.
    pub index: I,
    /// Under [`import`], a copy of the vectors of an `IndexRefine` whose ids are their row numbers. The index keeps them
    /// too, in host memory, and refines with them by itself.
    pub originals: Option<Matrix<f32>>,
    /// What the file sets and was left out, in sentences for the user.
    pub notes: Vec<String>,
    oversample: Option<f64>,
    layout: Arc<Layout>,
    dropped: Vec<&'static str>,
}

impl<I> Imported<I> {
    /// The file's `k_factor`. Its `nprobe` is the index's [`probes`](Index::probes).
    pub fn search_params(&self) -> SearchParams {
        self.oversample.into_iter().fold(SearchParams::new(), SearchParams::oversample)
    }

    /// How to write the index back as it came, unless that would lose some of the file.
    #[doc(hidden)]
    pub fn export_params(&self) -> Result<ExportParams> {
        if !self.dropped.is_empty() {
            return Err(Error::InvalidInput(format!(
                "rewriting this Faiss file would lose its {}; convert it with `warpnear import`, and change the copy",
                self.dropped.join(" and ")
            )));
        }
        Ok(ExportParams { layout: Some(self.layout.clone()), ..ExportParams::new() })
    }
}

/// Reads a file that Faiss's `write_index` wrote, onto `device`, as an IVF index. `warpnear::load` keeps a graph as one.
pub fn import(device: &Device, path: impl AsRef<Path>) -> Result<Imported> {
    read_file(path.as_ref(), |bytes| import_bytes(device, bytes))
}

/// Like [`import`], from what Faiss's `serialize_index` gives.
pub fn import_bytes(device: &Device, bytes: &[u8]) -> Result<Imported> {
    let mut originals = None;
    let imported = assemble(bytes, |parsed| {
        if let Some(refinement) =
            parsed.refinement.as_ref().filter(|refinement| refinement.numbers == parsed.rows.ids)
        {
            let values = try_collect(values_of::<f32>(refinement.values)?.iter().copied())?;
            let shape = [values.len() / parsed.dim, parsed.dim];
            originals = Some(Matrix::from_vec(&Device::cpu(), values, shape)?);
        }
        as_ivf(device, parsed)
    })?;
    Ok(Imported { originals, ..imported })
}

/// The same as the kind that suits it: CAGRA for a graph, and a flat index if the file has only plain rows.
pub fn import_any(device: &Device, bytes: &[u8]) -> Result<Imported<Box<dyn warpnear_index::Index>>> {
    assemble(bytes, |parsed| -> Result<(Box<dyn warpnear_index::Index>, _, _)> {
        let Parsed { rows, transforms, .. } = &*parsed;
        // Only an IVF index has transforms.
        let metric = match transforms.as_slice() {
            _ if rows.coarse.is_some() => None,
            [] => Some(rows.metric),
            [(Transform::Normalize, _)] if rows.metric == Metric::InnerProduct => Some(Metric::Cosine),
            _ => None,
        };
        let index: Box<dyn warpnear_index::Index> = match (metric, parsed.rows.graph.take()) {
            (Some(metric), Some(graph)) => {
                Box::new(finished(device, as_cagra(device, parsed, &graph, metric))?)
            }
            (Some(metric), None) if parsed.rows.codec == Codec::Flat => {
                let values = values_of(&parsed.rows.lists[0].1)?;
                let (store, _) = finished(device, stored(device, &parsed.rows, &values))?;
                Box::new(warpnear_flat::Index::of(metric, store)?)
            }
            (_, graph) => {
                parsed.rows.graph = graph;
                let (index, rows, parameters) = as_ivf(device, parsed)?;
                return Ok((Box::new(index), rows, parameters));
            }
        };
        let rows = index.len();
        Ok((index, rows, Vec::new()))
    })
}

/// `make` gives an index, how many rows it has, and its codec's parameters.
fn assemble<I>(
    bytes: &[u8],
    make: impl FnOnce(&mut Parsed<'_>) -> Result<(I, usize, Vec<f32>)>,
) -> Result<Imported<I>> {
    if bytes.len() >= 4 && !is_faiss(bytes) {
        return Err(Error::InvalidInput("it is not a Faiss index; name a file from `write_index`".into()));
    }
    let mut parsed = parse(bytes)?;
    let (index, held, parameters) = make(&mut parsed)?;
    let Parsed { rows, layers, refinement, mut notes, mut dropped, .. } = parsed;
    if held < rows.ids.len() {
        notes.push(format!("left out {} rows that hold a NaN or an infinity", rows.ids.len() - held));
        dropped.push("rows that are not finite");
    }
    Ok(Imported {
        index,
        originals: None,
        notes,
        oversample: refinement.map(|refinement| refinement.factor.into()),
        layout: Arc::new(Layout { layers, parameters }),
        dropped,
    })
}

/// The finite ones of these `values` of the rows, and their row numbers.
fn stored(device: &Device, rows: &Rows<'_>, values: &[f32]) -> Result<(RowStore, Vec<u32>)> {
    let mut store = RowStore::new(device, rows.dim, ElementType::F32)?;
    let vectors = MatrixView::from_slice(values, [rows.ids.len(), rows.dim])?;
    let change = store.append(vectors.into(), (&rows.ids).into())?;
    store.forget_numbering(rows.ids.len())?;
    Ok((store, change.places))
}

/// CAGRA keeps whole rows: those of an `IndexRefine` if there is one, and else what the codes stand for.
fn as_cagra(
    device: &Device,
    Parsed { rows, refinement, notes, .. }: &mut Parsed<'_>,
    graph: &Graph<'_>,
    metric: Metric,
) -> Result<warpnear_cagra::Index> {
    let (count, codes) = (rows.ids.len(), &*rows.lists[0].1);
    let is_in_order = |refinement: &&Refinement<'_>| refinement.numbers.iter().copied().eq(0..count as i64);
    let (store, kept) = match refinement.as_ref().filter(is_in_order) {
        Some(Refinement { values, factor, .. }) => {
            let note = || {
                format!("left out its k_factor of {factor}: the graph is searched on the refining vectors")
            };
            notes.extend((*factor != 1.0).then(note));
            stored(device, rows, &values_of(values)?[..count * rows.dim])?
        }
        None if rows.codec == Codec::Flat => stored(device, rows, &values_of(codes)?)?,
        None => {
            notes.push(format!("decoded its {} codes: a graph keeps its rows as f32", rows.codec));
            let quantizer =
                Quantizer::from_parameters(&Device::cpu(), rows.codec, rows.dim, &rows.parameters, None)?;
            let decoded = quantizer.decode(MatrixView::from_slice(codes, [count, rows.code_bytes()])?)?;
            stored(device, rows, decoded.buffer().host())?
        }
    };
    notes.extend(graph.note());
    let links = graph.links(&kept)?;
    let links = MatrixView::from_slice(&links, [kept.len(), graph.degree()])?;
    warpnear_cagra::Index::from_links(store, metric, links, &graph.entries(&kept)?, graph.width)
}

fn as_ivf(device: &Device, parsed: &mut Parsed<'_>) -> Result<(Index, usize, Vec<f32>)> {
    if parsed.rows.graph.is_some() {
        let searched = if parsed.rows.coarse.is_some() { "centroids" } else { "vectors" };
        parsed.notes.push(format!("left out the HNSW graph: its {searched} are searched exactly"));
    }
    let (mut index, rows) = (empty_index(device, parsed)?, &parsed.rows);
    if let Some(refinement) = &parsed.refinement {
        index.keep_originals(Originals::Host, ElementType::F32)?;
        index.set_oversample(refinement.factor.into());
    }
    append(&mut index, rows, parsed.refinement.as_ref())?;
    index.forget_numbering(rows.ids.len())?;
    index.set_probes(Some(rows.coarse.as_ref().map_or(1, |coarse| coarse.probes)))?;
    let (held, parameters) = (index.len(), parameters_of(&index)?);
    Ok((index, held, parameters))
}

fn empty_index(device: &Device, parsed: &mut Parsed<'_>) -> Result<Index> {
    let quantizer = quantizer(parsed)?;
    let Parsed { rows, transforms, .. } = parsed;
    let centroids = match &rows.coarse {
        Some(coarse) => Cow::Borrowed(&*coarse.centroids),
        None if rows.centre.is_empty() => centre(rows)?.into(),
        None => Cow::Borrowed(&*rows.centre),
    };
    let centroids = MatrixView::from_slice(&centroids, [centroids.len() / rows.dim, rows.dim])?;
    let mut transforms: Vec<Transform> = transforms.drain(..).map(|(transform, _)| transform).collect();
    // Flat rows of unit length need no transform to be compared by angle.
    let by_angle = rows.metric == Metric::InnerProduct
        && rows.codec == Codec::Flat
        && transforms.pop_if(|last| *last == Transform::Normalize).is_some();
    let params = IndexParams::new().metric(if by_angle { Metric::Cosine } else { rows.metric });
    let mut index = Index::from_trained(device, centroids, &quantizer, &params.residual(rows.residual))?;
    let has_unit_centroids = (0..centroids.rows()).all(|list| is_unit(centroids.host_row(list)));
    match &rows.coarse {
        // Those rank alike by either metric, whatever a query's length.
        Some(coarse) if by_angle && has_unit_centroids && coarse.metric != Metric::L1 => {}
        Some(coarse) => {
            index.set_probe_metric(coarse.metric);
            transforms
                .extend((by_angle && coarse.metric != Metric::InnerProduct).then_some(Transform::Normalize));
        }
        None => {}
    }
    index.set_transforms(transforms).map(|()| index)
}

fn is_unit(vector: &[f32]) -> bool {
    (simd::squared_norm(vector) - 1.0).abs() < 1e-4
}

/// The centroid of a single list. No result depends on it, but a search is quickest around the rows' centre.
fn centre(rows: &Rows<'_>) -> Result<Vec<f32>> {
    const SAMPLE: usize = 256;
    let codes = if rows.codec == Codec::Flat { &*rows.lists[0].1 } else { &[] };
    let values = values_of::<f32>(&codes[..codes.len().min(SAMPLE * rows.codec.code_bytes(rows.dim))])?;
    Ok(centre_of(MatrixView::from_slice(&values, [values.len() / rows.dim, rows.dim])?.into(), Metric::L2))
}

/// The codec. A last transform that only turns the rows for PQ becomes its rotation, which a card can apply.
fn quantizer(Parsed { rows, transforms, .. }: &mut Parsed<'_>) -> Result<Quantizer> {
    let make = |codec, parameters: &[f32], rotation| {
        Quantizer::from_parameters(&Device::cpu(), codec, rows.dim, parameters, rotation)
    };
    match (rows.codec, transforms.last()) {
        (Codec::Pq { codes, bits, .. }, Some((Transform::Linear { matrix, bias }, rotation)))
            if rows.metric != Metric::L1 && bias.iter().all(|&value| value == 0.0) =>
        {
            let rotated = make(Codec::rotated_pq(codes, bits, *rotation), &rows.parameters, Some(matrix));
            if rotated.is_ok() {
                transforms.pop();
                return rotated;
            }
        }
        // Our direct codecs store no residuals, but these ranges have the same levels.
        (Codec::Sq8Direct, _) if rows.residual => return make(Codec::Sq8Uniform, &[-0.5, 255.0], None),
        (Codec::Sq8Signed, _) if rows.residual => return make(Codec::Sq8Uniform, &[-128.5, 255.0], None),
        _ => {}
    }
    Quantizer::from_parameters(&Device::cpu(), rows.codec, rows.dim, &rows.parameters, None)
}

fn append(index: &mut Index, rows: &Rows<'_>, refinement: Option<&Refinement<'_>>) -> Result<()> {
    let (dim, values) =
        (index.dim(), values_of::<f32>(refinement.map_or(&[], |refinement| refinement.values))?);
    let originals = MatrixView::from_slice(&values, [values.len() / dim, dim])?;
    let (code_bytes, mut codes, mut lists) = (index.code_bytes(), Vec::new(), Vec::new());
    let piece_rows =
        PIECE_BYTES / (code_bytes + size_of::<i64>() + refinement.map_or(0, |_| dim * size_of::<f32>()));
    let mut all =
        rows.lists.iter().flat_map(|(list, codes)| codes.chunks(rows.code_bytes()).map(|code| (*list, code)));
    let mut converter = rows.codec.planes(rows.dim).map(|planes| Converter::new(planes, rows.metric));
    let centroids = if converter.is_some() { index.centroids().to_vec()? } else { Vec::new() };
    for (piece, ids) in rows.ids.chunks(piece_rows).enumerate() {
        codes.clear();
        lists.clear();
        try_reserve(&mut codes, ids.len() * code_bytes)?;
        try_reserve(&mut lists, ids.len())?;
        for (list, code) in all.by_ref().take(ids.len()) {
            let Some(converter) = &mut converter else {
                codes.extend_from_slice(code);
                lists.push(list);
                continue;
            };
            let (start, centroid) = (codes.len(), &centroids[list as usize * rows.dim..][..rows.dim]);
            codes.resize(start + code_bytes, 0);
            lists.push(if converter.convert(code, centroid, &mut codes[start..]) {
                list
            } else {
                NO_CLUSTER
            });
        }
        let numbers = refinement.map(|refinement| &refinement.numbers[piece * piece_rows..][..ids.len()]);
        let picked = numbers.map(|numbers| Picked::new(originals.into(), numbers)).transpose()?;
        let codes = MatrixView::from_slice(&codes, [ids.len(), code_bytes])?;
        index.add_codes(codes, picked.as_ref().map(Picked::vectors), (&lists).into(), ids.into())?;
    }
    Ok(())
}
