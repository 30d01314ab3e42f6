//! A collection, which has its own locks.

use std::collections::HashSet;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict, PyList};
use warpnear::collection::{self, CollectionParams, Condition, Key, Record, StoredRow, Where};
use warpnear::io::internal::{EarlierRows, StoredAs};
use warpnear::{AddReport, Device, MatrixView, Result};
use warpnear_core::internal::try_collect;
use warpnear_index::internal::Near;
use warpnear_store::internal::read_file;

use crate::call::{byte_array, released};
use crate::conditions::{condition, conditions};
use crate::devices::device_named;
use crate::index::{as_object, counts};
use crate::narrow::{self, check_stored, note_stored};
use crate::records::{each, key, key_object, records, row_object};
use crate::tensor::Tensor;

type Object<'py> = Bound<'py, PyAny>;

#[pyclass(frozen, module = "warpnear._native")]
pub struct Collection(collection::Collection, EarlierRows);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct CollectionOptions {
    metric: String,
    recall: f64,
    memory_limit: Option<usize>,
    seed: u64,
}

/// What the sample of wide rows knows keys by. Two that share a checksum only leave it together.
fn sample_ids<'a>(keys: impl Iterator<Item = &'a Key>) -> Result<Vec<i64>> {
    let of_text = |key: &Key| crc32fast::hash(key.as_str().unwrap_or_default().as_bytes()).into();
    try_collect(keys.map(|key| key.as_integer().unwrap_or_else(|| of_text(key))))
}

impl Collection {
    fn read(device: &Device, file: &[u8]) -> Result<Self> {
        Ok(Self(collection::Collection::from_bytes(device, file)?, EarlierRows::in_file(file)))
    }

    /// What an index's `nearest_rows` gives.
    fn nearest_rows(
        &self,
        new: MatrixView<'_, f32>,
        k: usize,
        replaced: &[Record],
    ) -> Result<Vec<Vec<Near>>> {
        if new.columns() != self.0.dim() || !self.0.metric().ignores_origin() {
            return Ok(Vec::new());
        }
        let replaced = HashSet::<_>::from_iter(replaced.iter().map(Record::key));
        let row = |(row, _): (StoredRow, f32)| (row.vector, replaced.contains(row.record.key()));
        let found = self.0.retrieve(new, k, &Condition::always())?;
        Ok(found.into_iter().map(|own| own.into_iter().map(row).collect()).collect())
    }

    /// Does `search` without the GIL, with one condition or a list of them.
    fn among<T: Send>(
        &self,
        given: &Object<'_>,
        search: impl FnOnce(Where<'_>) -> Result<T> + Send,
    ) -> PyResult<T> {
        match given.cast::<PyList>() {
            Ok(list) => {
                conditions(&self.0, list).and_then(|each| released(given.py(), || search((&each).into())))
            }
            Err(_) => {
                condition(&self.0, given).and_then(|one| released(given.py(), || search((&one).into())))
            }
        }
    }
}

#[pymethods]
impl Collection {
    #[new]
    fn new(py: Python<'_>, device: &str, dim: usize, options: CollectionOptions) -> PyResult<Self> {
        released(py, || {
            let params = CollectionParams::new().metric(options.metric.parse()?).recall(options.recall);
            let params = options
                .memory_limit
                .into_iter()
                .fold(params.seed(options.seed), CollectionParams::memory_limit);
            collection::Collection::new(&device_named(device)?, dim, &params)
                .map(|empty| Self(empty, EarlierRows::default()))
        })
    }

    /// Whether a file claims to hold one. A pipe can be read only once, and so is not looked at.
    #[staticmethod]
    fn is_in(py: Python<'_>, path: PathBuf) -> PyResult<bool> {
        released(py, || {
            Ok(path.is_file() && read_file(&path, |bytes| Ok(collection::Collection::is_in(bytes)))?)
        })
    }

    #[staticmethod]
    fn load(py: Python<'_>, device: &str, path: PathBuf) -> PyResult<Self> {
        released(py, || {
            device_named(device).and_then(|device| read_file(&path, |file| Self::read(&device, file)))
        })
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, device: &str, bytes: &[u8]) -> PyResult<Self> {
        released(py, || Self::read(&device_named(device)?, bytes))
    }

