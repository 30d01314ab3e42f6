//! Keys, attributes and payloads, to and from Python's objects.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyFrozenSet, PyInt, PyList, PySet, PyString, PyTuple};
use warpnear::collection::{Attribute, Key, Record, StoredRow};
use warpnear_core::internal::{check_host_memory, try_reserve};

use crate::call::{byte_array, exception};

type Object<'py> = Bound<'py, PyAny>;

/// About what a key or a value takes.
const VALUE_BYTES: usize = 64;

pub fn type_name(object: &Object<'_>) -> String {
    object.get_type().name().map_or_else(|_| "?".into(), |name| name.to_string())
}

/// What `convert` makes of each item.
pub fn each<'py, T>(
    items: &Bound<'py, PyList>,
    mut convert: impl FnMut(Object<'py>) -> PyResult<T>,
) -> PyResult<Vec<T>> {
    let mut all = Vec::new();
    try_reserve(&mut all, items.len())
        .and(check_host_memory(items.len() * VALUE_BYTES))
        .map_err(exception)?;
    items.iter().try_for_each(|item| convert(item).map(|item| all.push(item))).map(|()| all)
}

/// Text, a number or a boolean, if it is one of Python's own.
fn scalar(object: &Object<'_>) -> PyResult<Option<Attribute>> {
    Ok(Some(if let Ok(text) = object.cast::<PyString>() {
        text.to_str()?.into()
    } else if let Ok(flag) = object.cast::<PyBool>() {
        flag.is_true().into()
    } else if object.is_instance_of::<PyInt>() {
        let too_wide =
            |_| PyValueError::new_err("an integer does not fit 64 bits with a sign; give it as text");
        object.extract::<i64>().map_err(too_wide)?.into()
    } else if let Ok(number) = object.cast::<PyFloat>() {
        number.value().into()
    } else {
        return Ok(None);
    }))
}

/// The values of NumPy and its like as Python's own.
pub fn plain<'py>(object: &Object<'py>) -> PyResult<Object<'py>> {
    object.getattr_opt("tolist")?.map_or_else(|| Ok(object.clone()), |convert| convert.call0())
}

pub fn is_list(object: &Object<'_>) -> bool {
    object.is_instance_of::<PyList>()
        || object.is_instance_of::<PyTuple>()
        || object.is_instance_of::<PySet>()
        || object.is_instance_of::<PyFrozenSet>()
}

/// Text, a number or a boolean, if it is one of any library's.
pub fn value(object: &Object<'_>) -> PyResult<Option<Attribute>> {
    scalar(object)?.map_or_else(|| scalar(&plain(object)?), |value| Ok(Some(value)))
}

fn attribute(name: &str, object: &Object<'_>) -> PyResult<Attribute> {
    let refuse = |object: &Object<'_>| {
        PyTypeError::new_err(format!(
            "the attribute {name:?} holds a {}; use text, numbers, booleans or a flat list of those",
            type_name(object)
        ))
    };
    if let Some(value) = scalar(object)? {
        return Ok(value);
    }
    match plain(object)? {
        list if is_list(&list) => {
            let values =
                list.try_iter()?.map(|item| item.and_then(|item| value(&item)?.ok_or_else(|| refuse(&item))));
            values.collect::<PyResult<_>>().map(Attribute::List)
        }
        other => scalar(&other)?.ok_or_else(|| refuse(object)),
    }
}

pub fn key(object: Object<'_>) -> PyResult<Key> {
    match value(&object)? {
        Some(Attribute::Text(text)) => Ok(Key::Text(text)),
        Some(Attribute::Integer(number)) => Ok(Key::Integer(number)),
        _ => Err(PyTypeError::new_err(format!("a key is a {}; use strings or integers", type_name(&object)))),
    }
}

/// The lists are of one length.
pub fn records(
    keys: &Bound<'_, PyList>,
    attributes: Vec<(String, Bound<'_, PyList>)>,
    payloads: Option<Vec<Option<Bound<'_, PyBytes>>>>,
) -> PyResult<Vec<Record>> {
    let attributes =
        Vec::from_iter(attributes.into_iter().map(|(name, values)| (Arc::<str>::from(name), values)));
    let mut row = 0;
    each(keys, |object| {
        let mut record = Record::new(key(object)?);
        for (name, values) in &attributes {
            if let Some(value) = Some(values.get_item(row)?).filter(|value| !value.is_none()) {
                record = record.with(name.clone(), attribute(name, &value)?);
            }
        }
        let payload =
            payloads.as_ref().and_then(|payloads| payloads.get(row)?.as_ref()).map(|bytes| bytes.as_bytes());
        check_host_memory(payload.map_or(0, <[u8]>::len) + attributes.len() * VALUE_BYTES)
            .map_err(exception)?;
        row += 1;
        Ok(payload.into_iter().fold(record, Record::with_payload))
    })
}

pub fn key_object<'py>(py: Python<'py>, key: Option<&Key>) -> PyResult<Object<'py>> {
    match key.and_then(Key::as_str) {
        Some(text) => text.into_bound_py_any(py),
        None => key.and_then(Key::as_integer).into_bound_py_any(py),
    }
}

fn attribute_object<'py>(py: Python<'py>, value: &Attribute) -> PyResult<Object<'py>> {
    match value {
        Attribute::Bool(flag) => flag.into_bound_py_any(py),
        Attribute::Integer(number) => number.into_bound_py_any(py),
        Attribute::Float(number) => number.into_bound_py_any(py),
        Attribute::Text(text) => (&**text).into_bound_py_any(py),
        Attribute::List(values) => values
            .iter()
            .map(|value| attribute_object(py, value))
            .collect::<PyResult<Vec<_>>>()?
            .into_bound_py_any(py),
        other => Err(PyTypeError::new_err(format!("Python has no form of {other:?}"))),
    }
}

/// The key, the bytes of the vector, the attributes and the payload.
pub fn row_object<'py>(
    py: Python<'py>,
    StoredRow { record, vector, .. }: &StoredRow,
) -> PyResult<Object<'py>> {
    let attributes = PyDict::new(py);
    record
        .attributes()
        .try_for_each(|(name, value)| attributes.set_item(name, attribute_object(py, value)?))?;
    let payload = record.payload().map(|payload| PyBytes::new(py, payload));
    (key_object(py, Some(record.key()))?, byte_array(py, vector)?, attributes, payload).into_bound_py_any(py)
}
