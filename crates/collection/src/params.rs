//! What users may choose.

use crate::{Error, Metric, Result};

warpnear_core::params! {
    /// How to make a collection.
    pub struct CollectionParams {
        /// How nearness is measured. The default is [`Metric::L2`].
        metric: Metric = Metric::L2,
        /// The share of the true neighbours that searches find on average. The default is 0.95, and at 1 they are exact.
        recall: f64 = 0.95,
        /// The most bytes that the index may take on its device between changes. The collection moves to more compact ones
        /// to stay within that, and refuses rows that none would hold.
        memory_limit: usize,
        /// Decides every random choice. The default is 0.
        seed: u64 = 0,
    }
    internal { most_flat_rows: Option<usize> }
}

impl CollectionParams {
    /// Lets small tests reach every index.
    #[doc(hidden)]
    #[must_use]
    pub fn most_flat_rows(self, rows: usize) -> Self {
        Self { most_flat_rows: Some(rows), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.recall > 0.0 && self.recall <= 1.0 {
            return Error::check_range("the memory limit", self.memory_limit.unwrap_or(1), 1..=usize::MAX);
        }
        Err(Error::InvalidInput(format!(
            "the recall is {}; make it above 0 and at most 1, such as 0.95",
            self.recall
        )))
    }
}
