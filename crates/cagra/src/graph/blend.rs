//! Interleaving two lists of links for each row.

use warpnear_core::internal::Buffer;
use warpnear_search::internal::Table;
use warpnear_tensor::{Matrix, MatrixView, Result};

use super::Backend;

/// Contiguous lists for the same rows, on one device.
pub(super) struct Blending<'a> {
    pub first: MatrixView<'a, u32>,
    pub second: MatrixView<'a, u32>,
    /// For each row, how many of its first list come before each of the second. Without them it is one.
    pub weights: Option<&'a Buffer<u8>>,
}

/// The rows of both lists in turn, as many as the first has.
pub(super) fn blend(first: &Matrix<u32>, second: &Matrix<u32>) -> Result<Matrix<u32>> {
    let mut blended = Matrix::unwritten(first.device(), [first.rows(), first.columns()])?;
    let blending = Blending { first: first.view(), second: second.view(), weights: None };
    (Backend::of(first.device()).blend)(blending, blended.buffer_mut()).map(|()| blended)
}

/// Blends the lists that some distinct `members` have among themselves, in their own numbers, into those of `all` rows.
pub(super) fn blend_into(
    all: &mut Table<u32>,
    members: &[u32],
    mut among: Matrix<u32>,
    weights: Option<&[u8]>,
) -> Result<()> {
    assert!(among.rows() == members.len() && weights.is_none_or(|weights| weights.len() == members.len()));
    let (device, mut patch) = (all.device(), all.copy_of(members)?);
    let (backend, mut blended) = (Backend::of(device), Buffer::unwritten(device, patch.values.len())?);
    (backend.renumber)(among.buffer_mut(), &patch.rows)?;
    let weights = weights.map(|weights| Buffer::from_slice(device, weights)).transpose()?;
    let first = MatrixView::of_buffer(&patch.values, [members.len(), all.columns]);
    (backend.blend)(Blending { first, second: among.view(), weights: weights.as_ref() }, &mut blended)?;
    patch.values = blended;
    all.apply(&patch)
}
