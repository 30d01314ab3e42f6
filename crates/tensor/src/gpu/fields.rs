//! Host values as the fields of kernel jobs.

use warpnear_core::Metric;
use warpnear_kernels::simt::Global;
use warpnear_kernels::tensor::distance;
use warpnear_kernels::tensor::id_set::IdSet;
use warpnear_kernels::tensor::key::{NOWHERE, key};
use warpnear_kernels::tensor::output::Output;
use warpnear_kernels::tensor::rows::{Element, Plain, Rows};
use warpnear_kernels::tensor::source::Slice;

use crate::neighbors::Ball;
use crate::{ElementType, NeighborsMut, Vectors};

/// An element type as kernels know it.
pub fn kernel_element(element: ElementType) -> Element {
    match element {
        ElementType::F32 => Element::F32,
        ElementType::F16 => Element::F16,
        ElementType::Bf16 => Element::Bf16,
        ElementType::U8 => Element::U8,
        ElementType::I8 => Element::I8,
    }
}

/// Vectors on a card, as kernels read them.
pub fn kernel_rows(vectors: Vectors<'_>) -> Rows {
    let (start, stride) = (vectors.bytes().global(), vectors.bytes().stride() as u64);
    let element = kernel_element(vectors.element_type());
    Rows { start, stride, format: Plain::new(vectors.dim() as u32, element, start.address() | stride) }
}

/// Vectors on a card as what is searched, numbered from `first`.
pub fn kernel_slice(vectors: Vectors<'_>, first: usize) -> Slice {
    Slice {
        rows: kernel_rows(vectors),
        first: first as u32,
        count: vectors.rows() as u32,
        allowed: IdSet::ALL,
    }
}

/// A metric as kernels know it.
pub fn kernel_metric(metric: Metric) -> distance::Metric {
    match metric {
        Metric::L2 => distance::Metric::L2,
        Metric::Euclidean => distance::Metric::Euclidean,
        Metric::InnerProduct => distance::Metric::InnerProduct,
        Metric::Cosine => distance::Metric::Cosine,
        Metric::L1 => distance::Metric::L1,
        other => unreachable!("{other} has no kernel"),
    }
}

/// Results on a card, as kernels write them.
pub fn kernel_output(out: &mut NeighborsMut<'_>) -> Output {
    let (ids, distances) = out.global();
    let output = Output { ids, distances, ..Output::of(out.k() as u32) };
    out.ball().map_or(output, |Ball { metric, radius, counts }| Output {
        keys: ids.cast(),
        counts: Global::at(counts as u64),
        limit: key(kernel_metric(metric).distance(radius), NOWHERE),
        ..output
    })
}
