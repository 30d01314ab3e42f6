//! What users may choose.

use warpnear_index::Request;
use warpnear_search::Filter;
use warpnear_tensor::{Error, MAX_ROWS, Metric, Result};

const MAX_DEGREE: usize = 512;
const MAX_INTERMEDIATE_DEGREE: usize = 2 * MAX_DEGREE;
const LEAST_DEFAULT_WIDTH: usize = 64;

warpnear_core::params! {
    /// How to build an index.
    pub struct IndexParams {
        /// How nearness is measured. The default is [`Metric::L2`].
        metric: Metric = Metric::L2,
        /// How many links each row has, from 2 to 512. The default is 32. More suit hard data and very high recall.
        degree: usize = 32,
        /// How many of a row's nearest neighbours its links are chosen from: from the degree to 1,024. The default is
        /// twice the degree.
        intermediate_degree: usize,
        /// Decides every random choice. The default is 0.
        seed: u64 = 0,
    }
}

impl IndexParams {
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

warpnear_core::params! {
    /// How to search.
    pub struct SearchParams {
        /// How many rows a walk keeps in hand. A wider one finds more and takes longer. A width below `k` counts as
        /// `k`.
        ///
        /// The default is twice `k`, but at least 64; and where such a walk would follow more links than there are rows, the
        /// search is exact.
        width: usize,
        /// Returns only rows whose ids the filter allows, and `k` of them whenever the index has that many.
        filter: Filter as &Filter,
    }
}

impl SearchParams {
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
