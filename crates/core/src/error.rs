//! The one error type.

use std::path::PathBuf;

/// The result of any warpnear call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message gives the offending values and, where there is one, a remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)] // each message explains its fields
pub enum Error {
    /// There is no driver, no such card, or the card is too old.
    #[error("cannot use CUDA: {reason}")]
    CudaUnavailable { reason: String },

    /// The driver or a kernel failed.
    #[error("the device failed to {action}: {reason}")]
    Device { action: String, reason: String },

    /// An allocation failed.
    #[error(
        "out of memory on {device}: cannot allocate {bytes} bytes; free some, \
         lower the scratch budget or work in smaller batches"
    )]
    OutOfMemory { device: String, bytes: usize },

    /// Vectors of different lengths met.
    #[error("the {what} have {found} dimensions, but {expected} are needed; supply vectors of one length")]
    DimensionMismatch { what: &'static str, found: usize, expected: usize },

    /// A size is outside what warpnear supports.
    #[error("{what} is {value}, but must be from {least} to {most}")]
    OutOfRange { what: &'static str, value: u64, least: u64, most: u64 },

    /// Training needs more finite rows than it was given.
    #[error(
        "cannot train {centroids} {what} from {rows} finite vectors; \
         supply at least {centroids} vectors or ask for fewer {what}"
    )]
    TooFewTrainingVectors { rows: usize, centroids: usize, what: &'static str },

    /// A candidate for refinement names no row.
    #[error(
        "candidate {candidate} of query {query} is not one of the data set's {rows} rows; \
         candidates are row numbers from 0, or -1 for none"
    )]
    NoSuchCandidate { query: usize, candidate: i64, rows: usize },

    /// The caller's progress function asked for the work to stop.
    #[error("the work was cancelled")]
    Cancelled,

    /// Any other argument is wrong.
    #[error("{0}")]
    InvalidInput(String),

    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },

    /// A file's content is wrong.
    #[error("{}: {reason}", path.display())]
    InvalidFile { path: PathBuf, reason: String },
}

impl Error {
    /// Fails with [`Error::OutOfRange`] unless `value` is in `range`.
    #[doc(hidden)]
    pub fn check_range(
        what: &'static str,
        value: usize,
        range: std::ops::RangeInclusive<usize>,
    ) -> Result<()> {
        if range.contains(&value) {
            return Ok(());
        }
        Err(Self::OutOfRange {
            what,
            value: value as u64,
            least: *range.start() as u64,
            most: *range.end() as u64,
        })
    }
}
