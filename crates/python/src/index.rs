//! Either kind of index, behind a lock.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use warpnear::internal::{AnyIndex, Point};
use warpnear::tune::TuneParams;
use warpnear::{AddReport, Error, Ids, Result, cagra, ivf};
use warpnear_tensor::internal::{Staging, short_batches};

use crate::call::{released, until_interrupted};
use crate::devices::{device_for, device_named};
use crate::lock::Locked;
use crate::non_finite::any_found_nothing;
use crate::options::{CagraOptions, Effort, IvfOptions, id_storage_name};
use crate::search::{Filter, Ranges, ranges};
use crate::tensor::{Room, Tensor};

/// The lock is taken only without the GIL, which its holder needs to look for signals.
#[pyclass(frozen, module = "warpnear._native")]
pub struct Index(Locked);

#[derive(IntoPyObject)]
struct Facts {
    rows: usize,
    dim: usize,
    metric: String,
    device: String,
    next_id: i64,
    memory_bytes: usize,
    lists: Option<usize>,
    probes: Option<usize>,
    codec: Option<String>,
    id_storage: Option<&'static str>,
    degree: Option<usize>,
    removed: Option<usize>,
}

/// The effort, the oversampling, the recall and the queries a second.
type Trial = (usize, Option<f64>, f64, f64);

fn counts(AddReport { added, replaced, skipped, .. }: AddReport) -> (usize, usize, Vec<usize>) {
    (added, replaced, skipped)
}

fn ids_of(ids: Option<&Tensor>) -> Result<Ids<'_>> {
    ids.map_or(Ok(Ids::NEXT), |ids| ids.view::<i64>().map(Ids::from))
}

impl From<AnyIndex> for Index {
    fn from(index: AnyIndex) -> Self {
        Self(Locked::new(index))
    }
}

#[pymethods]
impl Index {
    #[staticmethod]
    fn train_ivf(py: Python<'_>, device: Option<&str>, rows: Tensor, options: IvfOptions) -> PyResult<Self> {
        released(py, || {
            let (device, params) = (device_for(device, &[&rows])?, options.params()?);
            let (rows, mut copy) = (rows.vectors()?, Staging::default());
            let rows = if options.copies_rows { rows.on(&device, &mut copy)? } else { rows };
            Ok(AnyIndex::Ivf(ivf::Index::train(&device, rows, &params)?).into())
        })
    }

    #[staticmethod]
    fn build_cagra(
        py: Python<'_>,
        device: Option<&str>,
        rows: Tensor,
        ids: Option<Tensor>,
        options: CagraOptions,
    ) -> PyResult<Self> {
        released(py, || {
            let params = options.params()?;
            let (device, ids) = (device_for(device, &[&rows])?, ids_of(ids.as_ref())?);
            let index =
                cagra::Index::build_with_progress(&device, rows.vectors()?, ids, &params, until_interrupted)?;
            Ok(AnyIndex::Cagra(index).into())
        })
    }

    /// The index, and what was left out of a Faiss file.
    #[staticmethod]
    fn load(py: Python<'_>, device: &str, path: PathBuf) -> PyResult<(Self, Vec<String>)> {
        let (index, faiss) = released(py, || AnyIndex::load(&device_named(device)?, &path))?;
        let Some(mut faiss) = faiss else { return Ok((index.into(), Vec::new())) };
        let unrefined = "left out the vectors of its IndexRefine: give the original vectors to `refine`";
        faiss.notes.extend(faiss.originals.map(|_| unrefined.into()));
        Ok((index.into(), faiss.notes))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, device: &str, bytes: &[u8]) -> PyResult<Self> {
        released(py, || Ok(AnyIndex::from_bytes(&device_named(device)?, bytes)?.0.into()))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        released(py, || self.0.read()?.save(&path))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let file = released(py, || self.0.read()?.to_bytes())?;
        PyBytes::new_with(py, file.len(), |room| {
            room.copy_from_slice(&file);
            Ok(())
        })
    }

    fn set_probes(&self, py: Python<'_>, probes: Option<usize>) -> PyResult<()> {
        released(py, || match &mut *self.0.write()? {
            AnyIndex::Ivf(index) => index.set_probes(probes),
            AnyIndex::Cagra(_) => Err(Error::InvalidInput("only an IVF index has probes".into())),
        })
    }

