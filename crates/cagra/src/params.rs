//! What users may choose.

use warpnear_index::Request;
use warpnear_search::Filter;
use warpnear_tensor::{Error, MAX_ROWS, Metric, Result};

const MAX_DEGREE: usize = 512;
const MAX_INTERMEDIATE_DEGREE: usize = 2 * MAX_DEGREE;
const LEAST_DEFAULT_WIDTH: usize = 64;

/// How to build an index.
#[derive(Clone, Debug)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
pub struct IndexParams {
    metric: Metric,
    degree: usize,
    intermediate_degree: Option<usize>,
    seed: u64,
}

impl Default for IndexParams {
    fn default() -> Self {
        Self { metric: Metric::L2, degree: 32, intermediate_degree: None, seed: 0 }
    }
}

impl IndexParams {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How nearness is measured. The default is [`Metric::L2`].
    #[must_use]
    pub fn metric(self, metric: Metric) -> Self {
        Self { metric, ..self }
    }

    /// How many links each row has, from 2 to 512. The default is 32. More suit hard data and very high recall.
    #[must_use]
    pub fn degree(self, degree: usize) -> Self {
        Self { degree, ..self }
    }

    /// How many of a row's nearest neighbours its links are chosen from: from the degree to 1,024. The default is
    /// twice the degree.
    #[must_use]
    pub fn intermediate_degree(self, neighbors: usize) -> Self {
        Self { intermediate_degree: Some(neighbors), ..self }
    }

    /// Decides every random choice. The default is 0.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub(crate) fn checked(&self) -> Result<Config> {
        let Self { metric, degree, intermediate_degree, seed } = *self;
        Error::check_range("the degree", degree, 2..=MAX_DEGREE)?;
        let intermediate_degree = intermediate_degree.unwrap_or(2 * degree);
        Error::check_range("the intermediate degree", intermediate_degree, degree..=MAX_INTERMEDIATE_DEGREE)?;
        Ok(Config { metric, degree, intermediate_degree, seed })
    }
}

/// [`IndexParams`] that are complete and valid.
#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub metric: Metric,
    pub degree: usize,
    pub intermediate_degree: usize,
    pub seed: u64,
}

/// How to search.
#[derive(Clone, Debug, Default)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
pub struct SearchParams {
    pub(crate) width: Option<usize>,
    pub(crate) filter: Option<Filter>,
}

impl SearchParams {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many rows a walk keeps in hand. A wider one finds more and takes longer. A width below `k` counts as
    /// `k`.
    ///
    /// The default is twice `k`, but at least 64; and where such a walk would follow more links than there are rows, the
    /// search is exact.
    #[must_use]
    pub fn width(mut self, width: usize) -> Self {
        self.width = Some(width);
        self
    }

    /// Returns only rows whose ids the filter allows, and `k` of them whenever the index has that many.
    #[must_use]
    pub fn filter(mut self, filter: &Filter) -> Self {
        self.filter = Some(filter.clone());
        self
    }

    pub(crate) fn request(&self) -> Request<'static> {
        Request::new().effort(WIDTH, self.width).among(self.filter.as_ref())
    }
}

pub(crate) const WIDTH: &str = "width";

/// That of a search which has `asked` for this, in an index with `rows` of `degree` links each.
pub(crate) fn width_for(asked: Option<usize>, k: usize, rows: usize, degree: usize) -> Result<usize> {
    let usual = k.saturating_mul(2).max(LEAST_DEFAULT_WIDTH);
    let width = asked.unwrap_or(if rows / degree < usual { MAX_ROWS } else { usual });
    Error::check_range("the width", width, 1..=usize::MAX)?;
    Ok(width.max(k).min(MAX_ROWS))
}
