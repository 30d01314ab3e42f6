//! Host values as the fields of kernel jobs.

use warpnear_kernels::tensor::rows::{Element, Plain, Rows};

use crate::{ElementType, Vectors};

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
