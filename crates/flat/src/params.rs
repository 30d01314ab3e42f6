//! What users may choose.

use warpnear_index::Request;

use crate::{ElementType, Filter, Metric};

/// How to make an index.
#[derive(Clone, Debug, Default)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
pub struct IndexParams {
    pub(crate) metric: Metric,
    pub(crate) element_type: Option<ElementType>,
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

    /// What the rows are stored as. The default is the type of the first rows, or `f32` if there are none. An index
    /// of `f32` takes rows of every type; any other takes only its own.
    #[must_use]
    pub fn element_type(self, element_type: ElementType) -> Self {
        Self { element_type: Some(element_type), ..self }
    }
}

/// How to search.
#[derive(Clone, Debug, Default)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
pub struct SearchParams {
    filter: Option<Filter>,
}

impl SearchParams {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns only rows whose ids the filter allows.
    #[must_use]
    pub fn filter(self, filter: &Filter) -> Self {
        Self { filter: Some(filter.clone()) }
    }

    pub(crate) fn request(&self) -> Request<'static> {
        Request::new().among(self.filter.as_ref())
    }
}
