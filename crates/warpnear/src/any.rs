//! An index whose kind is known only at run time.

use std::path::Path;

use warpnear_store::internal::{Fields, read_file};

use crate::refine::{RefineParams, refine_into};
use crate::{
    AddReport, Column, Device, Error, Filter, Ids, Matrix, Metric, NeighborsMut, RangeNeighbors, Result,
    Vectors, cagra, faiss, ivf,
};

/// Either kind of index, with what both can do.
#[derive(Debug)]
#[allow(missing_docs, clippy::large_enum_variant)] // each is named after its module, and there are few
pub enum AnyIndex {
    Ivf(ivf::Index),
    Cagra(cagra::Index),
}

/// Evaluates an expression for whichever index there is.
macro_rules! either {
    ($any:expr, $index:ident => $expression:expr) => {
        match $any {
            AnyIndex::Ivf($index) => $expression,
            AnyIndex::Cagra($index) => $expression,
        }
    };
}

/// What a Faiss file held besides its index.
pub struct FaissFile {
    /// How many candidates it refines for each result.
    pub oversample: Option<f64>,
    /// The vectors that it refines with.
    pub originals: Option<Matrix<f32>>,
    /// What was left out.
    pub notes: Vec<String>,
    /// How to write it back, or why that would lose some of it.
    pub rewrite: Result<faiss::ExportParams>,
}

/// The search parameters of both kinds. Those of the other kind are an error.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)] // as in each kind's `SearchParams`
pub struct Settings {
    pub probes: Option<usize>,
    pub width: Option<usize>,
    pub oversample: Option<f64>,
    pub filter: Option<Filter>,
}

impl Settings {
    fn for_ivf(&self) -> Result<ivf::SearchParams> {
        refuse(self.width, "width is for CAGRA, and this is an IVF index; set probes")?;
        let params = self.probes.into_iter().fold(ivf::SearchParams::new(), ivf::SearchParams::probes);
        let params = self.oversample.into_iter().fold(params, ivf::SearchParams::oversample);
        Ok(self.filter.iter().fold(params, ivf::SearchParams::filter))
    }

    fn for_cagra(&self) -> Result<cagra::SearchParams> {
        refuse(self.probes, "probes are for IVF, and this is a CAGRA index; set width")?;
        let params = self.width.into_iter().fold(cagra::SearchParams::new(), cagra::SearchParams::width);
        Ok(self.filter.iter().fold(params, cagra::SearchParams::filter))
    }
}

fn refuse<T>(setting: Option<T>, reason: &str) -> Result<()> {
    setting.map_or(Ok(()), |_| Err(Error::InvalidInput(reason.into())))
}

#[allow(missing_docs)] // as on each kind
impl AnyIndex {
    /// Reads an index file of ours or of Faiss's.
    pub fn load(device: &Device, path: &Path) -> Result<(Self, Option<FaissFile>)> {
        read_file(path, |bytes| Self::from_bytes(device, bytes))
    }

    pub fn from_bytes(device: &Device, bytes: &[u8]) -> Result<(Self, Option<FaissFile>)> {
        if faiss::internal::is_faiss(bytes) {
            let imported = faiss::import_bytes(device, bytes)?;
            let rewrite = imported.export_params();
            let faiss::Imported { index, originals, notes, oversample, .. } = imported;
            return Ok((Self::Ivf(index), Some(FaissFile { oversample, originals, notes, rewrite })));
        }
        let fields = Fields::read(bytes)?;
        let index = match fields.choice("kind", [(false, "ivf"), (true, "cagra")])? {
            false => Self::Ivf(ivf::Index::from_fields(device, &fields)?),
            true => Self::Cagra(cagra::Index::from_fields(device, &fields)?),
        };
        Ok((index, None))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        either!(self, index => index.save(path))
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        either!(self, index => index.to_bytes())
    }

