//! What users may choose.

use warpnear_tensor::{Error, MatrixView, Metric, Result};

/// Where the descent starts.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Start<'a> {
    /// From each row's nearest rows within the k-means cells around it.
    #[default]
    Cells,
    /// From random neighbours.
    Random,
    /// From the caller's graph, on any device: any number of row numbers for each row, with −1 for none.
    /// Serialising it is an error.
    #[cfg_attr(feature = "serde", serde(skip))]
    Graph(MatrixView<'a, i64>),
}

warpnear_core::params! {
    /// How to build a graph.
    pub struct GraphParams<'a> {
        /// How nearness is measured. The default is [`Metric::L2`].
        metric: Metric = Metric::L2,
        /// Decides every random choice. The default is 0.
        seed: u64 = 0,
        /// Whether each row comes first in its own list, before its `k − 1` nearest others, as UMAP wants it.
        /// The default is false.
        include_self: bool = false,
        /// Where the descent starts. The default is [`Start::Cells`].
        start: Start<'a> = Start::Cells,
        /// The descent stops once the sample shows that the recall is at least this, or once it no longer rises.
        /// The default is 0.99.
        target_recall: f64 = 0.99,
        /// How many rows get an exact search, from which recall is estimated. The default is 512. With none there is
        /// no estimate, and the descent stops when few entries change.
        recall_sample: usize = 512,
        /// The most rounds of descent. The default is 100.
        max_rounds: usize = 100,
        /// With fewer rows than this, the graph comes from exact search; 0 switches that off. By default exact search
        /// is used where it is about as quick. It is always used for a `k` above 1,024.
        exact_below: usize,
    }
}

impl GraphParams<'_> {
    pub(crate) fn check(&self, rows: usize) -> Result<()> {
        if !(0.0..=1.0).contains(&self.target_recall) {
            let target = self.target_recall;
            return Err(Error::InvalidInput(format!(
                "the target recall is {target}, but must be from 0 to 1"
            )));
        }
        match self.start {
            Start::Graph(graph) if graph.rows() != rows => Err(Error::InvalidInput(format!(
                "the starting graph has {} rows for {rows} vectors; supply a row for each",
                graph.rows()
            ))),
            _ => Ok(()),
        }
    }
}