    /// A copy, without the rows whose keys are to be `replaced`. The upsert itself refuses what is no key.
    fn earlier_rows(&self, replaced: &Bound<'_, PyList>) -> PyResult<narrow::EarlierRows> {
        let (copy, keys) = (self.1.copy(), each(replaced, key).unwrap_or_default());
        released(replaced.py(), || sample_ids(keys.iter()).map(|ids| copy.removed(&ids)))?;
        Ok(narrow::EarlierRows(copy))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        released(py, || self.0.save_with(&path, |out| self.1.write(out)))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let file = released(py, || self.0.to_bytes_with(|out| self.1.write(out)))?;
        PyBytes::new_with(py, file.len(), |room| {
            room.copy_from_slice(&file);
            Ok(())
        })
    }

    /// The dimension, the metric, the recall and the device.
    fn settings(&self) -> (usize, String, f64, String) {
        (self.0.dim(), self.0.metric().to_string(), self.0.recall(), self.0.device().to_string())
    }

    fn facts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (facts, all) = (released(py, || self.0.facts())?, PyDict::new(py));
        facts.into_iter().try_for_each(|(name, fact)| all.set_item(name, as_object(py, fact)?)).map(|()| all)
    }

    fn rows(&self, py: Python<'_>) -> PyResult<usize> {
        released(py, || self.0.len())
    }

    fn memory_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        released(py, || self.0.memory_bytes())
    }

    /// What can be no key is not one of its own.
    fn contains(&self, py: Python<'_>, object: Object<'_>) -> PyResult<bool> {
        key(object).map_or(Ok(false), |key| released(py, || self.0.contains(key)))
    }

    fn keys<'py>(&self, py: Python<'py>, given: &Object<'py>) -> PyResult<Vec<Object<'py>>> {
        let condition = condition(&self.0, given)?;
        released(py, || self.0.keys(&condition))?.iter().map(|key| key_object(py, Some(key))).collect()
    }

    fn upsert(
        &self,
        keys: &Bound<'_, PyList>,
        rows: Tensor,
        attributes: Vec<(String, Bound<'_, PyList>)>,
        payloads: Option<Vec<Option<Bound<'_, PyBytes>>>>,
        admitted: Option<&narrow::EarlierRows>,
    ) -> PyResult<(usize, usize, Vec<usize>)> {
        let records = records(keys, attributes, payloads)?;
        released(keys.py(), || {
            check_stored(admitted, |queries, k| self.nearest_rows(queries, k, &records))?;
            let ids = sample_ids(records.iter().map(Record::key))?;
            let note = |report: &AddReport| {
                note_stored(&self.1, admitted, ids.len(), StoredAs::Replacing(&ids, &report.skipped))
            };
            self.0.upsert_then(records, rows.vectors()?, note).map(counts)
        })
    }

    fn remove(&self, py: Python<'_>, keys: &Bound<'_, PyList>) -> PyResult<usize> {
        let keys = each(keys, key)?;
        released(py, || {
            sample_ids(keys.iter()).and_then(|ids| self.0.remove_then(&keys, || self.1.removed(&ids)))
        })
    }

    fn compact(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || self.0.compact())
    }

    fn get<'py>(&self, py: Python<'py>, keys: &Bound<'_, PyList>) -> PyResult<Vec<Option<Object<'py>>>> {
        let keys = each(keys, key)?;
        let rows = released(py, || self.0.get(keys))?;
        rows.iter().map(|row| row.as_ref().map(|row| row_object(py, row)).transpose()).collect()
    }

    /// A list of keys for each query, and the bytes of the distances.
    fn search<'py>(
        &self,
        queries: Tensor,
        k: usize,
        given: &Object<'py>,
    ) -> PyResult<(Vec<Vec<Object<'py>>>, Bound<'py, PyByteArray>)> {
        let (py, search) = (given.py(), |conditions: Where<'_>| {
            let queries = queries.vectors()?;
            self.0.search_where(queries, k, conditions).map(|found| (queries.rows(), found))
        });
        let (count, found) = self.among(given, search)?;
        let own = |query: usize| {
            found.keys[query * k..][..k].iter().map(|key| key_object(py, key.as_ref())).collect()
        };
        Ok(((0..count).map(own).collect::<PyResult<_>>()?, byte_array(py, &found.distances)?))
    }

    fn retrieve<'py>(
        &self,
        queries: Tensor,
        k: usize,
        given: &Object<'py>,
    ) -> PyResult<Vec<Vec<(Object<'py>, f32)>>> {
        let found = self.among(given, |conditions| self.0.retrieve(queries.vectors()?, k, conditions))?;
        let pair = |(row, distance): &(_, f32)| Ok((row_object(given.py(), row)?, *distance));
        found.iter().map(|own| own.iter().map(pair).collect()).collect()
    }
}