    /// Writes a Faiss file, with the probes or the width of `settings`.
    pub fn export(&self, path: &Path, settings: &Settings) -> Result<()> {
        let params =
            settings.probes.into_iter().fold(faiss::ExportParams::new(), faiss::ExportParams::probes);
        let params = settings.width.into_iter().fold(params, faiss::ExportParams::width);
        match self {
            Self::Ivf(_) => settings.for_ivf().map(drop)?,
            Self::Cagra(_) => settings.for_cagra().map(drop)?,
        }
        self.export_with(path, &params)
    }

    pub fn export_with(&self, path: &Path, params: &faiss::ExportParams) -> Result<()> {
        match self {
            Self::Ivf(index) => faiss::export_ivf(index, path, params),
            Self::Cagra(index) => faiss::export_cagra(index, path, params),
        }
    }

    pub fn to_device(&self, device: &Device) -> Result<Self> {
        match self {
            Self::Ivf(index) => index.to_device(device).map(Self::Ivf),
            Self::Cagra(index) => index.to_device(device).map(Self::Cagra),
        }
    }

    pub fn device(&self) -> &Device {
        either!(self, index => index.device())
    }

    pub fn rows(&self) -> usize {
        either!(self, index => index.len())
    }

    pub fn dim(&self) -> usize {
        either!(self, index => index.dim())
    }

    pub fn metric(&self) -> Metric {
        either!(self, index => index.metric())
    }

    pub fn next_id(&self) -> i64 {
        either!(self, index => index.next_id())
    }

    pub fn memory_bytes(&self) -> usize {
        either!(self, index => index.memory_bytes())
    }

    pub fn add(&mut self, rows: Vectors<'_>, ids: Ids<'_>) -> Result<AddReport> {
        either!(self, index => index.add_with_ids(rows, ids))
    }

    pub fn upsert(&mut self, rows: Vectors<'_>, ids: Column<'_, i64>) -> Result<AddReport> {
        either!(self, index => index.upsert(rows, ids))
    }

    pub fn remove(&mut self, ids: Column<'_, i64>) -> Result<usize> {
        either!(self, index => index.remove(ids))
    }

    pub fn reconstruct(&self, ids: Column<'_, i64>) -> Result<Matrix<f32>> {
        either!(self, index => index.reconstruct(ids))
    }

    /// Searches, and refines if there are `originals`.
    pub fn search_into(
        &self,
        queries: Vectors<'_>,
        originals: Option<Vectors<'_>>,
        settings: &Settings,
        out: NeighborsMut<'_>,
    ) -> Result<()> {
        let Some(originals) = originals else {
            refuse(
                settings.oversample,
                "oversampling needs the original vectors to refine with; supply them",
            )?;
            return match self {
                Self::Ivf(index) => index.search_into(queries, &settings.for_ivf()?, out),
                Self::Cagra(index) => index.search_into(queries, &settings.for_cagra()?, out),
            };
        };
        match self {
            Self::Ivf(index) => index.search_and_refine_into(originals, queries, &settings.for_ivf()?, out),
            Self::Cagra(index) => {
                index.check_originals(originals)?;
                let oversampling =
                    Settings { oversample: settings.oversample, ..Settings::default() }.for_ivf()?;
                let candidates = oversampling.candidates_for(out.k())?.min(index.len());
                let found = index.search(queries, candidates, &settings.for_cagra()?)?;
                refine_into(
                    index.device(),
                    originals,
                    queries,
                    &found.ids,
                    &RefineParams::new().metric(index.metric()),
                    out,
                )
            }
        }
    }

    pub fn range_search(
        &self,
        queries: Vectors<'_>,
        radius: f32,
        settings: &Settings,
    ) -> Result<RangeNeighbors> {
        match self {
            Self::Ivf(index) => index.range_search(queries, radius, &settings.for_ivf()?),
            Self::Cagra(_) => Err(Error::InvalidInput(
                "a CAGRA index has no search by radius; ask for k, or use IVF".into(),
            )),
        }
    }
}
