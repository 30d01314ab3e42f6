//! The rows that each query is compared with.

use warpnear_tensor::{Matrix, MatrixView};

/// A borrowed matrix with a row of candidates for each query, on any device.
///
/// Candidates are row numbers, as `i64` with −1 for none, or as `u32` with `u32::MAX` for none.
#[derive(Clone, Copy, Debug)]
pub struct Candidates<'a>(pub(crate) CandidateRows<'a>);

#[derive(Clone, Copy, Debug)]
pub(crate) enum CandidateRows<'a> {
    I64(MatrixView<'a, i64>),
    U32(MatrixView<'a, u32>),
}

impl Candidates<'_> {
    pub(crate) fn queries(&self) -> usize {
        match self.0 {
            CandidateRows::I64(view) => view.rows(),
            CandidateRows::U32(view) => view.rows(),
        }
    }

    pub(crate) fn per_query(&self) -> usize {
        match self.0 {
            CandidateRows::I64(view) => view.columns(),
            CandidateRows::U32(view) => view.columns(),
        }
    }
}

macro_rules! candidates_from {
    ($($type:ty => $variant:ident),*) => {$(
        impl<'a> From<MatrixView<'a, $type>> for Candidates<'a> {
            fn from(view: MatrixView<'a, $type>) -> Self {
                Self(CandidateRows::$variant(view))
            }
        }

        impl<'a> From<&'a Matrix<$type>> for Candidates<'a> {
            fn from(matrix: &'a Matrix<$type>) -> Self {
                matrix.view().into()
            }
        }
    )*};
}

candidates_from!(i64 => I64, u32 => U32);
