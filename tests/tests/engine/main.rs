//! Devices, matrices, top-k, and what `exactness` leaves of exact search.

mod devices;
mod exact;
mod matrices;
mod top_k;
