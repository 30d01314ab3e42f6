//! An index of any kind, behind a lock.

use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyDict};
use warpnear::faiss::internal::{import_any, is_faiss};
use warpnear::faiss::{self, ExportParams};
use warpnear::io::internal::{EarlierRows, StoredAs};
use warpnear::tune::{self, TuneParams};
use warpnear::{AddReport, Device, Error, Fact, Ids, Request, Result, cagra, flat, ivf};
use warpnear_index::internal::{Merging, nearest_rows};
use warpnear_store::internal::read_file;
use warpnear_tensor::internal::Staging;

use crate::call::{byte_array, released};
use crate::devices::{device_for, device_named};
use crate::lock::Locked;
use crate::narrow::{self, check_stored, note_stored};
use crate::non_finite::searching;
use crate::options::{CagraOptions, IvfOptions, SearchOptions};
use crate::search::{Filter, Ranges, ranges};
use crate::tensor::{Results, Tensor};

/// The lock is taken only without the GIL, which its holder needs to look for signals.
#[pyclass(frozen, module = "warpnear._native")]
pub struct Index(pub Locked, EarlierRows);

/// What has checked the rows of a change, if they were wide.
pub type Admitted<'a> = Option<&'a narrow::EarlierRows>;

/// The effort, the oversampling, the recall and the queries a second.
type Trial = (usize, Option<f64>, f64, f64);

pub fn counts(AddReport { added, replaced, skipped, .. }: AddReport) -> (usize, usize, Vec<usize>) {
    (added, replaced, skipped)
}

fn ids_of(ids: Option<&Tensor>) -> Result<Ids<'_>> {
    ids.map_or(Ok(Ids::NEXT), |ids| ids.view::<i64>().map(Ids::from))
}

