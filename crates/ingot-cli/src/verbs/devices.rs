use std::iter::once;

use clap::Args;
use ingot::{DeviceInfo, Result};
use serde::Serialize;

use crate::Job;
use crate::text::Page;

/// List what this machine can run models on
#[derive(Args)]
#[command(after_help = "Example:\n  ingot devices --json")]
pub(crate) struct Devices {}

#[derive(Serialize)]
pub(crate) struct Report {
    devices: Vec<Device>,
}

#[derive(Serialize)]
struct Device {
    name: &'static str,
    threads: usize,
    instruction_sets: Vec<String>,
}

impl Job for Devices {
    type Report = Report;

    fn work(&self) -> Result<Report> {
        let describe = |device: DeviceInfo| Device {
            name: device.kind.name(),
            threads: device.threads,
            instruction_sets: device.instruction_sets.iter().map(ToString::to_string).collect(),
        };
        Ok(Report { devices: ingot::devices().into_iter().map(describe).collect() })
    }

    fn show(&self, report: &Report, page: &mut Page) {
        let header = ["device", "threads", "instruction sets, the default first"].map(String::from);
        let row = |device: &Device| {
            [device.name.into(), device.threads.to_string(), device.instruction_sets.join(", ")]
        };
        page.table("<><", once(header).chain(report.devices.iter().map(row)));
    }
}
