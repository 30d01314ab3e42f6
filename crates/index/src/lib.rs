//! What all of warpnear's indexes do alike.

mod given_ids;
mod numbering;
mod originals;

/// Shared with warpnear's other crates. Not part of the stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::given_ids::GivenIds;
    pub use crate::numbering::{Merging, Numbering};
    pub use crate::originals::Comparison;
}
