//! How to search an index of any kind.

use crate::{Filter, Filters, Vectors};

/// How hard an [`Index`](crate::Index) of any kind looks, among which ids, and what it refines with.
#[derive(Clone, Debug, Default)]
pub struct Request<'a> {
    /// The name of a kind's knob, and its setting.
    pub(crate) effort: Option<(&'static str, usize)>,
    pub(crate) recall: Option<f64>,
    pub(crate) filter: Option<Filter>,
    pub(crate) filters: Option<Filters>,
    pub(crate) originals: Option<Vectors<'a>>,
    pub(crate) oversample: Option<f64>,
    /// The same, but no error where nothing refines.
    pub(crate) spare_oversample: Option<f64>,
}

impl<'a> Request<'a> {
    /// The index's defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The share of the true neighbours to find on average, in place of `probes` or a `width`. The default is 0.95.
    #[must_use]
    pub fn recall(self, recall: f64) -> Self {
        self.reaching(Some(recall))
    }

    /// How many lists of an IVF index each query reads. For CAGRA it is an error, and a flat index reads all.
    #[must_use]
    pub fn probes(self, probes: usize) -> Self {
        self.effort("probes", Some(probes))
    }

    /// How many rows a walk through a CAGRA index keeps in hand. For IVF it is an error.
    #[must_use]
    pub fn width(self, width: usize) -> Self {
        self.effort("width", Some(width))
    }

    /// Returns only rows whose ids the filter allows, and `k` of them whenever the index has that many.
    #[must_use]
    pub fn filter(self, filter: &Filter) -> Self {
        self.among(Some(filter))
    }

    /// The same with a filter for each query, in place of one for all.
    #[must_use]
    pub fn filters(self, filters: &Filters) -> Self {
        self.each_among(Some(filters))
    }

    /// Takes [more](Self::oversample) than `k` candidates, and returns the `k` whose original vectors are nearest, with
    /// their exact distances.
    ///
    /// The index's ids must be row numbers of `originals`, which may be on the device, in host memory or in a mapped
    /// file. They are not copied. A sample of them is compared with the index's rows, and other vectors are an error.
    #[must_use]
    pub fn refine(self, originals: impl Into<Vectors<'a>>) -> Self {
        Self { originals: Some(originals.into()), ..self }
    }

    /// How many candidates the original vectors rank for each result. By default they are as many as the recall needs,
    /// but 4 for those of [`refine`](Self::refine) under a fixed effort.
    #[must_use]
    pub fn oversample(self, factor: f64) -> Self {
        Self { oversample: Some(factor), ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn effort(self, knob: &'static str, setting: Option<usize>) -> Self {
        Self { effort: setting.map(|setting| (knob, setting)).or(self.effort), ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn reaching(self, recall: Option<f64>) -> Self {
        Self { recall, ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn oversample_if_refined(self, factor: Option<f64>) -> Self {
        Self { spare_oversample: factor, ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn among(self, filter: Option<&Filter>) -> Self {
        Self { filter: filter.cloned(), ..self }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn each_among(self, filters: Option<&Filters>) -> Self {
        Self { filters: filters.cloned(), ..self }
    }
}
