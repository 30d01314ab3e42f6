//! Devices, matrices, top-k, assignment, and what `exactness` leaves of exact search.

mod assignment;
mod devices;
mod exact;
mod matrices;
mod top_k;