pub fn as_object(py: Python<'_>, fact: Fact) -> PyResult<Bound<'_, PyAny>> {
    match fact {
        Fact::Number(number) => number.into_bound_py_any(py),
        Fact::Real(number) => number.into_bound_py_any(py),
        Fact::Flag(flag) => flag.into_bound_py_any(py),
        Fact::List(facts) => facts
            .into_iter()
            .map(|fact| as_object(py, fact))
            .collect::<PyResult<Vec<_>>>()?
            .into_bound_py_any(py),
        other => other.to_string().into_bound_py_any(py),
    }
}

pub fn not_ivf() -> Error {
    Error::InvalidInput("only an IVF index can do this".into())
}

impl Index {
    fn of(index: impl warpnear::Index) -> Self {
        Self::new(Box::new(index), EarlierRows::default())
    }

    /// One from a file of Faiss's, and what was left out of it.
    pub fn imported(device: &Device, file: &[u8]) -> Result<(Self, Vec<String>)> {
        let found = import_any(device, file)?;
        let earlier =
            if found.index.is_empty() { EarlierRows::default() } else { EarlierRows::in_file(file) };
        Ok((Self::new(found.index, earlier), found.notes))
    }

    fn new(index: Box<dyn warpnear::Index>, earlier: EarlierRows) -> Self {
        Self(Locked::new(index), earlier)
    }

    fn read(device: &Device, file: &[u8]) -> Result<Self> {
        Ok(Self::new(warpnear::from_bytes(device, file)?, EarlierRows::in_file(file)))
    }

    /// Has `append` add `rows`, between the check of wide ones and the note of them.
    pub fn adding(
        &self,
        (rows, ids): (&Tensor, Option<&Tensor>),
        admitted: Admitted<'_>,
        append: impl FnOnce(&mut dyn warpnear::Index) -> Result<AddReport>,
    ) -> Result<AddReport> {
        let mut index = self.0.write()?;
        let first = index.next_id();
        check_stored(admitted, |queries, k| nearest_rows(&*index, queries, k, &[]))?;
        let report = append(&mut *index)?;
        self.note(admitted, rows, (ids, first), None).map(|()| report)
    }

    /// Checks the wide rows that `other` has sampled against those of `own`, which is this one's index.
    fn check_sample(&self, own: &dyn warpnear::Index, other: &Self) -> Result<()> {
        self.1.check(&other.1, |new, k| nearest_rows(own, new, k, &[]))
    }

    /// Tells the sample of a change that has stored `rows` under `ids`, or else numbered from `first`. An upsert gives the
    /// rows that it has `skipped`.
    fn note(
        &self,
        admitted: Admitted<'_>,
        rows: &Tensor,
        (ids, first): (Option<&Tensor>, i64),
        skipped: Option<&[usize]>,
    ) -> Result<()> {
        if admitted.is_none() && (skipped.is_none() || self.1.is_empty()) {
            return Ok(());
        }
        let ids = ids.map(|ids| ids.view::<i64>()?.to_vec()).transpose()?;
        let ids = StoredAs::by(skipped.is_some(), (ids.as_deref(), first), skipped.unwrap_or_default());
        rows.vectors().map(|rows| note_stored(&self.1, admitted, rows.rows(), ids))
    }
}

#[pymethods]
impl Index {
    #[staticmethod]
    fn train_ivf(py: Python<'_>, device: Option<&str>, rows: Tensor, options: IvfOptions) -> PyResult<Self> {
        released(py, || {
            let (device, params) = (device_for(device, &[&rows])?, options.params()?);
            let (rows, mut copy) = (rows.vectors()?, Staging::default());
            params.check_fit(&device, rows, if options.takes_rows { rows.rows() } else { 0 })?;
            let rows = if options.copies_rows { rows.on(&device, &mut copy)? } else { rows };
            ivf::Index::train(&device, rows, &params).map(Self::of)
        })
    }

    #[staticmethod]
    fn build_cagra(
        py: Python<'_>,
        device: Option<&str>,
        rows: Tensor,
        ids: Option<Tensor>,
        options: CagraOptions,
        admitted: Admitted<'_>,
    ) -> PyResult<Self> {
        released(py, || {
            let params = options.params()?;
            let (device, given) = (device_for(device, &[&rows])?, ids_of(ids.as_ref())?);
            let built = Self::of(cagra::Index::build_with_ids(&device, rows.vectors()?, given, &params)?);
            built.note(admitted, &rows, (ids.as_ref(), 0), None).map(|()| built)
        })
    }

    /// An empty one for rows like these.
    #[staticmethod]
    fn flat(py: Python<'_>, device: Option<&str>, rows: Tensor, metric: &str) -> PyResult<Self> {
        released(py, || {
            let params = flat::IndexParams::new().metric(metric.parse()?);
            flat::Index::train(&device_for(device, &[&rows])?, rows.vectors()?, &params).map(Self::of)
        })
    }

    /// The index, and what was left out of a Faiss file.
    #[staticmethod]
    fn load(py: Python<'_>, device: &str, path: PathBuf) -> PyResult<(Self, Vec<String>)> {
        let read = |device, bytes: &[u8]| match is_faiss(bytes) {
            true => Self::imported(&device, bytes),
            false => Self::read(&device, bytes).map(|index| (index, Vec::new())),
        };
        released(py, || device_named(device).and_then(|device| read_file(&path, |bytes| read(device, bytes))))
    }

    #[staticmethod]
    fn load_mapped(py: Python<'_>, device: &str, path: PathBuf) -> PyResult<Self> {
        released(py, || {
            let index = warpnear::load_mapped(&device_named(device)?, &path)?;
            read_file(&path, |file| Ok(Self::new(index, EarlierRows::in_file(file))))
        })
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, device: &str, bytes: &[u8]) -> PyResult<Self> {
        released(py, || Self::read(&device_named(device)?, bytes))
    }

    /// A copy, without the rows whose ids are to be `replaced`.
    fn earlier_rows(&self, py: Python<'_>, replaced: Option<Tensor>) -> PyResult<narrow::EarlierRows> {
        let copy = self.1.copy();
        if let Some(ids) = replaced {
            released(py, || ids.view::<i64>()?.to_vec().map(|ids| copy.removed(&ids)))?;
        }
        Ok(narrow::EarlierRows(copy))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        released(py, || self.0.read()?.save_with(&path, &|out| self.1.write(out)))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let file = released(py, || self.0.read()?.to_bytes_with(&|out| self.1.write(out)))?;
        PyBytes::new_with(py, file.len(), |room| {
            room.copy_from_slice(&file);
            Ok(())
        })
    }

    fn set_probes(&self, py: Python<'_>, probes: Option<usize>) -> PyResult<()> {
        released(py, || self.0.write()?.downcast_mut::<ivf::Index>().ok_or_else(not_ivf)?.set_probes(probes))
    }

    fn keep_lists(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || self.0.write()?.downcast_mut::<ivf::Index>().ok_or_else(not_ivf)?.keep_lists())
    }

    fn effort_for(&self, py: Python<'_>, k: usize, recall: f64) -> PyResult<Option<usize>> {
        released(py, || self.0.read()?.effort_for(k, recall))
    }

    fn export(&self, py: Python<'_>, path: PathBuf, options: SearchOptions) -> PyResult<()> {
        let params = options.0.into_iter().fold(ExportParams::new(), ExportParams::probes);
        let params = options.1.into_iter().fold(params, ExportParams::width);
        released(py, || faiss::export(&*self.0.read()?, &path, &params))
    }

    fn to_device(&self, py: Python<'_>, device: &str) -> PyResult<Self> {
        released(py, || {
            self.0.read()?.to_device(&device_named(device)?).map(|copy| Self::new(copy, self.1.copy()))
        })
    }

    fn facts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (facts, device) =
            released(py, || self.0.read().map(|index| (index.facts(), index.device().to_string())))?;
        let all = PyDict::new(py);
        facts.into_iter().try_for_each(|(name, fact)| all.set_item(name, as_object(py, fact)?))?;
        all.set_item("device", device).map(|()| all)
    }

    /// The rows and the dimension, sooner than `facts`.
    fn shape(&self, py: Python<'_>) -> PyResult<(usize, usize)> {
        released(py, || self.0.read().map(|index| (index.len(), index.dim())))
    }

    fn ids<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyByteArray>> {
        byte_array(py, &released(py, || self.0.read()?.ids())?)
    }

    fn contains(&self, py: Python<'_>, id: i64) -> PyResult<bool> {
        released(py, || self.0.read()?.contains(id))
    }

    fn add(
        &self,
        py: Python<'_>,
        rows: Tensor,
        ids: Option<Tensor>,
        admitted: Admitted<'_>,
    ) -> PyResult<(usize, usize, Vec<usize>)> {
        released(py, || {
            let (vectors, given) = (rows.vectors()?, ids_of(ids.as_ref())?);
            self.adding((&rows, ids.as_ref()), admitted, |index| index.add_with_ids(vectors, given))
                .map(counts)
        })
    }

    fn upsert(
        &self,
        py: Python<'_>,
        rows: Tensor,
        ids: Tensor,
        admitted: Admitted<'_>,
    ) -> PyResult<(usize, usize, Vec<usize>)> {
        released(py, || {
            let mut index = self.0.write()?;
            check_stored(admitted, |queries, k| nearest_rows(&*index, queries, k, &ids.view()?.to_vec()?))?;
            let report = index.upsert(rows.vectors()?, ids.view()?.into())?;
            self.note(admitted, &rows, (Some(&ids), 0), Some(&report.skipped)).map(|()| counts(report))
        })
    }

    fn remove(&self, py: Python<'_>, ids: Tensor) -> PyResult<usize> {
        released(py, || {
            let (mut index, ids) = (self.0.write()?, ids.view::<i64>()?);
            let sampled = (!self.1.is_empty()).then(|| ids.to_vec()).transpose()?;
            index.remove(ids.into()).inspect(|_| self.1.removed(&sampled.unwrap_or_default()))
        })
    }

    fn compact(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || self.0.write()?.compact())
    }

    /// For a caller who is about to copy the rows of one to the other.
    fn check_wide_rows(&self, py: Python<'_>, other: &Self) -> PyResult<()> {
        released(py, || {
            self.check_sample(&*self.0.read()?, other)?;
            other.check_sample(&*other.0.read()?, self)
        })
    }

    /// For one who has copied the rows with these `ids` under new `names`, of which -1 left a row out.
    fn take_sample(&self, py: Python<'_>, source: &Self, ids: Tensor, names: Tensor) -> PyResult<()> {
        if source.1.is_empty() {
            return Ok(());
        }
        released(py, || {
            let (ids, names) = (ids.view::<i64>()?.to_vec()?, names.view::<i64>()?.to_vec()?);
            let name_of = |id| ids.iter().zip(&names).find(|&(&own, &name)| own == id && name != -1);
            self.1.merge(&source.1, |id| name_of(id).map(|(_, &name)| name));
            Ok(())
        })
    }

    fn merge(&self, py: Python<'_>, other: &Self) -> PyResult<()> {
        let refuse = |reason: &str| Err(Error::InvalidInput(reason.into()));
        released(py, || {
            // In the order of their addresses, so that two merges cannot wait for each other.
            let (mut ours, theirs) = match std::ptr::from_ref(self).cmp(&std::ptr::from_ref(other)) {
                std::cmp::Ordering::Less => (self.0.write()?, other.0.read()?),
                std::cmp::Ordering::Equal => return refuse("an index cannot be merged with itself; copy it"),
                std::cmp::Ordering::Greater => {
                    let theirs = other.0.read()?;
                    (self.0.write()?, theirs)
                }
            };
            self.check_sample(&*ours, other)?;
            other.check_sample(&*theirs, self)?;
            // The rows of the other kinds are only added, under their ids.
            let of_graph = theirs.downcast_ref().map(cagra::Index::store);
            if let Some(store) = theirs.downcast_ref().map(flat::Index::store).or(of_graph) {
                let visible =
                    (store.hidden() > 0).then(|| store.compacted(&store.stage_removal(&[])?)).transpose()?;
                let store = visible.as_ref().unwrap_or(store);
                return ours
                    .add_with_ids(store.rows(), (&store.ids()?).into())
                    .map(|_| self.1.merge(&other.1, Some));
            }
            let shift = if let Merging::Shift(shift) = ours.numbering().merged(theirs.numbering()).1 {
                shift
            } else {
                0
            };
            let (ours, theirs) = ours.downcast_mut().zip(theirs.downcast_ref()).ok_or_else(not_ivf)?;
            ivf::Index::merge(ours, theirs).map(|()| self.1.merge(&other.1, |id| id.checked_add(shift)))
        })
    }

    fn reconstruct(&self, py: Python<'_>, ids: Tensor, mut out: Tensor) -> PyResult<()> {
        released(py, || out.fill(&self.0.read()?.reconstruct(ids.view()?.into())?))
    }

    /// Returns whether some query may not be finite.
    fn search(
        &self,
        py: Python<'_>,
        queries: Tensor,
        mut out: Results,
        originals: Option<Tensor>,
        options: SearchOptions,
    ) -> PyResult<bool> {
        let request = options.request();
        released(py, || {
            let originals = originals.as_ref().map(Tensor::vectors).transpose()?;
            let request = originals.into_iter().fold(request, Request::refine);
            let queries = queries.vectors()?;
            searching(queries, &mut out, |out| self.0.read()?.search_into(queries, &request, out))
        })
    }

    fn range_search<'py>(
        &self,
        py: Python<'py>,
        queries: Tensor,
        radius: f32,
        options: SearchOptions,
    ) -> PyResult<Ranges<'py>> {
        let request = options.request();
        ranges(py, &released(py, || self.0.read()?.range_search(queries.vectors()?, radius, &request))?)
    }

    /// The best trial, whether it reaches the recall, and every trial.
    fn tune(
        &self,
        py: Python<'_>,
        originals: Option<Tensor>,
        queries: Tensor,
        wanted: (f64, usize, bool),
        filter: Option<&Filter>,
    ) -> PyResult<(Trial, bool, Vec<Trial>)> {
        let (recall, k, refine) = wanted;
        let params = TuneParams::new(recall).k(k).refine(refine);
        let params = filter.into_iter().fold(params, |params, filter| params.filter(&filter.0));
        released(py, || {
            let (originals, queries) =
                (originals.as_ref().map(Tensor::vectors).transpose()?, queries.vectors()?);
            let tuning = self.0.read()?.tune(originals, queries, &params)?;
            let trial = |&tune::Trial { effort, oversample, recall, time, .. }: &tune::Trial<_>| {
                (effort, oversample, recall, queries.rows() as f64 / time.as_secs_f64().max(1e-9))
            };
            Ok((trial(&tuning.best), tuning.reached, tuning.trials.iter().map(trial).collect()))
        })
    }
}
