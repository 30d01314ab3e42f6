//! What users may choose.

use warpnear_index::Request;

use crate::{ElementType, Filter, Filters, Metric};

warpnear_core::params! {
    /// How to make an index.
    pub struct IndexParams {
        /// How nearness is measured. The default is [`Metric::L2`].
        metric: Metric = Metric::L2,
        /// What the rows are stored as. The default is the type of the first rows, or if there are none `f32`, and `u8`
        /// under `hamming`. An index of `f32` takes rows of every type; any other takes only its own.
        element_type: ElementType,
    }
}

warpnear_core::params! {
    /// How to search.
    pub struct SearchParams {
        /// Returns only rows whose ids the filter allows.
        filter: Filter as &Filter,
        /// A filter for each query, in place of one for all.
        filters: Filters as &Filters,
        /// For code that searches any kind. An exact search reaches every recall.
        recall: f64,
    }
}

impl SearchParams {
    pub(crate) fn request(&self) -> Request<'static> {
        Request::new().reaching(self.recall).among(self.filter.as_ref()).each_among(self.filters.as_ref())
    }
}
