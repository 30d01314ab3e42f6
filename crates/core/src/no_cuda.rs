//! What takes the place of the `cuda` module in a build without that feature.

use std::sync::Arc;

use crate::Result;
use crate::accelerator::Accelerator;
use crate::devices::{DeviceInfo, Obstacle};

fn absent() -> Obstacle {
    Obstacle::no_card("this program was built without a way to the NVIDIA driver; turn on the `cuda` feature")
}

pub fn cards() -> Result<usize, Obstacle> {
    Err(absent())
}

pub fn open(_ordinal: usize) -> Result<Arc<dyn Accelerator>, Obstacle> {
    Err(absent())
}

pub fn describe(ordinal: usize) -> DeviceInfo {
    DeviceInfo { obstacle: Some(absent().reason), ..DeviceInfo::named(format!("cuda:{ordinal}")) }
}

pub fn release_memory() -> Result<()> {
    Ok(())
}
