use std::iter::once;

use clap::Args;
use ingot::Result;
use ingot_tools::devices::{Device, DeviceReport, Gpu, devices};

use crate::Job;
use crate::text::{Page, bytes};

/// List what this machine can run models on
#[derive(Args)]
#[command(after_help = "Example:\n  ingot devices --json")]
pub(crate) struct Devices {}

impl Job for Devices {
    type Report = DeviceReport;

    fn work(&self) -> Result<DeviceReport> {
        Ok(devices())
    }

    fn show(&self, report: &DeviceReport, page: &mut Page) {
        let header =
            ["device", "threads", "instruction sets, the default first; or the GPU"].map(String::from);
        let row = |device: &Device| match &device.gpu {
            Some(Gpu { name, compute_capability, memory_bytes }) => {
                let memory = bytes(*memory_bytes as u64);
                [
                    device.name.clone(),
                    "-".into(),
                    format!("{name}, compute capability {compute_capability}, {memory}"),
                ]
            }
            None => [device.name.clone(), device.threads.to_string(), device.instruction_sets.join(", ")],
        };
        page.table("<><", once(header).chain(report.devices.iter().map(row)));
    }
}
