//! Arrays of numbers that are wider than `f32`.

use pyo3::prelude::*;
use warpnear::io::internal::{self, Origin, Stored};

use crate::call::released;
use crate::tensor::Tensor;

/// What to subtract from each row: as much as this metric allows, or this point.
#[derive(FromPyObject)]
pub enum Shift {
    Under(String),
    By(Vec<f64>),
}

/// Rounds 64-bit numbers of NumPy's `kind`, lent as `i64`, into `out`. Returns what it has subtracted.
#[pyfunction]
pub fn narrow(
    py: Python<'_>,
    bits: Tensor,
    kind: char,
    shift: Option<Shift>,
    check: bool,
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
        let bits = bits.view::<i64>()?;
        internal::narrow((bits, stored), &origin, check, out.host_room([bits.rows(), bits.columns()])?)
    })
}
