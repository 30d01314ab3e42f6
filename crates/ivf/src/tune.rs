//! Choosing the probes and oversampling for a recall.

use warpnear_tensor::internal::Tuner;
use warpnear_tensor::tune::{TuneParams, Tuning};
use warpnear_tensor::{Filter, Result, Vectors};

use crate::{Codec, Index, SearchParams};

impl Index {
    /// Measures searches of the sample `queries`, and finds the quickest that reaches a recall.
    ///
    /// The index's ids must be row numbers of `originals`, as for [`search_and_refine`](Self::search_and_refine).
    /// The true neighbours are found among those rows that the index still has.
    pub fn tune<'a>(
        &self,
        originals: impl Into<Vectors<'a>>,
        queries: impl Into<Vectors<'a>>,
        params: &TuneParams,
    ) -> Result<Tuning<SearchParams>> {
        let (originals, queries, k) = (originals.into(), queries.into(), params.neighbors());
        self.check_originals(originals)?;
        queries.check_dim("queries", self.dim())?;
        let tuner = Tuner {
            device: self.device(),
            metric: self.metric(),
            originals,
            queries,
            params,
            present: Some(Filter::allow(self.all_ids()?)?),
            efforts: 1..=self.lists(),
            lossy: self.codec() != Codec::Flat || self.model.changes_input(),
        };
        tuner.run(|probes, oversample| {
            let mut search = SearchParams::new().probes(probes);
            search.filter = params.chosen_filter().cloned();
            let found = match oversample {
                Some(factor) => {
                    search = search.oversample(factor);
                    self.search_and_refine(originals, queries, k, &search)?
                }
                None => self.search(queries, k, &search)?,
            };
            Ok((search, found))
        })
    }
}
