//! What this machine can run models on.

use ingot::DeviceInfo;
use serde::Serialize;

/// The result of [`devices`].
#[derive(Clone, Debug, Serialize)]
pub struct DeviceReport {
    /// The default first.
    pub devices: Vec<Device>,
}

/// One device.
#[derive(Clone, Debug, Serialize)]
pub struct Device {
    /// What `--device` takes.
    pub name: String,
    /// The threads that it uses by default.
    pub threads: usize,
    /// The instruction sets that it can use, the default first.
    pub instruction_sets: Vec<String>,
}

/// Lists the devices.
pub fn devices() -> DeviceReport {
    let describe = |device: DeviceInfo| Device {
        name: device.kind.to_string(),
        threads: device.threads,
        instruction_sets: device.instruction_sets.iter().map(ToString::to_string).collect(),
    };
    DeviceReport { devices: ingot::devices().into_iter().map(describe).collect() }
}
