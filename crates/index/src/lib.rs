//! The [`Index`] trait, and what all of warpnear's indexes do alike: batches, ids, refinement, tuning and files.

mod change;
mod each;
mod facts;
mod files;
mod given_ids;
mod id_map;
mod index;
mod locator;
mod methods;
mod nearest_rows;
mod numbering;
mod originals;
mod recall;
mod refined;
mod request;
mod rows;
mod search;
pub mod tune;

pub use change::{AddReport, Ids};
pub use facts::Fact;
pub use index::Index;
pub use request::Request;
#[doc(no_inline)]
pub use warpnear_search::{Filter, Filters, Neighbors, NeighborsMut, RangeNeighbors};
#[doc(no_inline)]
pub use warpnear_tensor::{Column, Device, Error, Matrix, Metric, Result, Vectors};

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use warpnear_core::internal::Mapping;
    pub use warpnear_store::internal::{Access, Fields, Writer, read_file};

    pub use crate::change::{Repeats, check_element, no_such_id, refuse_none, warn_of_skipped};
    pub use crate::files::{mapping_remedy, read_element, refuse_mapping, unless_changed};
    pub use crate::given_ids::GivenIds;
    pub use crate::id_map::IdMap;
    pub use crate::locator::{Group, Locator, Members};
    pub use crate::nearest_rows::{Near, nearest_rows};
    pub use crate::numbering::{Merging, Numbering};
    pub use crate::originals::Comparison;
    pub use crate::recall::{
        Calibration, Curve, Curves, EXHAUSTIVE, Efforts, FEW_ROWS, Family, LEFT_OUT, NEIGHBORS, SAMPLE_ROWS,
        Topic, Traits, groups_around,
    };
    pub use crate::rows::{Change, RowShape, RowStore, Wanted, write_matrix};
    pub use crate::search::{AnySearcher, Effort, Knob, Searcher, Task, any_searcher, find_in_batches};
}
