//! A filter for each query.

use std::collections::hash_map::Entry;

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyList;
use warpnear_search::internal::AddressMap;

use crate::call::exception;
use crate::records::{each, type_name};
use crate::search::Filter;

#[pyclass(frozen, module = "warpnear._native")]
pub struct Filters(pub warpnear::Filters);

#[pymethods]
impl Filters {
    /// Of the package's filters, or None for a query without one.
    #[new]
    fn new(filters: &Bound<'_, PyList>) -> PyResult<Self> {
        let (mut places, mut distinct) = (AddressMap::default(), Vec::new());
        let choices = each(filters, |filter| match places.entry(filter.as_ptr().addr()) {
            Entry::Occupied(known) => Ok(*known.get()),
            Entry::Vacant(new) => {
                distinct.push(if filter.is_none() { warpnear::Filter::all() } else { native(&filter)? });
                Ok(*new.insert(distinct.len() as u32 - 1))
            }
        })?;
        warpnear::Filters::chosen(distinct, choices).map(Self).map_err(exception)
    }
}

fn native(filter: &Bound<'_, PyAny>) -> PyResult<warpnear::Filter> {
    let own =
        filter.getattr_opt(intern!(filter.py(), "_native"))?.and_then(|own| own.cast_into::<Filter>().ok());
    own.map(|own| own.get().0.clone()).ok_or_else(|| {
        PyTypeError::new_err(format!(
            "a filter is a {}; make one with Filter.allow or Filter.deny",
            type_name(filter)
        ))
    })
}

/// The `filter` of an index's search.
#[derive(FromPyObject)]
pub enum Among {
    One(Py<Filter>),
    Each(Py<Filters>),
}
