//! What every CPU back end is built from: distances, a best-k collector and a scan of rows by queries.
//!
//! Rows are ranked by their *key* under a [`Query`], which is computed in direct form. The matrix product of
//! a batch only rules out rows that cannot be among the best, so results are the same for any batch size,
//! tiling or number of threads.

mod best;
pub mod bits;
mod bytes;
mod groups;
pub mod isa;
mod nearest;
mod query;
mod row_query;
mod rows;
mod scan;
mod screen;
mod seeker;
mod sharing;
pub mod simd;
mod sums;
mod waste;

pub use best::Best;
pub use groups::Groups;
pub use nearest::{NO_TARGET, Targets};
pub use query::{Query, distance_of};
pub use row_query::RowQuery;
pub use rows::{centre_of, floats, widen};
pub(crate) use scan::packed_shares;
pub use scan::{Scanner, Share, panel_rows, shares, stint};
pub use screen::{Frame, GroupFactors, RowPanel, UNDERFLOW, sum_error};
pub use seeker::{QueryCost, Seeker};
pub use sharing::{Buffers, Sharing, share_out};
pub use sums::RowSums;
