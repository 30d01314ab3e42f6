//! What users may choose.

use warpnear_index::Request;
use warpnear_search::{Filter, Filters};
use warpnear_tensor::{Error, Metric, Result};

/// How many links a row may have room for.
pub const DEGREES: std::ops::RangeInclusive<usize> = 2..=512;
const MAX_INTERMEDIATE_DEGREE: usize = 2 * *DEGREES.end();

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
        /// Whether a card holds only the codes and the links, and reads the rows themselves from the host's memory. Results
        /// are as exact, but come more slowly. The default is false.
        host_originals: bool = false,
        /// Whether a CPU keeps a short code for each link, where a trial shows that to make walks quicker. An index of
        /// f32 rows then takes up to twice the memory. The default is true.
        link_codes: bool = true,
        /// Decides every random choice. The default is 0.
        seed: u64 = 0,
    }
}

impl IndexParams {
    pub(crate) fn checked(&self) -> Result<Config> {
        let Self { metric, degree, intermediate_degree, host_originals, link_codes, seed } = *self;
        Error::check_range("the degree", degree, DEGREES)?;
        let intermediate_degree = intermediate_degree.unwrap_or(2 * degree);
        Error::check_range("the intermediate degree", intermediate_degree, degree..=MAX_INTERMEDIATE_DEGREE)?;
        Ok(Config {
            metric,
            degree,
            intermediate_degree,
            host_originals,
            link_codes,
            seed,
            least_width: None,
        })
    }
}

/// [`IndexParams`] that are complete and valid.
#[derive(Clone, Copy)]
pub(crate) struct Config {
    pub metric: Metric,
    pub degree: usize,
    pub intermediate_degree: usize,
    pub host_originals: bool,
    pub link_codes: bool,
    pub seed: u64,
    /// A Faiss file's `efSearch`: no search that names no effort is narrower.
    pub least_width: Option<usize>,
}

warpnear_core::params! {
    /// How to search.
    pub struct SearchParams {
        /// The share of the true neighbours to find on average, which decides the width. Where walks would be slower, the
        /// search is exact.
        ///
        /// With neither this nor a width it is 0.95, and the width at least 64 and twice `k`.
        recall: f64,
        /// How many rows a walk keeps in hand, in place of a recall. A wider one finds more and takes longer. A width below
        /// `k` counts as `k`.
        width: usize,
        /// Returns only rows whose ids the filter allows, and `k` of them whenever the index has that many.
        filter: Filter as &Filter,
        /// A filter for each query, in place of one for all.
        filters: Filters as &Filters,
    }
}

impl SearchParams {
    pub(crate) fn request(&self) -> Request<'static> {
        Request::new()
            .effort(WIDTH, self.width)
            .reaching(self.recall)
            .among(self.filter.as_ref())
            .each_among(self.filters.as_ref())
    }
}

pub(crate) const WIDTH: &str = "width";
