//! The parameters of building and searching.

use warpnear_index::Request;
use warpnear_quant::Codec;
use warpnear_search::Filter;
use warpnear_tensor::{ElementType, Error, Metric, Result};

use crate::IdStorage;

/// How to train an index.
#[derive(Clone, Debug)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
pub struct IndexParams {
    pub(crate) lists: Option<usize>,
    pub(crate) metric: Metric,
    pub(crate) codec: Codec,
    residual: Option<bool>,
    pub(crate) seed: u64,
    pub(crate) iterations: usize,
    pub(crate) training_rows_per_list: usize,
    pub(crate) element_type: Option<ElementType>,
    pub(crate) id_storage: IdStorage,
}

impl Default for IndexParams {
    fn default() -> Self {
        Self {
            lists: None,
            metric: Metric::default(),
            codec: Codec::Flat,
            residual: None,
            seed: 0,
            iterations: 12,
            training_rows_per_list: 256,
            element_type: None,
            id_storage: IdStorage::default(),
        }
    }
}

impl IndexParams {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The number of lists. The default is the square root of the number of training rows.
    #[must_use]
    pub fn lists(mut self, lists: usize) -> Self {
        self.lists = Some(lists);
        self
    }

    /// How nearness is measured. The default is [`Metric::L2`].
    ///
    /// Rows are divided into lists by angle under `cosine`, and by L2 under every other metric.
    #[must_use]
    pub fn metric(mut self, metric: Metric) -> Self {
        self.metric = metric;
        self
    }

    /// How rows are stored. The default is [`Codec::Flat`].
    ///
    /// Under `cosine`, every other codec stores rows at unit length.
    #[must_use]
    pub fn codec(mut self, codec: Codec) -> Self {
        self.codec = codec;
        self
    }

    /// Whether the codec stores a row's difference from its list's centroid, which is more accurate than the
    /// row itself. By default it does, unless it is `flat`, `sq8-direct` or `sq8-signed`, which cannot.
    #[must_use]
    pub fn residual(mut self, residual: bool) -> Self {
        self.residual = Some(residual);
        self
    }

    /// Decides every random choice of training. The default is 0.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// How many times k-means moves the centroids. The default is 12.
    #[must_use]
    pub fn iterations(mut self, iterations: usize) -> Self {
        self.iterations = iterations;
        self
    }

    /// The centroids are trained on a sample of at most this many rows for each list. The default is 256.
    #[must_use]
    pub fn training_rows_per_list(mut self, rows: usize) -> Self {
        self.training_rows_per_list = rows;
        self
    }

    /// What a flat index stores its rows as. The default is the type of the training rows, or `f32` if there
    /// are none. An index of `f32` takes rows of every type; any other takes only its own.
    #[must_use]
    pub fn element_type(mut self, element_type: ElementType) -> Self {
        self.element_type = Some(element_type);
        self
    }

    /// Where ids are kept. The default is [`IdStorage::Device64`].
    #[must_use]
    pub fn id_storage(mut self, id_storage: IdStorage) -> Self {
        self.id_storage = id_storage;
        self
    }

    pub(crate) fn is_residual(&self) -> bool {
        self.residual.unwrap_or(self.codec.suits_residuals())
    }

    /// Checks that the parameters suit each other, and vectors of `dim` dimensions.
    pub(crate) fn check(&self, dim: usize) -> Result<()> {
        self.codec.check(dim, self.metric)?;
        if self.is_residual() && !self.codec.suits_residuals() {
            return Err(Error::InvalidInput(format!(
                "{} cannot store residuals; leave `residual` unset, or use a codec such as sq8",
                self.codec
            )));
        }
        Ok(())
    }
}

/// How to search an index.
#[derive(Clone, Debug)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
pub struct SearchParams {
    pub(crate) probes: Option<usize>,
    pub(crate) oversample: f64,
    pub(crate) filter: Option<Filter>,
}

impl Default for SearchParams {
    fn default() -> Self {
        Self { probes: None, oversample: 4.0, filter: None }
    }
}

impl SearchParams {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many of the nearest lists each query reads. The default is the [index's](crate::Index::probes).
    ///
    /// If neither is set, a query reads one list in 32, at least 8, and enough to hold `k` rows.
    #[must_use]
    pub fn probes(mut self, probes: usize) -> Self {
        self.probes = Some(probes);
        self
    }

    /// How many candidates [`search_and_refine`](crate::Index::search_and_refine) takes for each result.
    /// The default is 4.
    #[must_use]
    pub fn oversample(mut self, factor: f64) -> Self {
        self.oversample = factor;
        self
    }

    /// Returns only rows whose ids the filter allows, and `k` of them whenever the index has that many.
    ///
    /// The search probes more lists, the fewer rows are allowed. Where they are very few, it compares each query
    /// with them all.
    #[must_use]
    pub fn filter(mut self, filter: &Filter) -> Self {
        self.filter = Some(filter.clone());
        self
    }

    pub(crate) fn request(&self) -> Request<'static> {
        Request::new().effort(PROBES, self.probes).among(self.filter.as_ref())
    }
}

pub(crate) const PROBES: &str = "probes";

pub(crate) fn check_probes(probes: usize) -> Result<usize> {
    match probes {
        0 => Err(Error::InvalidInput("probes is 0; a search must probe at least 1 list".into())),
        probes => Ok(probes),
    }
}
