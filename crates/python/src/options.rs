//! The options of building and searching an index.

use pyo3::prelude::*;
use warpnear::ivf::IdStorage;
use warpnear::{Error, Request, Result, cagra, ivf};

use crate::filters::Among;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct IvfOptions {
    metric: String,
    lists: Option<usize>,
    codec: String,
    residual: Option<bool>,
    id_storage: String,
    originals: Option<String>,
    originals_codec: String,
    seed: u64,
    /// Whether rows from elsewhere go to the device in one piece, though they exceed its scratch budget.
    pub copies_rows: bool,
    /// Whether the rows are added next, and so must fit.
    pub takes_rows: bool,
}

impl IvfOptions {
    pub fn params(&self) -> Result<ivf::IndexParams> {
        let Some(&(storage, _)) = IdStorage::NAMES.iter().find(|(_, name)| *name == self.id_storage) else {
            let (given, known) = (&self.id_storage, IdStorage::NAMES.map(|(_, name)| name).join(", "));
            return Err(Error::InvalidInput(format!("unknown id storage `{given}`; use one of {known}")));
        };
        let params = ivf::IndexParams::new().metric(self.metric.parse()?).codec(self.codec.parse()?);
        let params = self.lists.into_iter().fold(params.seed(self.seed), ivf::IndexParams::lists);
        let originals = self.originals.as_deref().map(str::parse).transpose()?;
        let params = originals.into_iter().fold(params, ivf::IndexParams::originals);
        let params = params.originals_codec(self.originals_codec.parse()?);
        Ok(self.residual.into_iter().fold(params.id_storage(storage), ivf::IndexParams::residual))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct CagraOptions {
    metric: String,
    degree: usize,
    intermediate_degree: Option<usize>,
    originals: String,
    link_codes: bool,
    seed: u64,
}

impl CagraOptions {
    pub fn params(&self) -> Result<cagra::IndexParams> {
        let params =
            cagra::IndexParams::new().metric(self.metric.parse()?).degree(self.degree).seed(self.seed);
        let params = params.host_originals(self.originals.parse::<ivf::Originals>()? == ivf::Originals::Host);
        let params = params.link_codes(self.link_codes);
        Ok(self.intermediate_degree.into_iter().fold(params, cagra::IndexParams::intermediate_degree))
    }
}

/// The probes, the width, the oversampling, the filter and the recall of a search.
#[derive(FromPyObject)]
pub struct SearchOptions(pub Option<usize>, pub Option<usize>, Option<f64>, Option<Among>, Option<f64>);

impl SearchOptions {
    pub fn request(&self) -> Request<'static> {
        let Self(probes, width, oversample, filter, recall) = self;
        let request = Request::new().effort("probes", *probes).effort("width", *width).reaching(*recall);
        let request = oversample.iter().copied().fold(request, Request::oversample);
        match filter {
            Some(Among::One(filter)) => request.filter(&filter.get().0),
            Some(Among::Each(filters)) => request.filters(&filters.get().0),
            None => request,
        }
    }
}