    fn export(&self, py: Python<'_>, path: PathBuf, effort: Effort) -> PyResult<()> {
        let settings = effort.into();
        released(py, || self.0.read()?.export(&path, &settings))
    }

    fn to_device(&self, py: Python<'_>, device: &str) -> PyResult<Self> {
        released(py, || self.0.read()?.to_device(&device_named(device)?).map(Self::from))
    }

    fn facts(&self, py: Python<'_>) -> PyResult<Facts> {
        released(py, || {
            let index = self.0.read()?;
            let (ivf, cagra) = match &*index {
                AnyIndex::Ivf(index) => (Some(index), None),
                AnyIndex::Cagra(index) => (None, Some(index)),
            };
            Ok(Facts {
                rows: index.rows(),
                dim: index.dim(),
                metric: index.metric().to_string(),
                device: index.device().to_string(),
                next_id: index.next_id(),
                memory_bytes: index.memory_bytes(),
                lists: ivf.map(ivf::Index::lists),
                probes: ivf.and_then(ivf::Index::probes),
                codec: ivf.map(|index| index.codec().to_string()),
                id_storage: ivf.and_then(|index| id_storage_name(index.id_storage())),
                degree: cagra.map(cagra::Index::degree),
                removed: cagra.map(cagra::Index::removed),
            })
        })
    }

    fn add(&self, py: Python<'_>, rows: Tensor, ids: Option<Tensor>) -> PyResult<(usize, usize, Vec<usize>)> {
        released(py, || self.0.write()?.add(rows.vectors()?, ids_of(ids.as_ref())?).map(counts))
    }

    fn upsert(&self, py: Python<'_>, rows: Tensor, ids: Tensor) -> PyResult<(usize, usize, Vec<usize>)> {
        released(py, || self.0.write()?.upsert(rows.vectors()?, ids.view()?.into()).map(counts))
    }

    fn remove(&self, py: Python<'_>, ids: Tensor) -> PyResult<usize> {
        released(py, || self.0.write()?.remove(ids.view()?.into()))
    }

    fn compact(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || match &mut *self.0.write()? {
            AnyIndex::Cagra(index) => index.compact(),
            AnyIndex::Ivf(_) => Ok(()),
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
            match (&mut *ours, &*theirs) {
                (AnyIndex::Ivf(ours), AnyIndex::Ivf(theirs)) => ours.merge(theirs),
                _ => refuse("only IVF indexes can be merged; add the rows instead"),
            }
        })
    }

    fn reconstruct(&self, py: Python<'_>, ids: Tensor, mut out: Tensor) -> PyResult<()> {
        released(py, || out.fill(&self.0.read()?.reconstruct(ids.view()?.into())?))
    }

    /// Returns whether some query found nothing.
    fn search(
        &self,
        py: Python<'_>,
        queries: Tensor,
        mut out: Room,
        originals: Option<Tensor>,
        effort: Effort,
    ) -> PyResult<bool> {
        let settings = effort.into();
        released(py, || {
            let (index, queries, mut found) = (self.0.read()?, queries.vectors()?, out.neighbors()?);
            let originals = originals.as_ref().map(Tensor::vectors).transpose()?;
            // With no queries there is no batch, but their dimension and the settings are still checked.
            if queries.rows() == 0 {
                return index.search_into(queries, originals, &settings, found).map(|()| false);
            }
            short_batches(index.device(), queries.rows(), 1 << 20).try_for_each(|batch| {
                let batch = batch?;
                index.search_into(
                    queries.slice_rows(batch.clone())?,
                    originals,
                    &settings,
                    found.slice(batch),
                )
            })?;
            any_found_nothing(out.0.view()?)
        })
    }

    fn range_search<'py>(
        &self,
        py: Python<'py>,
        queries: Tensor,
        radius: f32,
        effort: Effort,
    ) -> PyResult<Ranges<'py>> {
        let settings = effort.into();
        ranges(py, &released(py, || self.0.read()?.range_search(queries.vectors()?, radius, &settings))?)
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
        let tuned = released(py, || {
            self.0.read()?.tune(
                originals.as_ref().map(Tensor::vectors).transpose()?,
                queries.vectors()?,
                &params,
            )
        })?;
        let trial = |point: &Point| (point.effort, point.oversample, point.recall, point.speed);
        Ok((trial(&tuned.best), tuned.reached, tuned.points.iter().map(trial).collect()))
    }
}
