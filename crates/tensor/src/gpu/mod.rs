//! The host side of the kernels that every search shares. Nothing here waits for the card.

mod card;
mod fields;
mod filter;
mod group;
mod matrix;
mod nearest;
mod packed;
mod request;
mod room;

pub use card::*;
pub use fields::{kernel_element, kernel_metric, kernel_output, kernel_rows, kernel_slice};
pub use filter::{Entries, choose_group, prepare_filter, tile_threads, uses_wgmma, worth_filtering};
pub use group::{Grouped, Ordered};
pub use matrix::{search_allowed, search_matrix, search_packed};
pub use nearest::{Landmarks, ranking};
pub use packed::{Frame, PackedRows};
pub use request::Request;
pub use room::Rooms;
