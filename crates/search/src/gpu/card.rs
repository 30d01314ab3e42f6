//! What plans ask of a card.

use warpnear_core::Device;

/// How many multiprocessors there are to keep busy.
pub fn multiprocessors(device: &Device) -> usize {
    device.properties().map_or(1, |card| card.multiprocessors as usize)
}
