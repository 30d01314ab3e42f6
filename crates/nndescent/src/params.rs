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

/// How to build a graph.
#[derive(Clone, Debug)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
pub struct GraphParams<'a> {
    pub(crate) metric: Metric,
    pub(crate) seed: u64,
    pub(crate) include_self: bool,
    pub(crate) start: Start<'a>,
    pub(crate) target_recall: f64,
    pub(crate) recall_sample: usize,
    pub(crate) max_rounds: usize,
    pub(crate) exact_below: Option<usize>,
}

impl Default for GraphParams<'_> {
    fn default() -> Self {
        Self {
            metric: Metric::L2,
            seed: 0,
            include_self: false,
            start: Start::Cells,
            target_recall: 0.99,
            recall_sample: 512,
            max_rounds: 100,
            exact_below: None,
        }
    }
}

impl<'a> GraphParams<'a> {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How nearness is measured. The default is [`Metric::L2`].
    #[must_use]
    pub fn metric(self, metric: Metric) -> Self {
        Self { metric, ..self }
    }

    /// Decides every random choice. The default is 0.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether each row comes first in its own list, before its `k − 1` nearest others, as UMAP wants it.
    /// The default is false.
    #[must_use]
    pub fn include_self(self, include_self: bool) -> Self {
        Self { include_self, ..self }
    }

    /// Where the descent starts. The default is [`Start::Cells`].
    #[must_use]
    pub fn start(self, start: Start<'a>) -> Self {
        Self { start, ..self }
    }

    /// The descent stops once the sample shows that the recall is at least this, or once it no longer rises.
    /// The default is 0.99.
    #[must_use]
    pub fn target_recall(self, target_recall: f64) -> Self {
        Self { target_recall, ..self }
    }

    /// How many rows get an exact search, from which recall is estimated. The default is 512. With none there is
    /// no estimate, and the descent stops when few entries change.
    #[must_use]
    pub fn recall_sample(self, rows: usize) -> Self {
        Self { recall_sample: rows, ..self }
    }

    /// The most rounds of descent. The default is 100.
    #[must_use]
    pub fn max_rounds(self, max_rounds: usize) -> Self {
        Self { max_rounds, ..self }
    }

    /// With fewer rows than this, the graph comes from exact search; 0 switches that off. By default exact search
    /// is used where it is about as quick. It is always used for a `k` above 1,024.
    #[must_use]
    pub fn exact_below(self, rows: usize) -> Self {
        Self { exact_below: Some(rows), ..self }
    }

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
