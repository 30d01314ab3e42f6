//! The parameters of building and searching.

use warpnear_index::Request;
use warpnear_quant::Codec;
use warpnear_search::{Filter, Filters};
use warpnear_tensor::{ElementType, Error, Metric, Result};

use crate::originals::check_codec;
use crate::{IdStorage, Originals};

warpnear_core::params! {
    /// How to train an index.
    pub struct IndexParams {
        /// The number of lists. For n training rows the default is √n, and past a million n^⅔ / 10. An index that is flat or
        /// keeps its originals then needs no rows to start, and trains again as it grows or drifts.
        lists: usize,
        /// How nearness is measured. The default is [`Metric::L2`].
        ///
        /// Rows are divided into lists by angle under `cosine`, and by L2 under every other metric.
        metric: Metric = Metric::L2,
        /// How rows are stored. The default is [`Codec::Flat`].
        ///
        /// Under `cosine`, every other codec stores rows at unit length.
        codec: Codec = Codec::Flat,
        /// Whether the codec stores a row's difference from its list's centroid, which is more accurate than the
        /// row itself. By default it does, unless it is `flat`, `sq8-direct` or `sq8-signed`, which cannot.
        residual: bool,
        /// Decides every random choice of training. The default is 0.
        seed: u64 = 0,
        /// How many times k-means moves the centroids. The default is 12.
        iterations: usize = 12,
        /// The centroids are trained on a sample of at most this many rows for each list. The default is 256.
        training_rows_per_list: usize = 256,
        /// Keeps the rows themselves beside their codes. Every search is then refined, and gives exact distances.
        originals: Originals,
        /// How those are kept. The default, [`Codec::Flat`], keeps their type. `f16` and `bf16` round rows of any type, and
        /// distances are then exact for the rounded rows. `rq8`, on the host, takes a byte a value and gives close estimates.
        originals_codec: Codec = Codec::Flat,
        /// What a flat index stores its rows as, and another its originals. The default is the type of the training rows, or `f32` if there
        /// are none. An index of `f32` takes rows of every type; any other takes only its own.
        element_type: ElementType,
        /// Where ids are kept. The default is [`IdStorage::Device64`].
        id_storage: IdStorage = IdStorage::Device64,
    }
    // How many rows the training rows are a sample of.
    internal { all_rows: Option<usize> }
}

impl IndexParams {
    pub(crate) fn is_residual(&self) -> bool {
        self.residual.unwrap_or(self.codec.suits_residuals())
    }

    /// Checks that the parameters suit each other, and vectors of `dim` dimensions.
    pub(crate) fn check(&self, dim: usize) -> Result<()> {
        self.codec.check(dim, self.metric)?;
        check_codec(self.originals, self.originals_codec, self.metric)?;
        if self.is_residual() && !self.codec.suits_residuals() {
            return Err(Error::InvalidInput(format!(
                "{} cannot store residuals; leave `residual` unset, or use a codec such as sq8",
                self.codec
            )));
        }
        Ok(())
    }
}

warpnear_core::params! {
    /// How to search an index.
    pub struct SearchParams {
        /// The share of the true neighbours to find on average, which decides each query's probes. Without originals, they
        /// are neighbours among the rows as those are stored.
        ///
        /// With neither this nor `probes`, a search takes the [index's probes](crate::Index::probes), or else asks for 0.95.
        recall: f64,
        /// How many of the nearest lists each query reads, in place of a recall.
        probes: usize,
        /// How many candidates the original vectors rank for each result. By default they are as many as the recall needs,
        /// but 4 in a [`search_and_refine`](crate::Index::search_and_refine) with fixed probes.
        oversample: f64,
        /// Returns only rows whose ids the filter allows, and `k` of them whenever the index has that many.
        ///
        /// The search probes more lists, the fewer rows are allowed. Where they are very few, it compares each query
        /// with them all.
        filter: Filter as &Filter,
        /// A filter for each query, in place of one for all.
        filters: Filters as &Filters,
    }
}

impl SearchParams {
    pub(crate) fn request(&self) -> Request<'static> {
        Request::new()
            .effort(PROBES, self.probes)
            .reaching(self.recall)
            .among(self.filter.as_ref())
            .each_among(self.filters.as_ref())
            .oversample_if_refined(self.oversample)
    }
}

pub(crate) const PROBES: &str = "probes";

pub(crate) fn check_probes(probes: usize) -> Result<usize> {
    match probes {
        0 => Err(Error::InvalidInput("probes is 0; a search must probe at least 1 list".into())),
        probes => Ok(probes),
    }
}
