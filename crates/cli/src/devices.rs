//! `warpnear devices`.

use serde_json::{Value, json};
use warpnear_core::{DeviceInfo, Result, devices};

use crate::output::print_line;

/// List the devices, and why any cannot be used
///
/// The first that is ready is the one that --device auto takes.
///
/// Example: warpnear devices
#[derive(clap::Args)]
pub struct Devices {
    /// Print one JSON list
    #[arg(long)]
    json: bool,
}

impl Devices {
    pub fn run(&self) -> Result<()> {
        let devices = devices();
        if self.json {
            return print_line(Value::from_iter(devices.iter().map(as_json)));
        }
        devices.iter().try_for_each(|device| print_line(as_line(device)))
    }
}

fn as_json(DeviceInfo { name, model, capability, memory_bytes, obstacle, .. }: &DeviceInfo) -> Value {
    json!({
        "name": name,
        "model": model,
        "capability": capability,
        "memory_bytes": memory_bytes,
        "obstacle": obstacle,
    })
}

fn as_line(device: &DeviceInfo) -> String {
    let facts = [
        device.model.clone(),
        device.capability.map(|(major, minor)| format!("sm_{major}{minor}")),
        device.memory_bytes.map(|bytes| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))),
        Some(device.obstacle.as_ref().map_or("ready".into(), |why| format!("cannot be used: {why}"))),
    ];
    format!("{:7} {}", device.name, Vec::from_iter(facts.into_iter().flatten()).join(", "))
}
