//! The host side of the kernels that every search shares. Only a search on bytes, a kept copy and an assignment
//! in one pass wait for the card.

mod card;
mod dense;
mod doubt;
mod exact;
mod fields;
mod group;
mod heaps;
mod kept;
mod matrix;
mod nearest;
mod one_pass;
mod packed;
mod pass;
mod screen;

pub use card::*;
pub(crate) use exact::search;
pub use fields::{Sink, kernel_metric, kernel_output, kernel_rows, kernel_slice, matrix_searchers};
pub use group::{Grouped, Ordered};
pub use heaps::{Heaps, ranking_threads};
pub(crate) use kept::CardCopy;
pub use matrix::{search_matrix, search_packed};
pub use nearest::Landmarks;
pub use packed::{Frame, PackedRows};
pub use pass::Pass;
use screen::prepare_screen_of;
pub use screen::{Entries, choose_group, prepare_screen, tile_threads, uses_wgmma, worth_screening};
