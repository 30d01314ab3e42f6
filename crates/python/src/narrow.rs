//! Arrays of numbers that are wider than `f32`.

use pyo3::prelude::*;
use warpnear::io::internal::{self, Nearest, Origin, Stored, StoredAs};

use crate::call::released;
use crate::tensor::Tensor;

/// What to subtract from each row: as much as this metric allows, or this point.
#[derive(FromPyObject)]
pub enum Shift {
    Under(String),
    By(Vec<f64>),
}

/// A copy of the sample of wide rows that an index or a collection has, for one change.
#[pyclass(frozen, module = "warpnear._native")]
pub struct EarlierRows(pub internal::EarlierRows);

#[pymethods]
impl EarlierRows {
    #[new]
    fn new() -> Self {
        Self(internal::EarlierRows::default())
    }
}

/// Checks any wide rows that were `admitted` against the stored ones that the sample lacks.
pub fn check_stored(admitted: Option<&EarlierRows>, nearest: impl Nearest) -> warpnear::Result<()> {
    admitted.map_or(Ok(()), |copy| copy.0.check_stored(true, nearest))
}

/// Tells a holder's sample that `count` rows were stored. If they were wide, a copy of it has `admitted` them.
pub fn note_stored(
    own: &internal::EarlierRows,
    admitted: Option<&EarlierRows>,
    count: usize,
    ids: StoredAs<'_>,
) {
    admitted.inspect(|copy| own.take_waiting(&copy.0));
    own.stored(count, ids);
}

/// Rounds 64-bit numbers of NumPy's `kind`, lent as `i64`, into `out`. Returns what it has subtracted.
#[pyfunction]
pub fn narrow(
    py: Python<'_>,
    bits: Tensor,
    kind: char,
    shift: Option<Shift>,
    check: bool,
    earlier: Option<&EarlierRows>,
    mut out: Tensor,
) -> PyResult<Option<Vec<f64>>> {
    let stored = match kind {
        'i' => Stored::Signed(8),
        'u' => Stored::Unsigned(8),
        _ => Stored::F64,
    };
    released(py, || {
        let origin = match shift {
            None => Origin::Zero,
            Some(Shift::Under(metric)) => Origin::under(metric.parse()?),
            Some(Shift::By(point)) => Origin::At(point),
        };
        let (bits, checks) = (bits.view::<i64>()?, (check, earlier.map(|earlier| &earlier.0)));
        internal::narrow((bits, stored), &origin, checks, out.host_room([bits.rows(), bits.columns()])?)
    })
}
