//! A filter for each query of a batch.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use warpnear_core::internal::{reserved, try_collect, try_extend, try_vec};
use warpnear_core::{Error, Result};

use super::{AddressMap, Filter};

/// A [`Filter`] for each query of a batch. Clones are cheap.
///
/// Queries whose filters are clones of one are answered together, so make each distinct filter only once.
#[derive(Clone)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(into = "Listed", try_from = "Listed")
)]
pub struct Filters(Arc<Listed>);

#[derive(Clone)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
struct Listed {
    distinct: Vec<Filter>,
    /// Each query's place in those.
    choices: Vec<u32>,
}

/// Some queries, numbered from the first of them and sorted by their filters.
pub struct FilterGroups<'a> {
    distinct: &'a [Filter],
    order: Vec<u32>,
    /// Where each filter's queries end in that order.
    ends: Vec<u32>,
}

impl Filters {
    /// The filters of the first query, the second and so on. [`Filter::all`] leaves a query free.
    pub fn new(filters: impl IntoIterator<Item: Borrow<Filter>>) -> Result<Self> {
        let (mut places, mut distinct, mut choices) = (AddressMap::default(), Vec::new(), Vec::new());
        for filter in filters {
            let filter = filter.borrow();
            reserved::<(usize, u32)>(places.try_reserve(1), places.len())?;
            let identity = if filter.allows_all() { 0 } else { Arc::as_ptr(&filter.0).addr() };
            let place = *places.entry(identity).or_insert(distinct.len() as u32);
            if distinct.len() < places.len() {
                try_extend(&mut distinct, [filter.clone()])?;
            }
            try_extend(&mut choices, [place])?;
        }
        Self::chosen(distinct, choices)
    }

    /// Each query's choice among some distinct filters.
    #[doc(hidden)]
    pub fn chosen(distinct: Vec<Filter>, choices: Vec<u32>) -> Result<Self> {
        Listed { distinct, choices }.try_into()
    }

    /// The number of queries that it has filters for.
    pub fn queries(&self) -> usize {
        self.0.choices.len()
    }

    /// Those of some of its queries.
    #[doc(hidden)]
    pub fn of_some(&self, queries: &[u32]) -> Result<Self> {
        Self::new(queries.iter().map(|&query| &self.0.distinct[self.0.choices[query as usize] as usize]))
    }

    #[doc(hidden)]
    pub fn groups(&self, queries: Range<usize>) -> Result<FilterGroups<'_>> {
        let (distinct, choices) = (&self.0.distinct, &self.0.choices[queries]);
        let (mut ends, mut order) = (try_vec::<u32>(distinct.len())?, try_vec(choices.len())?);
        choices.iter().for_each(|&choice| ends[choice as usize] += 1);
        ends.iter_mut().fold(0, |start, size| start + std::mem::replace(size, start));
        for (query, &choice) in (0..).zip(choices) {
            order[ends[choice as usize] as usize] = query;
            ends[choice as usize] += 1;
        }
        Ok(FilterGroups { distinct, order, ends })
    }
}

impl FilterGroups<'_> {
    /// Each filter that has queries, with those in ascending order.
    pub fn to_vec(&self) -> Result<Vec<(&Filter, &[u32])>> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        let queries = starts.zip(&self.ends).map(|(start, &end)| &self.order[start as usize..end as usize]);
        try_collect(self.distinct.iter().zip(queries).filter(|(_, queries)| !queries.is_empty()))
    }
}

impl TryFrom<Listed> for Filters {
    type Error = Error;

    fn try_from(listed: Listed) -> Result<Self> {
        Error::check_range("the number of filters", listed.choices.len(), 0..=u32::MAX as usize)?;
        match listed.choices.iter().find(|&&choice| choice as usize >= listed.distinct.len()) {
            None => Ok(Self(listed.into())),
            Some(choice) => Err(Error::InvalidInput(format!(
                "a query has the filter {choice}, but there are {}; number them from 0",
                listed.distinct.len()
            ))),
        }
    }
}

impl From<Filters> for Listed {
    fn from(filters: Filters) -> Self {
        Arc::unwrap_or_clone(filters.0)
    }
}

impl fmt::Debug for Filters {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Filters({} for {} queries)", self.0.distinct.len(), self.queries())
    }
}
