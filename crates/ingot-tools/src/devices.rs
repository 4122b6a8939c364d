//! What this machine can run models on.

use ingot::{Chip, DeviceInfo};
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
    /// What it is, if it is a GPU.
    pub gpu: Option<Gpu>,
}

/// One of NVIDIA's GPUs.
#[derive(Clone, Debug, Serialize)]
pub struct Gpu {
    /// Its maker's name for it.
    pub name: String,
    /// Such as `9.0`.
    pub compute_capability: String,
    /// All of its memory.
    pub memory_bytes: usize,
}

impl From<Chip> for Gpu {
    fn from(Chip { name, capability, memory_bytes, .. }: Chip) -> Self {
        Self { name, compute_capability: format!("{}.{}", capability / 10, capability % 10), memory_bytes }
    }
}

/// Lists the devices.
pub fn devices() -> DeviceReport {
    let describe = |device: DeviceInfo| Device {
        name: device.kind.to_string(),
        threads: device.threads,
        instruction_sets: device.instruction_sets.iter().map(ToString::to_string).collect(),
        gpu: device.gpu.map(Gpu::from),
    };
    DeviceReport { devices: ingot::devices().into_iter().map(describe).collect() }
}
