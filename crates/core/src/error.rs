//! The one error type.

use std::io;
use std::path::PathBuf;

use crate::Device;

/// The result of any warpnear call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message gives the offending values and, where there is one, a remedy.
///
/// Messages and the text in fields are for people, and a later release may reword them.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no driver or no such card, the card is too old or busy, or the process is a forked child.
    #[error("cannot use CUDA: {reason}")]
    #[non_exhaustive]
    CudaUnavailable {
        /// Which of those it is.
        reason: String,
    },

    /// The driver or a kernel failed.
    #[error("the device failed to {action}: {reason}")]
    #[non_exhaustive]
    Device {
        /// What was asked of the device.
        action: String,
        /// Its answer.
        reason: String,
    },

    /// An allocation failed, or an index would not fit.
    #[error("out of memory on {device}: {}", account.clone().unwrap_or_else(|| failed_allocation(*bytes)))]
    #[non_exhaustive]
    OutOfMemory {
        /// The device's name, such as `cuda:0`.
        device: String,
        /// The size of the allocation, or what the index needs beyond what it has.
        bytes: usize,
        /// For an index: what it needs, what is free, and what would fit.
        account: Option<String>,
    },

    /// Vectors of different lengths met.
    #[error("the {what} have {found} dimensions, but {expected} are needed; supply vectors of one length")]
    #[non_exhaustive]
    DimensionMismatch {
        /// Which vectors are wrong, such as the queries.
        what: &'static str,
        /// Their length.
        found: usize,
        /// The length of the others.
        expected: usize,
    },

    /// A size is outside what warpnear supports.
    #[error("{what} is {value}, but must be from {least} to {most}")]
    #[non_exhaustive]
    OutOfRange {
        /// Which size it is.
        what: &'static str,
        /// What was given.
        value: u64,
        /// The least that is allowed.
        least: u64,
        /// The most that is allowed.
        most: u64,
    },

    /// Training needs more finite rows than it was given.
    #[error(
        "cannot train {centroids} {what} from {rows} finite vectors; \
         supply at least {centroids} vectors or {}",
        instead_of_vectors(*.rows, .what)
    )]
    #[non_exhaustive]
    TooFewTrainingVectors {
        /// The rows without a NaN or an infinity.
        rows: usize,
        /// The centroids, each of which needs a row.
        centroids: usize,
        /// What they are for, such as lists.
        what: &'static str,
    },

    /// A candidate for refinement names no row.
    #[error(
        "candidate {candidate} of query {query} is not one of the data set's {rows} rows; \
         candidates are row numbers from 0, or -1 for none"
    )]
    #[non_exhaustive]
    NoSuchCandidate {
        /// The row number of its query.
        query: usize,
        /// The candidate.
        candidate: i64,
        /// The number of rows in the data set.
        rows: usize,
    },

    /// The caller's progress function asked for the work to stop.
    #[error("the work was cancelled")]
    Cancelled,

    /// Any other argument is wrong.
    #[error("{0}")]
    InvalidInput(String),

    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },

    /// A file's content is wrong.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    InvalidFile {
        /// The file.
        path: PathBuf,
        /// What is wrong, and where.
        reason: String,
    },
}

fn failed_allocation(bytes: usize) -> String {
    format!("cannot allocate {bytes} bytes; free some, lower the scratch budget or work in smaller batches")
}

fn instead_of_vectors(rows: usize, what: &str) -> String {
    match (rows, what) {
        (0, "lists") => {
            "have the index train as it grows, with default lists and the flat codec or originals".into()
        }
        _ => format!("ask for fewer {what}"),
    }
}

/// How warpnear's other crates make the variants, which may gain fields.
#[doc(hidden)]
impl Error {
    pub fn device_failure(action: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Device { action: action.into(), reason: reason.into() }
    }

    pub fn out_of_memory(device: &Device, bytes: usize) -> Self {
        Self::OutOfMemory { device: device.to_string(), bytes, account: None }
    }

    pub fn too_few_vectors(rows: usize, centroids: usize, what: &'static str) -> Self {
        Self::TooFewTrainingVectors { rows, centroids, what }
    }

    pub fn no_such_candidate(query: usize, candidate: i64, rows: usize) -> Self {
        Self::NoSuchCandidate { query, candidate, rows }
    }

    pub fn io(path: impl Into<PathBuf>, source: io::Error) -> Self {
        Self::Io { path: path.into(), source }
    }

    pub fn invalid_file(path: impl Into<PathBuf>, reason: impl Into<String>) -> Self {
        Self::InvalidFile { path: path.into(), reason: reason.into() }
    }

    /// Fails with [`Error::DimensionMismatch`] unless the two lengths agree.
    pub fn check_dim(what: &'static str, found: usize, expected: usize) -> Result<()> {
        if found == expected { Ok(()) } else { Err(Self::DimensionMismatch { what, found, expected }) }
    }

    /// Fails with [`Error::OutOfRange`] unless `value` is in `range`.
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
