//! The host side of the kernels that every search shares. Nothing here waits for the card.

mod card;
mod fields;
mod group;
mod heaps;
mod matrix;
mod nearest;
mod packed;
mod pass;
mod screen;

pub use card::*;
pub use fields::{Sink, kernel_metric, kernel_output, kernel_rows, kernel_slice, matrix_searchers};
pub use group::{Grouped, Ordered};
pub use heaps::{Heaps, ranking_threads};
pub use matrix::{Segment, search_matrix, search_packed};
pub use nearest::Landmarks;
pub use packed::{Frame, PackedRows};
pub use pass::Pass;
pub use screen::{Entries, choose_group, prepare_screen, tile_threads, uses_wgmma, worth_screening};
